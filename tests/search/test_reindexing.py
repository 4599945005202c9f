"""Replacing the model, and moving a directory."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from haa_plugin import Extractor, Gallery, HAAError
from haa_plugin.search import ingest


@pytest.fixture(scope="module")
def new_extractor(weights_paths):
    return Extractor(weights_paths[1], precision="fp32")


def test_reindex_replaces_features_and_keeps_metadata(gallery, image_paths, extractor, new_extractor):
    Path("boxes.csv").write_text(f"path,x1,y1,x2,y2\n{image_paths[7]},0,0,10,20\n")
    gallery.add([*image_paths[:7], "boxes.csv"], camera="door", track=3, tags={"shift": "day"})
    old_entries = gallery.list_entries()
    reader = Gallery("g.db")
    reader.load()
    assert gallery.reindex(new_extractor) == 8
    assert gallery.list_entries() == old_entries
    features = [entry.feature for entry in gallery.list_entries()[:7]]
    np.testing.assert_allclose(features, new_extractor.compute_features(image_paths[:7]), atol=1e-5)
    assert reader.search(image_paths[2])[0][0].path == str(image_paths[2])
    assert old_entries[0].feature.tobytes() not in Path("g.db").read_bytes()
    with pytest.raises(HAAError, match="another model"):
        Gallery("g.db", extractor)


@pytest.mark.parametrize("cause", ["array", "deleted", "overwritten", "corrupt"])
def test_reindex_rejects_losing_an_entry(cause, gallery, image_paths, new_extractor):
    gallery.add("photos")
    match cause:
        case "array":
            gallery.add(np.zeros((32, 16, 3), np.uint8))
        case "deleted":
            image_paths[7].unlink()
        case "overwritten":
            shutil.copy(image_paths[6], image_paths[7])
        case "corrupt":
            image_paths[7].write_text("corrupt")
    with pytest.raises(HAAError, match=r"array:|7\.png"):
        gallery.reindex(new_extractor)
    assert gallery.search(image_paths[0])[0][0].distance == pytest.approx(0, abs=1e-4)


def test_interrupted_reindex_resumes(gallery, image_paths, new_extractor, monkeypatch):
    gallery.add("photos")
    monkeypatch.setattr(ingest, "COMMIT_INTERVAL", 3)
    compute_features = Extractor.compute_features
    chunk_sizes = []

    def embed_with_interrupt(extractor, images):
        chunk_sizes.append(len(images))
        if len(chunk_sizes) == 2:
            raise KeyboardInterrupt
        return compute_features(extractor, images)

    monkeypatch.setattr(Extractor, "compute_features", embed_with_interrupt)
    with pytest.raises(KeyboardInterrupt):
        gallery.reindex(new_extractor)
    assert gallery.list_entries()[0].feature.shape == (32,)
    assert Gallery("g.db").reindex(new_extractor) == 8
    assert chunk_sizes == [3, 3, 3, 2]


@pytest.mark.parametrize("is_added_first", [False, True])
def test_moved_directory_has_no_duplicates(is_added_first, gallery, image_paths):
    gallery.add("photos", track=3)
    shutil.copytree("photos", "archive", copy_function=shutil.copy)
    shutil.rmtree("photos")
    if is_added_first:
        gallery.add("archive")
    assert gallery.move_directory("photos", "archive") == 8
    assert gallery.add("archive") == (0, 8)
    assert len(gallery) == 8
    (match,) = gallery.search_tracklet("archive/0.png")
    assert (match.path, match.frames) == (os.path.abspath("archive/0.png"), 8)


@pytest.mark.parametrize(
    ("directories", "cause"),
    [
        (("photo", "archive"), "has no entry in photo"),
        (("photos", "typo"), "contains none of the 8 images"),
        (("", "archive"), "non-empty path"),
        (("photos", "archive"), "with another image"),
    ],
)
def test_invalid_move_changes_nothing(directories, cause, gallery, image_paths):
    os.mkdir("archive")
    shutil.copy("photos/0.png", "archive/7.png")
    gallery.add(["photos", "archive"])
    paths = gallery.paths()
    with pytest.raises(HAAError, match=cause):
        gallery.move_directory(*directories)
    assert gallery.paths() == paths
