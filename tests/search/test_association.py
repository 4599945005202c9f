import sys
from itertools import combinations

import numpy as np
import pytest
import torch

from haa_plugin import HAAError, link_tracklets
from haa_plugin.metrics.identity import compute_identity_metrics
from haa_plugin.search import link_clustering, link_neighbors
from helpers import run_subprocess

AXES = np.eye(16)


def generate_site(identity_count, camera_count=3, noise=0.5, camera_shift=0.0, dim=128, seed=0):
    """Return the features, cameras and true identities of one tracklet per identity and camera."""
    rng = np.random.default_rng(seed)
    pids, cameras = np.divmod(np.arange(identity_count * camera_count), camera_count)
    features = rng.normal(size=(identity_count, dim))[pids] + noise * rng.normal(size=(len(pids), dim))
    return features + camera_shift * rng.normal(size=(camera_count, dim))[cameras], cameras, pids


@pytest.mark.parametrize("identity_count", [1, 2, 5, 20, 150])
def test_link_tracklets_recovers_separated_identities(identity_count):
    features, cameras, pids = generate_site(identity_count)
    assert link_tracklets(features, cameras).tolist() == (pids + 1).tolist()


def test_link_tracklets_removes_camera_shifts():
    features, cameras, pids = generate_site(60, camera_shift=1.2)
    assert compute_identity_metrics(pids, link_tracklets(features, cameras)).idf1 == 1


def test_link_tracklets_lowers_the_threshold_where_overlapping_tracklets_are_dissimilar():
    features, cameras, pids = generate_site(60, noise=1.0, dim=512)
    timed_metrics = compute_identity_metrics(pids, link_tracklets(features, cameras, pids, pids + 2))
    assert timed_metrics.idf1 > 0.95
    assert compute_identity_metrics(pids, link_tracklets(features, cameras)).idf1 < 0.5


def test_link_tracklets_raises_the_threshold_where_overlapping_tracklets_wear_uniforms():
    features, cameras, pids = generate_site(60, noise=0.2)
    features += 1.5 * np.random.default_rng(1).normal(size=(4, 128))[pids % 4]
    features = np.concatenate([features, generate_site(20, noise=0.2, seed=2)[0]])
    pids, cameras = np.divmod(np.arange(240), 3)
    start_times = 100 * cameras + pids % 4 * 10 + pids // 12 * 1000
    assert compute_identity_metrics(pids, link_tracklets(features, cameras, start_times)).pair_precision == 1


def test_link_tracklets_separates_singletons_despite_a_frequent_identity():
    frequent = generate_site(1, camera_count=200, seed=1)[0]
    features = np.concatenate([frequent, generate_site(100, camera_count=1)[0]])
    assert link_tracklets(features, np.arange(300) % 2).tolist() == [1] * 200 + list(range(2, 102))


@pytest.mark.parametrize(
    ("cameras", "start_times", "end_times", "expected"),
    [
        ("aa", [0, 5], [10, 15], [1, 2]),
        ("aa", [0, 10], [10, 15], [1, 2]),
        ("aa", [3, 3], None, [1, 2]),
        ("aa", [0, 11], [10, 15], [1, 1]),
        ("ab", [0, 5], [10, 15], [1, 1]),
        ("aa", [0, np.nan], [10, np.nan], [1, 1]),
    ],
)
def test_link_tracklets_separates_only_overlaps_on_one_camera(cameras, start_times, end_times, expected):
    assert link_tracklets(AXES[[0, 0]], list(cameras), start_times, end_times).tolist() == expected


@pytest.mark.parametrize("max_exact_size", [5000, 40])
@pytest.mark.parametrize("seed", range(3))
def test_link_tracklets_violates_no_constraint_even_transitively(seed, max_exact_size, monkeypatch):
    monkeypatch.setattr(link_clustering, "MAX_EXACT_SIZE", max_exact_size)
    monkeypatch.setattr(link_clustering, "BLOCK_SIZE", 30)
    rng = np.random.default_rng(seed)
    features = generate_site(6, camera_count=25, seed=seed)[0]
    cameras = rng.integers(3, size=150)
    starts = rng.uniform(0, 300, 150)
    ends = starts + rng.exponential(10, 150)
    ids = link_tracklets(features, cameras, starts, ends, travel_times={(0, 1): 20}, different=[(0, 1)], threshold=0.3)
    assert len(set(ids)) < 60
    assert ids[0] != ids[1]
    for first, second in combinations(range(150), 2):
        gap = max(starts[first], starts[second]) - min(ends[first], ends[second])
        if (cameras[first] == cameras[second] and gap <= 0) or (cameras[first] + cameras[second] == 1 and gap < 20):
            assert ids[first] != ids[second]


def test_link_tracklets_in_blocks_equals_the_exact_result(monkeypatch):
    features, cameras, _ = generate_site(150, camera_count=4, dim=192)
    expected = link_tracklets(features, cameras)
    monkeypatch.setattr(link_clustering, "MAX_EXACT_SIZE", 100)
    monkeypatch.setattr(link_clustering, "BLOCK_SIZE", 50)
    monkeypatch.setattr(link_neighbors, "MAX_EXACT_SIZE", 100)
    assert link_tracklets(features, cameras).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("travel_times", "expected"),
    [
        ({("a", "b"): 21}, [1, 2]),
        ({("b", "a"): 21}, [1, 2]),
        ({("a", "b"): 20}, [1, 1]),
        ({("a", "b"): 5, ("b", "a"): 60}, [1, 1]),
    ],
)
def test_link_tracklets_applies_travel_times_by_direction(travel_times, expected):
    assert link_tracklets(AXES[[0, 0]], ["a", "b"], [0, 30], [10, 40], travel_times=travel_times).tolist() == expected


def test_link_tracklets_applies_pins():
    ids = link_tracklets(AXES[[0, 1, 2, 2]], [1, 2, 1, 2], same=[(0, 1)], different=[(2, 3)])
    assert ids.tolist() == [1, 1, 2, 3]


def test_link_tracklets_keeps_previous_ids_and_numbers_new_identities_above_them():
    ids = link_tracklets(AXES[[0, 1, 1, 2, 0, 3]], [1, 1, 2, 1, 2, 2], previous_ids=[9, 4, 5, 4, -1, -1])
    assert ids.tolist() == [9, 4, 5, 4, 9, 10]


def test_link_tracklets_leaves_a_contradicted_id_with_the_larger_part():
    ids = link_tracklets(AXES[[1, 0, 0]], [1, 2, 3], previous_ids=[7, 7, 7], different=[(0, 1)])
    assert ids.tolist() == [8, 7, 7]


def test_link_tracklets_accepts_a_tensor_and_leaves_it_unchanged():
    features = torch.tensor(3 * AXES[[0, 1, 0]], dtype=torch.float32)
    assert link_tracklets(features, torch.tensor([1, 1, 2])).tolist() == [1, 2, 1]
    assert features.sum() == 9


@pytest.mark.parametrize("row_count", [0, 1])
def test_link_tracklets_accepts_fewer_than_two_tracklets(row_count):
    assert link_tracklets(AXES[:row_count], [1] * row_count).tolist() == [1] * row_count


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"camera_ids": [1]}, r"camera_ids must have shape \(3,\)"),
        ({"features": np.full((3, 4), np.nan)}, "must be finite"),
        ({"end_times": [1, 2, 3]}, "requires start_times"),
        ({"start_times": [1, 2, 3], "end_times": [1, 0, 3]}, "in row 1"),
        ({"start_times": np.arange(3).astype("datetime64[ms]")}, "numbers of seconds"),
        ({"threshold": 1.5}, "threshold must be"),
        ({"same": [(0, 3)]}, "row indices from 0 to 2"),
        ({"same": [(0, 2), (2, 1)], "start_times": [0, 0, 9]}, "pins join tracklets 0 and 1"),
        ({"same": [(0, 1)], "different": [(0, 1)]}, "pins join tracklets 0 and 1"),
        ({"travel_times": {(1, 2): 5}}, "require tracklets with times"),
        ({"travel_times": {(1, 7): 5}, "start_times": [0, 1, 2]}, "camera 7"),
        ({"travel_times": {(1, 2): -5}, "start_times": [0, 1, 2]}, "must be >= 0"),
        ({"previous_ids": [1.5, 2, 3]}, "must be 3 integers"),
    ],
)
def test_link_tracklets_rejects_invalid_arguments(arguments, message):
    with pytest.raises(HAAError, match=message):
        link_tracklets(**{"features": AXES[:3], "camera_ids": [1, 1, 2]} | arguments)


def test_linking_does_not_import_torch():
    code = "import sys, haa_plugin; haa_plugin.link_tracklets([[1, 0]], [1]); print('torch' in sys.modules)"
    assert run_subprocess(sys.executable, "-c", code).strip() == "False"
