"""Waiting for a lock."""

import signal
import sqlite3
import threading
import time
from contextlib import closing

import numpy as np
import pytest

from haa_plugin import Gallery, HAAError
from haa_plugin.search import database

OPERATIONS = {
    "open": ("BEGIN EXCLUSIVE", lambda gallery: Gallery("g.db")),
    "search": ("BEGIN EXCLUSIVE", lambda gallery: gallery.search_features([1, 0])),
    "add": ("BEGIN IMMEDIATE", lambda gallery: gallery.add_features(["a"], [1, 1], fingerprint="x")),
    "remove": ("BEGIN; SELECT * FROM images", lambda gallery: gallery.remove("0")),
}


@pytest.fixture
def other_connection(monkeypatch):
    monkeypatch.setattr(database, "BUSY_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr(database, "LOCK_WARNING_SECONDS", 0)
    with closing(sqlite3.connect("g.db", isolation_level=None, check_same_thread=False)) as connection:
        yield connection


@pytest.mark.parametrize("name", OPERATIONS)
def test_locked_gallery_warns_once_and_continues(name, other_connection, build_gallery, capsys, monkeypatch):
    gallery = build_gallery(np.eye(2))
    script, operation = OPERATIONS[name]
    other_connection.executescript(script)
    sleep_calls = []

    def release_lock(seconds):
        sleep_calls.append(seconds)
        if len(sleep_calls) == 3:
            other_connection.rollback()

    monkeypatch.setattr(database.time, "sleep", release_lock)
    operation(gallery)
    assert capsys.readouterr().err.count("g.db: locked by another program; waiting") == 1


def test_lock_wait_is_interruptible(build_gallery):
    gallery = build_gallery(np.eye(2))
    previous_handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    start_time = time.monotonic()
    with closing(sqlite3.connect("g.db", isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        threading.Timer(0.2, signal.raise_signal, [signal.SIGUSR1]).start()
        with pytest.raises(KeyboardInterrupt):
            gallery.remove("0")
    signal.signal(signal.SIGUSR1, previous_handler)
    assert time.monotonic() - start_time < 20
    assert gallery.remove("0") == 1


def test_lock_wait_times_out(other_connection, build_gallery, monkeypatch):
    gallery = build_gallery(np.eye(2))
    monkeypatch.setattr(database, "LOCK_TIMEOUT_SECONDS", 0)
    other_connection.execute("BEGIN EXCLUSIVE")
    with pytest.raises(HAAError, match=r"g\.db: still locked"):
        len(gallery)
