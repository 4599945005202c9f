"""Which entries form a tracklet."""

import os
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from haa_plugin import Gallery, HAAError
from haa_plugin.inference.pooling import pool_features
from helpers import write_random_images

START = datetime(2027, 1, 1)


def create_features(count):
    return np.random.default_rng(count).normal(size=(count, 32)).astype(np.float32)


def get_times(*seconds):
    return [START + timedelta(seconds=value) for value in seconds]


def get_tracklet_sizes(gallery, **filters):
    return sorted(match.frames for match in gallery.search_features(np.ones(32), 99, tracklets=True, **filters)[0])


def add_live(gallery, names, **metadata):
    for name in names:
        gallery.add_features([name], create_features(1), fingerprint="x", camera=1, **metadata)


def test_tracklet_pools_one_camera_and_track(build_gallery):
    features = create_features(7)
    times = get_times(0, 60, 120, 3600, 0, 0, 0)
    gallery = build_gallery(features, camera=list("aaaabbb"), track=[1, 1, 1, 1, 1, None, None], time=times)
    (matches,) = gallery.search_features(features[1], tracklets=True)
    assert sorted((match.path, match.frames) for match in matches) == [("1", 3), *((name, 1) for name in "3456")]
    assert matches[0].distance == pytest.approx(np.linalg.norm(features[1] - pool_features(features[:3])[0]))
    (matches,) = gallery.search_features(features[1], tracklets=True, since=times[2], until=times[3])
    assert [(match.path, match.frames) for match in matches] == [("2", 3)]


@pytest.mark.parametrize("track", [-1, -1.0, "-1", "-1.0", "-2", "none"])
def test_placeholder_track_is_no_track(track, build_gallery):
    assert get_tracklet_sizes(build_gallery(create_features(3), track=track)) == [1, 1, 1]


@pytest.mark.parametrize(
    ("name", "values", "expected_sizes"),
    [
        ("day", ["mon", "tue", "mon", "tue", "mon"], [2, 3]),
        ("video", [1, 1, 1, 2, 2], [2, 3]),
        ("video", ["01", "01", "01", "01", "02"], [1, 4]),
        ("confidence", ["0.9", "0.9", "0.9", "0.8", "0.8"], [5]),
        ("width", [40, 41, 40, 40, 40], [5]),
        ("detection", [1, 2, 3, 4, 5], [5]),
        ("Frame ID", [9, 7, 8, 1, 2], [5]),
        ("frame", [1, 2, 3, 1, 2], [2, 3]),
    ],
)
def test_tags_split_a_track_unless_they_are_measurements(name, values, expected_sizes, build_gallery):
    gallery = build_gallery(create_features(5), track=1, tags=[{name: value} for value in values])
    assert get_tracklet_sizes(gallery) == expected_sizes


def test_time_gap_splits_a_track(build_gallery):
    gallery = build_gallery(create_features(5), track=1, time=get_times(0, 300, 10, 310, 20))
    assert get_tracklet_sizes(gallery) == [2, 3]


def test_batches_are_separate_recordings(build_gallery):
    gallery = build_gallery(create_features(3), track=1, time=get_times(0, 1, 2))
    gallery.add_features("ab", create_features(2), fingerprint="x", track=1, time=get_times(3, 4))
    assert get_tracklet_sizes(gallery) == [2, 3]


def test_live_session_is_one_recording():
    for names in ("abc", "de"):
        gallery = Gallery("g.db", create=True)
        add_live(gallery, names, track=1)
    assert get_tracklet_sizes(gallery) == [2, 3]


def test_live_frames_with_several_tracks_continue_them():
    gallery = Gallery("g.db", create=True)
    for names in ("abcd", "efgh"):
        gallery.add_features(names, create_features(4), fingerprint="x", track=[1, 2, -1, -1])
    assert get_tracklet_sizes(gallery) == [1, 1, 1, 1, 2, 2]


def test_explicit_recording_is_never_split():
    for names, recording, seconds in (("ab", "mon", 0), ("c", "mon", 9999), ("de", "tue", 0)):
        gallery = Gallery("g.db", create=True)
        add_live(gallery, names, track=1, recording=recording, time=get_times(seconds)[0], tags={"note": names})
    assert get_tracklet_sizes(gallery) == [2, 3]
    assert get_tracklet_sizes(gallery, recording="tue") == [2]


@pytest.mark.parametrize(
    ("sources", "layout"), [(["site/mon", "site/tue"], "{camera}/{track}/*"), (["site"], "*/{camera}/{track}/*")]
)
def test_directories_are_separate_recordings(sources, layout, gallery):
    write_random_images("site", [f"{day}/1/1/{name}.png" for day in ("mon", "tue") for name in day])
    gallery.add(sources, layout=layout)
    write_random_images("site", ["mon/1/1/new.png"])
    Gallery("g.db", gallery.extractor).add(sources, layout=layout)
    assert get_tracklet_sizes(gallery) == [3, 4]


def test_modification_times_split_a_track_without_times(gallery, image_paths):
    for path in image_paths[:3]:
        os.utime(path, (1e9, 1e9))
    gallery.add("photos", track=1)
    os.utime(image_paths[0])
    gallery.add("photos", track=1)
    assert get_tracklet_sizes(gallery) == [3, 5]


@pytest.mark.parametrize("second_table", ["mon.csv", "tue.csv"])
def test_tables_are_separate_recordings(second_table, gallery, image_paths):
    for table, paths in (("mon.csv", image_paths[:2]), ("mon.csv", image_paths[:3]), (second_table, image_paths[3:])):
        Path(table).write_text("path,track\n" + "".join(f"{path},1\n" for path in paths))
        gallery.add(table)
    assert get_tracklet_sizes(gallery) == [3, 5]


def test_adding_a_file_again_keeps_its_recording(gallery, image_paths):
    gallery.add("photos", track=1)
    gallery.add(image_paths[0], track="001")
    assert get_tracklet_sizes(gallery) == [8]


def test_search_tracklet_rejects_no_frames(gallery):
    with pytest.raises(HAAError, match="at least one image"):
        gallery.search_tracklet([])
