"""Removing entries, and erasing their bytes."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from haa_plugin import Gallery, HAAError
from haa_plugin.search.database import Database, DatabaseError
from helpers import write_random_images

FEATURES = np.random.default_rng(0).normal(size=(1200, 16)).astype("<f4")


def read_all_files():
    return b"".join(path.read_bytes() for path in Path().rglob("*.db*") if not path.is_symlink())


@pytest.mark.parametrize("arguments", [{}, {"camera": None, "tags": {}}])
def test_remove_requires_a_condition(arguments, build_gallery):
    with pytest.raises(HAAError, match="specify what to remove"):
        build_gallery(np.eye(2)).remove(**arguments)


@pytest.mark.parametrize("images", ["", ["photos", ""], [None], np.zeros((8, 8, 3), np.uint8)])
def test_remove_rejects_anything_but_paths(images, gallery, image_paths):
    gallery.add(image_paths)
    with pytest.raises(HAAError, match="images must be a non-empty path"):
        gallery.remove(images)
    assert len(gallery) == 8


def test_remove_combines_names_and_filters(build_gallery):
    gallery = build_gallery(np.eye(4), camera=list("aabb"), track=[7, 8, 8, 8])
    assert gallery.remove(camera=[]) == 0
    assert gallery.remove([]) == 0
    assert gallery.remove(camera="a", track=8) == 1
    assert gallery.remove(np.array(["0", "2"]), camera="b") == 1
    assert gallery.paths() == ["0", "3"]


def test_remove_by_name_takes_linear_work():
    instruction_counts = []
    for count in (200, 2000):
        names = [f"/site/{index % 4}/{index}.jpg" for index in range(count)]
        gallery = Gallery(f"{count}.db", create=True)
        gallery.add_features(names, np.ones((count, 2)), fingerprint="x")
        ticks = []
        gallery.storage.database.connection.set_progress_handler(lambda ticks=ticks: ticks.append(1), 100)
        assert gallery.remove(names[::2]) == count // 2
        instruction_counts.append(len(ticks))
    assert instruction_counts[1] < 12 * instruction_counts[0]


@pytest.mark.parametrize("journal_mode", ["DELETE", "PERSIST", "WAL"])
def test_remove_erases_every_byte(journal_mode):
    gallery = Gallery("g.db", create=True)
    with closing(sqlite3.connect("g.db", isolation_level=None)) as connection:
        connection.executescript(f"PRAGMA journal_mode = {journal_mode}; PRAGMA secure_delete = OFF")
        names = [f"{('secret', 'public')[row % 2]}-{row * 7919 % 1200}" for row in range(1200)]
        gallery.add_features(names, FEATURES, fingerprint="x", camera=[name[:6] for name in names])
        connection.executescript("CREATE TABLE backup AS SELECT * FROM images JOIN features USING (id)")
        connection.executescript("DROP TABLE backup")  # leaves free pages
        removed_ids = [row[0] for row in connection.execute("SELECT id FROM sightings WHERE camera = 'secret'")]
        assert gallery.remove(camera="secret") == 600
        content = read_all_files()
    assert b"secret" not in content
    assert not any(feature.tobytes() in content for feature in FEATURES[::20])
    assert not any(entry_id.to_bytes(8) in content for entry_id in removed_ids[::10])
    assert FEATURES[1].tobytes() in content


def test_remove_erases_the_added_directory(gallery):
    write_random_images(".", ["jane_doe/0.png", "other/0.png"])
    gallery.add(["jane_doe", "other"], track=1, recording=["jane's visit", None])
    gallery.remove("jane_doe")
    assert b"jane" not in read_all_files()


def test_remove_deletes_all_cache_files(build_gallery, small_approximate_index):
    build_gallery(FEATURES).close()
    os.mkdir("links")
    for link in ("links/remote.db", "current.db"):
        os.symlink(Path("g.db").absolute(), link)
    Gallery("links/remote.db", approximate=True).load()
    Gallery("other.db", create=True).close()
    for name in (".g.db.faiss.123.tmp", "current.db.faiss", "renamed.db.faiss", "other.db.faiss"):
        shutil.copy("g.db.faiss", name)
    Path("vectors.faiss").write_text("not a cache")
    Gallery("g.db").remove("0")
    assert sorted(Path().rglob("*faiss*")) == [Path("other.db.faiss"), Path("vectors.faiss")]


def test_interrupted_erasure_is_completed_by_the_next_removal(build_gallery, monkeypatch):
    gallery = build_gallery(np.eye(2))
    Path("g.db.faiss").write_text("stale")

    def raise_disk_full(self):
        raise DatabaseError("disk is full")

    with monkeypatch.context() as patch, pytest.raises(HAAError, match="not yet erased"):
        patch.setattr(Database, "clear_deleted_rows", raise_disk_full)
        gallery.remove("0")
    assert Gallery("g.db").remove("0") == 0
    assert not Path("g.db.faiss").exists()


@pytest.mark.parametrize("has_mount_point", [True, False])
def test_prune_rejects_an_unmounted_drive(has_mount_point, gallery, image_paths):
    write_random_images("local", ["ann/1.png", "bob/1.png"])
    gallery.add(["photos", "local"])
    shutil.rmtree("local/bob")
    os.rename("photos", "unmounted")
    if has_mount_point:
        os.mkdir("photos")
    with pytest.raises(HAAError, match="photos: none of its images exists"):
        gallery.prune()
    os.rename("unmounted", "photos")
    assert gallery.prune() == 1
    assert len(gallery) == 9
