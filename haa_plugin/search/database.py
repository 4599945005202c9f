"""A SQLite connection with transactions, interruptible lock waits and secure erasure."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from haa_plugin.errors import HAAError
from haa_plugin.utils.console import print_warning

LOCK_TIMEOUT_SECONDS = 600
LOCK_WARNING_SECONDS = 1.0
BUSY_TIMEOUT_SECONDS = 0.25
"""SQLite waits in C, where Python handles no signal, so it waits briefly and the retry loop is in Python."""


class DatabaseError(HAAError):
    """Raised when SQLite fails, as on a read-only file or a full disk."""


class Database:
    """One connection to a gallery's file. Threads take turns, since they share the connection and its transaction.

    Args:
        path: The database file, which SQLite creates if it is missing.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self.connect()

    def connect(self) -> None:
        """Open a new connection, which has no temporary tables."""
        with self.acquire_connection():
            self.connection = sqlite3.connect(
                self.path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            for pragma in ("foreign_keys = ON", "secure_delete = ON", "page_size = 32768"):
                self.execute_when_unlocked(f"PRAGMA {pragma}")

    def close(self) -> None:
        with self._lock:
            self.connection.close()

    @contextmanager
    def acquire_connection(self) -> Iterator[None]:
        """Exclude other threads, and convert SQLite's exceptions to :class:`DatabaseError`."""
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            raise DatabaseError(f"{self.path}: cannot use this gallery ({error})") from error

    @contextmanager
    def open_transaction(self, *, write: bool = False) -> Iterator[None]:
        """Begin a transaction, or join the current one. All locks are acquired here, so no later statement waits."""
        with self.acquire_connection():
            if self.connection.in_transaction:
                yield
                return
            with self.connection:
                self.execute_when_unlocked("BEGIN EXCLUSIVE" if write else "BEGIN")
                self.execute_when_unlocked("PRAGMA schema_version")  # acquires the shared lock
                yield

    def execute(self, statement: str, parameters: Sequence[object] = ()) -> sqlite3.Cursor:
        """Execute ``statement`` inside the caller's transaction."""
        return self.connection.execute(statement, parameters)

    def read_value(self, query: str, parameters: Sequence[object] = ()) -> Any:
        """Return the first column of the first row of ``query``."""
        with self.open_transaction():
            return self.execute(query, parameters).fetchone()[0]

    def execute_when_unlocked(self, statement: str) -> None:
        """Execute ``statement``, waiting for as long as another connection holds the lock."""
        self._wait_until(lambda: self.execute(statement).fetchall() is not None)

    def clear_deleted_rows(self) -> None:
        """Rewrite the file and empty its write-ahead log, so that neither contains a deleted row.

        ``secure_delete`` is not sufficient: page rebalancing leaves copies of rows in unused space, and other
        programs leave them in free pages.
        """
        with self.acquire_connection():
            self.execute_when_unlocked("VACUUM")
            self._wait_until(lambda: not self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])

    def _wait_until(self, attempt: Callable[[], bool]) -> None:
        start_time = time.monotonic()
        has_warned = False
        while True:
            try:
                if attempt():
                    return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
            elapsed_seconds = time.monotonic() - start_time
            if elapsed_seconds > LOCK_TIMEOUT_SECONDS:
                raise HAAError(f"{self.path}: still locked by another program after {LOCK_TIMEOUT_SECONDS} s")
            if elapsed_seconds > LOCK_WARNING_SECONDS and not has_warned:
                print_warning(
                    f"{self.path}: locked by another program; waiting up to {LOCK_TIMEOUT_SECONDS} s (Ctrl-C stops)"
                )
                has_warned = True
            time.sleep(0.01)
