"""Atomic file writes, directory locks, hashes and the cache directory."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from haa_plugin.errors import HAAError

PathLike = str | os.PathLike[str]


@contextmanager
def write_atomically(path: PathLike, mode: int | None = None) -> Iterator[IO[bytes]]:
    """Write a file so that a crash or a full disk leaves either the previous version or the complete new one.

    Args:
        path: The destination. Missing parent directories are created.
        mode: The exact permission bits, which the temporary file never exceeds. Defaults to 0o666 less the umask.

    Yields:
        A binary file named ``.NAME.PID.tmp``, which is synced and renamed to ``path`` when the block succeeds.

    Raises:
        HAAError: If the file cannot be written.
    """
    path = Path(path)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    opener = partial(os.open, mode=0o666 if mode is None else mode)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(temporary_path, "wb", opener=opener) as file:
            if mode is not None:
                temporary_path.chmod(mode)  # os.open applies the umask
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise HAAError(f"{path}: cannot write ({error.strerror}); any earlier version is untouched") from error
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def write_bytes(path: PathLike, content: bytes | memoryview) -> None:
    """Write ``content`` to ``path`` with ``atomic_write``."""
    with write_atomically(path) as file:
        file.write(content)


def write_json(path: PathLike, value: object) -> None:
    """Write ``value`` to ``path`` as indented JSON with ``atomic_write``."""
    write_bytes(path, (json.dumps(value, indent=2) + "\n").encode())


class DirectoryLockedError(HAAError):
    """Raised when another process holds the lock of a directory."""


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock a run's output directory, and delete the temporary checkpoints of a killed run.

    The operating system releases the lock when the process exits, so ``kill -9`` leaves no stale lock.

    Args:
        directory: The directory, which is created if it is missing.

    Raises:
        Busy: If another process holds the lock.
    """
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise DirectoryLockedError(
            f"{directory}: another run is writing here; wait for it or choose another directory"
        ) from None
    try:
        for temporary_path in directory.glob(".*.pth.*.tmp"):
            temporary_path.unlink()
        yield
    finally:
        lock.release()


def hash_value(value: object) -> str:
    """Return 16 hexadecimal digits of the SHA-256 of ``value`` as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def hash_file(path: PathLike) -> str:
    """Return the hexadecimal SHA-256 of the file at ``path``."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_cache_root() -> Path:
    """Return ``$HAA_CACHE``, or ``haa_plugin`` in the user's cache directory."""
    default_root = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "haa_plugin"
    return Path(os.environ.get("HAA_CACHE") or default_root).expanduser().absolute()


def get_cache_path(name: str, key: object) -> Path:
    """Return the path of the cache entry with the prefix ``name`` and the JSON-serializable ``key``."""
    return get_cache_root() / f"{name}-{hash_value(key)}"


def get_cached_directory(name: str, key: object, fill: Callable[[Path], None]) -> Path:
    """Return a cache directory, creating it atomically and under a lock if it is missing.

    Args:
        name: The prefix of the directory's name.
        key: A JSON-serializable value that identifies the content.
        fill: Writes the content into the empty directory that it receives.

    Returns:
        The path of the complete directory.
    """
    directory = get_cache_path(name, key)
    if directory.exists():
        return directory
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{directory}.lock"):
        if not directory.exists():
            staging_directory = Path(f"{directory}.unfinished")
            shutil.rmtree(staging_directory, ignore_errors=True)
            staging_directory.mkdir()
            try:
                fill(staging_directory)
                staging_directory.rename(directory)
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)
    return directory
