"""``Gallery.link_tracklets``."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

import haa_plugin
from haa_plugin import Gallery, HAAError
from haa_plugin.io.image import write_image

AXES = np.eye(16, dtype=np.float32)
START_TIME = datetime(2027, 1, 31, 9, 30, tzinfo=UTC)


def add_track(gallery, axis, camera, track, seconds=None, frames=None, recording="day1"):
    """Add a track of two entries, at the given offsets from `START_TIME` or frame numbers."""
    gallery.add_features(
        [f"{recording}/{camera}/{track}/{seconds}/{index}" for index in range(2)],
        AXES[[axis, axis]],
        fingerprint="x",
        camera=camera,
        track=track,
        recording=recording,
        time=seconds and [START_TIME + timedelta(seconds=offset) for offset in seconds],
        tags=frames and [{"frame": frame} for frame in frames],
    )


def link_by_name(gallery, **options):
    return {row.name: row.identity_id for row in gallery.link_tracklets(**options)}


@pytest.fixture
def site():
    """Two people who pass camera a and then b."""
    with Gallery("g.db", create=True) as gallery:
        for axis, camera, track, seconds in [(0, "a", 1, (0, 9)), (1, "a", 2, (5, 12)), (1, "b", 1, (30, 35))]:
            add_track(gallery, axis, camera, track, seconds)
        add_track(gallery, 0, "b", 2, (60, 70))
        yield gallery


def test_link_tracklets_returns_one_row_per_tracklet(site):
    rows = site.link_tracklets()
    assert [(row.camera, row.track, row.identity_id) for row in rows] == [
        ("a", 1, 1), ("a", 2, 2), ("b", 1, 2), ("b", 2, 1),
    ]  # fmt: skip
    assert (rows[0].start_time, rows[0].end_time) == (START_TIME, START_TIME + timedelta(seconds=9))
    assert rows[0].entry_count == 2


def test_link_tracklets_returns_no_row_for_an_empty_gallery():
    assert Gallery("g.db", create=True).link_tracklets() == []


def test_link_tracklets_keeps_ids_after_new_tracklets(site):
    previous_ids = link_by_name(site)
    with Gallery("g.db") as other:
        add_track(other, 2, "c", 1, (-50, -40))
        add_track(other, 1, "c", 2, (-30, -20))
    assert link_by_name(site) == previous_ids | {"c:1": 3, "c:2": 2}


def test_link_tracklets_clusters_again_only_on_reset(site):
    separated_ids = link_by_name(site, travel_times={("a", "b"): 30})
    assert separated_ids == {"a:1": 1, "a:2": 2, "b:1": 3, "b:2": 1}
    assert link_by_name(site) == separated_ids
    assert link_by_name(site, reset=True) == separated_ids | {"b:1": 2}


def test_link_tracklets_never_reuses_a_forgotten_id(site):
    link_by_name(site)
    assert site.remove(identity=2) == 4
    add_track(site, 1, "c", 1, (100, 110))
    assert link_by_name(site) == {"a:1": 1, "b:2": 1, "c:1": 3}


def test_remove_identity_includes_entries_added_to_its_tracklets_after_linking(site):
    link_by_name(site)
    add_track(site, 1, "b", 1, (36, 37))
    assert site.remove(identity=2) == 6


def test_remove_deletes_identities_and_pins(site):
    link_by_name(site, different=[("a:1", "b:2")])
    site.remove(camera="b")
    with closing(sqlite3.connect("g.db")) as connection:
        query = "SELECT (SELECT count(*) FROM identities), (SELECT count(*) FROM link_constraints)"
        assert connection.execute(query).fetchone() == (4, 0)


def test_pins_persist_until_they_are_replaced_or_deleted(site):
    rows = site.link_tracklets()
    assert link_by_name(site, different=[(rows[0], ("b", "02"))])["b:2"] == 3
    assert link_by_name(site, reset=True)["b:2"] == 3
    assert link_by_name(site, same=[("b:2", "a:1")])["b:2"] == 1
    assert link_by_name(site, different=[("a:1", "b:2")])["b:2"] == 4
    assert link_by_name(site, unpin=[("a:1", "b:2")], reset=True)["b:2"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"same": [("a:1", "a:2")]}, "join tracklets a:1 and a:2, which overlap"),
        ({"same": [("a:1", "a:7")]}, "unknown tracklet 'a:7'"),
        ({"same": ["a:1", "b:1"]}, "must contain pairs"),
        ({"different": [("a:1", "a:1")]}, "a:1 twice"),
        ({"same": [("a:1", "b:1")], "different": [("b:1", "a:1")]}, "both same and different"),
    ],
)
def test_invalid_pins_are_rejected_and_not_stored(site, options, message):
    with pytest.raises(HAAError, match=message):
        site.link_tracklets(**options)
    assert link_by_name(site) == {"a:1": 1, "a:2": 2, "b:1": 2, "b:2": 1}


def test_frame_numbers_show_overlap_only_within_one_recording():
    with Gallery("g.db", create=True) as gallery:
        add_track(gallery, 0, "a", 1, frames=(1, 50))
        add_track(gallery, 0, "a", 2, frames=(40, 90))
        add_track(gallery, 1, "a", 3, frames=(1, 50))
        add_track(gallery, 1, "a", 3, frames=(1, 50), recording="day2")
        assert link_by_name(gallery) == {"a:1": 1, "a:2": 2, "a:3#1": 3, "a:3#2": 3}


def test_link_tracklets_leaves_blank_crops_unlinked(gallery):
    for camera in "ab":
        write_image(Path(f"{camera}.png"), np.zeros((64, 32, 3), np.uint8))
        gallery.add(f"{camera}.png", camera=camera, track=1)
    assert link_by_name(gallery) == {"a:1": 1, "b:1": 2}


def test_reindex_keeps_identities_and_the_next_id(gallery, image_paths, weights_paths):
    gallery.add(image_paths[:3], camera="a", track=[1, 2, 3], time=START_TIME)
    link_by_name(gallery)
    gallery.remove(identity=3)
    gallery.reindex(weights_paths[1])
    gallery.add(image_paths[3], camera="a", track=4, time=START_TIME)
    assert link_by_name(gallery) == {"a:1": 1, "a:2": 2, "a:4": 4}


@pytest.mark.parametrize("tracklets", [False, True])
@pytest.mark.parametrize("are_impostors_near", [False, True])
def test_overlapping_tracklets_can_only_lower_a_search_threshold(are_impostors_near, tracklets):
    fingerprint = next(iter(haa_plugin.verification.calibration._index_packaged_calibrations()))
    dim = len(haa_plugin.verification.calibration.find_packaged_calibration([fingerprint]).person_probe.weights)
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, dim))
    if are_impostors_near:
        features += 5 * rng.normal(size=(60, dim)).repeat(5, 0)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    with Gallery("g.db", create=True) as gallery:
        times = [START_TIME + timedelta(minutes=row // 5) for row in range(300)]
        gallery.add_features(range(300), features, fingerprint=fingerprint, camera="a", track=range(300), time=times)
        previous_threshold = gallery.search_features(features[0], tracklets=tracklets)[0][0].rule.threshold
        gallery.link_tracklets()
        threshold = gallery.search_features(features[0], tracklets=tracklets)[0][0].rule.threshold
    assert threshold <= previous_threshold
    assert (threshold < previous_threshold) == are_impostors_near
