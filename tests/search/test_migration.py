"""Galleries of formats 1 and 2, written here with the statements of their releases."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from haa_plugin import Gallery, HAAError
from haa_plugin.search import schema

FORMAT_1 = """
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE images (id INTEGER PRIMARY KEY, path BLOB UNIQUE NOT NULL, size INTEGER, mtime_ns INTEGER);
CREATE TABLE features (id INTEGER PRIMARY KEY REFERENCES images ON DELETE CASCADE, feature BLOB NOT NULL);
PRAGMA application_id = 0x48414147;
"""
FORMAT_2 = """
CREATE TABLE sightings (
    id INTEGER PRIMARY KEY REFERENCES images ON DELETE CASCADE, camera, track, time TEXT, seconds REAL, tags TEXT
);
"""
METADATA_ROW = ("door", 1, "2027-01-31T09:30:00", 1801405800.0, '{"person": "12", "case_no": "A7", "split": "night"}')


def write_old_gallery(version, entries=None, features=None, fingerprint="x"):
    """`entries` are rows of `images`."""
    entries = entries or [(1, "a", None, None), (2, "b", None, None)]
    features = np.eye(len(entries)) if features is None else features
    with closing(sqlite3.connect("g.db")) as connection, connection:
        connection.executescript(f"{FORMAT_1}{FORMAT_2 if version == 2 else ''}PRAGMA user_version = {version}")
        meta = {"fingerprint": f'"{fingerprint}"', "dim": features.shape[1], "roots": '["/jane_doe"]'}
        connection.executemany("INSERT INTO meta VALUES (?, ?)", meta.items())
        for (entry_id, path, *status), feature in zip(entries, features.astype("<f4"), strict=True):
            connection.execute("INSERT INTO images VALUES (?, ?, ?, ?)", (entry_id, os.fsencode(path), *status))
            connection.execute("INSERT INTO features VALUES (?, ?)", (entry_id, feature.tobytes()))
            if version == 2:
                connection.execute("INSERT INTO sightings VALUES (?, ?, ?, ?, ?, ?)", (entry_id, *METADATA_ROW))


def read_schema(path):
    with closing(sqlite3.connect(path)) as connection:
        rows = connection.execute("SELECT name, sql FROM sqlite_master").fetchall()
        return sorted(rows), connection.execute("PRAGMA user_version").fetchone()


def open_read_only(monkeypatch):
    """File modes do not apply to root, so SQLite is told directly."""
    connect = sqlite3.connect
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", lambda path, **options: connect(f"file:{path}?mode=ro", uri=True, **options))
        return Gallery("g.db")


@pytest.mark.parametrize("version", [1, 2])
def test_migrated_gallery_has_the_current_schema(version):
    write_old_gallery(version)
    Gallery("new.db", create=True).close()
    gallery = Gallery("g.db")
    assert read_schema("g.db") == read_schema("new.db")
    assert [match.path for match in gallery.search_features([0, 1])[0]] == ["b", "a"]
    assert gallery.remove("a") == 1
    assert gallery.storage.database.read_value("SELECT count(*) FROM features") == 1


@pytest.mark.parametrize("cause", ["read-only", "failure"])
@pytest.mark.parametrize("version", [1, 2])
def test_unmigrated_gallery_is_searchable_and_unchanged(version, cause, monkeypatch):
    write_old_gallery(version)
    content = Path("g.db").read_bytes()
    monkeypatch.setattr(schema, "FINAL_STATEMENTS", (*schema.FINAL_STATEMENTS, "the disk is full"))
    with open_read_only(monkeypatch) if cause == "read-only" else Gallery("g.db") as gallery:
        assert [match.path for match in gallery.search_features([0, 1])[0]] == ["b", "a"]
        assert len(gallery.search_features([0, 1], camera="door", tracklets=True)[0]) == version - 1
        with pytest.raises(HAAError, match="cannot use this gallery"):
            gallery.add_features(["c"], [1, 1], fingerprint="x")
        with pytest.raises(HAAError, match="cannot use this gallery"):
            gallery.remove("a")
    assert Path("g.db").read_bytes() == content


def test_read_only_gallery_follows_a_migration_by_another_process(monkeypatch):
    write_old_gallery(2)
    reader = open_read_only(monkeypatch)
    reader.load()
    Gallery("g.db").remove("b")
    assert [match.path for match in reader.search_features([0, 1])[0]] == ["a"]


def test_migration_keeps_instants_and_renamed_tags():
    write_old_gallery(2)
    filters = {"since": "2027-01-31T14:30Z", "tags": {"Person ID": 12, "case-no": "A7", "set": "night"}}
    assert len(Gallery("g.db").list_entries(**filters)) == 2


def test_migration_infers_recordings():
    files = [(10 + row, f"/{day}/{row}.png", 9, 9) for row, day in enumerate("aabbb")]
    features = [(entry_id, f"array:{entry_id}", None, None) for entry_id in (20, 21, 22, 23, 30, 40, 50, 51)]
    write_old_gallery(2, files + features)
    (matches,) = Gallery("g.db").search_features(np.ones(13), tracklets=True)
    assert sorted(match.frames for match in matches) == [2, 2, 2, 3, 4]


def test_first_removal_erases_what_earlier_removals_left():
    write_old_gallery(2)
    assert Gallery("g.db").remove("missing") == 0
    assert b"jane_doe" not in Path("g.db").read_bytes()


def test_entry_without_a_checksum_distinguishes_touched_from_overwritten(extractor, image_paths):
    entries = [(row, str(path), path.stat().st_size, 1) for row, path in enumerate(image_paths[:2])]
    features = extractor.compute_features(image_paths[:2]) * [[1], [-1]]
    write_old_gallery(2, entries, features, extractor.fingerprint)
    gallery = Gallery("g.db", extractor)
    assert gallery.add(image_paths[:2]) == (1, 1)
    assert [entry.camera for entry in gallery.list_entries()] == ["door", None]
