"""Adding files, arrays, features and tables."""

import os
import shutil
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from haa_plugin import Gallery, HAAError
from haa_plugin.io.image import write_image
from haa_plugin.search import embedding, ingest
from helpers import write_random_images

METADATA = {"camera": "vault", "track": 7, "time": datetime(2020, 1, 1, tzinfo=UTC), "tags": {"name": "ann"}}


def get_metadata(entry):
    return {name: getattr(entry, name) for name in METADATA}


@pytest.fixture
def set_time_zone():
    with pytest.MonkeyPatch.context() as patch:

        def set_time_zone(name):
            patch.setenv("TZ", name)
            time.tzset()

        yield set_time_zone
    time.tzset()


@pytest.fixture
def frame():
    """A frame file, and a table with two boxes in it."""
    pixels = np.random.default_rng(0).integers(256, size=(90, 160, 3), dtype=np.uint8)
    write_image(Path("frame.png"), pixels)
    Path("boxes.csv").write_text("path,frame,track,x1,y1,x2,y2\nframe.png,5,1,10,5,40,70\nframe.png,5,2,90,20,120,85\n")
    return pixels


def test_arrays_are_added_once(gallery, synthetic_images):
    images = synthetic_images.images
    assert gallery.add(images[0], camera="door") == (1, 0)
    assert gallery.add(images[1:4], camera="hall", track=[7, 8, 8]) == (3, 0)
    assert gallery.add(images[4:6]) == (2, 0)
    assert gallery.add(np.stack(images[4:7])) == (1, 2)
    assert gallery.search(images[2])[0][0].track == 8
    assert gallery.prune() == 0


@pytest.mark.parametrize(
    "arguments",
    [{"camera": 1.5}, {"track": [1, 2, 3]}, {"time": "soon"}, {"tags": {"a": [1]}}, {"layout": "{camera}/*"}],
)
def test_add_rejects_malformed_metadata(arguments, gallery, synthetic_images):
    with pytest.raises(HAAError):
        gallery.add(synthetic_images.images[:2], **arguments)
    assert len(gallery) == 0


@pytest.mark.parametrize("arguments", [{"images": ""}, {"images": "photos", "without": [""]}])
def test_add_rejects_empty_path(arguments, gallery, image_paths):
    with pytest.raises(HAAError, match="non-empty path"):
        gallery.add(**arguments)


@pytest.mark.parametrize("track", [2**63 - 1, 2**63, 2**64 - 1, np.uint64(2**64 - 2), str(2**64 - 1)])
def test_track_ids_have_64_bits(track, build_gallery):
    gallery = build_gallery(np.eye(3), track=[track, track, int(track) - 1])
    (match,) = gallery.search_features([1, 0, 0], track=str(track), tracklets=True)[0]
    assert (match.track, match.frames) == (track, 2)


def test_overwritten_file_loses_its_metadata(gallery, image_paths):
    gallery.add(image_paths[0], **METADATA)
    shutil.copy(image_paths[1], image_paths[0])
    assert gallery.add(image_paths[0], camera="lobby") == (1, 0)
    assert get_metadata(gallery.list_entries()[0]) == {"camera": "lobby", "track": None, "time": None, "tags": {}}
    assert gallery.remove(older_than="30d") == 0


def test_touched_file_keeps_its_metadata(gallery, image_paths):
    gallery.add(image_paths[0], **METADATA)
    os.utime(image_paths[0], (1, 1))
    assert get_metadata(gallery.search(image_paths[0])[0][0]) == METADATA
    assert gallery.add(image_paths[0]) == (0, 1)
    assert get_metadata(gallery.list_entries()[0]) == METADATA


def test_replaced_feature_loses_its_metadata(build_gallery):
    gallery = build_gallery(np.eye(2), **METADATA)
    gallery.add_features("01", [[1, 0], [1, 1]], fingerprint="x")
    assert [entry.track for entry in gallery.list_entries()] == [7, None]


def test_new_tag_replaces_other_spellings(gallery, image_paths):
    gallery.add(image_paths[0], tags={"Consent": "granted", "shift": "day"})
    gallery.add(image_paths[0], tags={"consent": "withdrawn"})
    assert gallery.list_entries()[0].tags == {"shift": "day", "consent": "withdrawn"}


@pytest.mark.parametrize("update", [{"tags": {"checked": 1}}, {"time": "2027-01-31T09:30", "camera": 2}])
def test_zoneless_time_keeps_its_instant(update, gallery, image_paths, set_time_zone):
    set_time_zone("EST5")
    gallery.add(image_paths[0], time="2027-01-31T09:30")
    set_time_zone("UTC")
    gallery.add(image_paths[0], **update)
    assert len(gallery.list_entries(since="2027-01-31T14:00Z", until="2027-01-31T15:00Z")) == 1


def test_table_boxes_are_cropped(gallery, frame):
    assert gallery.add("boxes.csv") == (2, 0)
    assert gallery.add("boxes.csv") == (0, 2)
    match = gallery.search(frame[20:85, 90:120])[0][0]
    assert (match.box, match.track, match.frame) == ((90, 20, 120, 85), "2", 5)
    assert match.distance == pytest.approx(0, abs=1e-4)
    assert gallery.remove("frame.png") == 2


def test_boxes_replace_the_entire_frame(gallery, frame):
    gallery.add("frame.png")
    gallery.add("boxes.csv")
    assert [entry.box for entry in gallery.list_entries()] == [(10, 5, 40, 70), (90, 20, 120, 85)]


def test_overwritten_frame_loses_its_boxes(gallery, frame):
    gallery.add("boxes.csv")
    write_random_images(".", ["frame.png"])
    assert gallery.search(frame) == [[]]
    Path("new.csv").write_text("path,x1,y1,x2,y2\nframe.png,0,0,10,20\n")
    gallery.add("new.csv")
    assert [entry.box for entry in gallery.list_entries()] == [(0, 0, 10, 20)]


def test_invalid_box_is_reported_after_the_rest_is_stored(gallery, frame):
    Path("boxes.csv").write_text("path,x1,y1,x2,y2\nframe.png,500,5,540,70\nframe.png,90,20,120,85\n")
    with pytest.raises(HAAError, match=r"frame.png: box must .* 160x90"):
        gallery.add("boxes.csv")
    assert len(gallery) == 1


def test_interrupted_add_resumes(gallery, image_paths, monkeypatch):
    monkeypatch.setattr(ingest, "COMMIT_INTERVAL", 3)
    embed_files = embedding.embed_files

    def embed_until_interrupt(*arguments):
        if len(gallery):
            raise KeyboardInterrupt
        return embed_files(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(embedding, "embed_files", embed_until_interrupt)
        gallery.add("photos", track=1)
    resumed_gallery = Gallery("g.db")
    assert resumed_gallery.add("photos", track=1) == (5, 3)
    assert resumed_gallery.search_tracklet(image_paths)[0].frames == 8
