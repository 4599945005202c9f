"""Calibration against SciPy's pairwise distances, on simulated identities."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist

from haa_plugin import Calibration, HAAError, calibrate
from haa_plugin.utils import provenance
from haa_plugin.verification import pairs


def make_identities(count, seed, image_count=6, dark_fraction=0.0, camera_shift=0.0):
    """Return unit features, pids and cameras. The first identities share a component, as people in black do."""
    rng = np.random.default_rng(seed)
    pids = np.repeat(np.arange(count), image_count)
    cameras = rng.integers(3, size=len(pids))
    features = rng.normal(size=(count, 24))[pids] + 0.4 * rng.normal(size=(len(pids), 24))
    features[pids < dark_fraction * count, 0] += 6
    features[np.arange(len(pids)), cameras + 1] += camera_shift
    return features / np.linalg.norm(features, axis=1, keepdims=True), pids, cameras


def compute_impostor_distances(features, pids, metric="euclidean"):
    return pdist(features, metric)[pdist(pids[:, None]) > 0]


@pytest.fixture(scope="module")
def calibration():
    return calibrate(*make_identities(100, 0))


@pytest.mark.parametrize("rate", [0.3, 0.01, 0.0037, 0.001])
def test_threshold_stays_below_impostor_quantile(calibration, rate):
    features, pids, _ = make_identities(100, 0)
    assert rate / 10 < (compute_impostor_distances(features, pids) < calibration.threshold(rate)).mean() <= rate


@pytest.mark.parametrize("rate", [0.3, 0.01, 0.001])
def test_true_accept_rate_counts_cross_camera_pairs(calibration, rate):
    features, pids, cameras = make_identities(100, 0)
    genuine = pdist(features)[(pdist(pids[:, None]) == 0) & (pdist(cameras[:, None]) > 0)]
    assert calibration.true_accept_rate(rate) == pytest.approx((genuine < calibration.threshold(rate)).mean(), abs=0.01)


def test_threshold_divides_rate_by_gallery_size(calibration):
    assert calibration.threshold(0.01, gallery_size=10) == pytest.approx(calibration.threshold(0.001))


def test_threshold_holds_among_similar_identities():
    threshold = calibrate(*make_identities(120, 0, dark_fraction=0.25)).threshold(0.01)
    features, pids, _ = make_identities(300, 1, 1, dark_fraction=1)
    assert (compute_impostor_distances(features, pids) < threshold).mean() < 0.02


def test_threshold_holds_within_one_camera():
    threshold = calibrate(*make_identities(100, 0, camera_shift=5)).threshold(0.01)
    features, pids, cameras = make_identities(600, 1, 1, camera_shift=5)
    assert (compute_impostor_distances(features[cameras == 0], pids[cameras == 0]) < threshold).mean() < 0.01


@pytest.mark.parametrize("identity_count", [20, 50])
@pytest.mark.parametrize("rate", [0.01, 0.0001])
def test_threshold_of_small_calibration_holds_for_other_identities(identity_count, rate):
    impostors = compute_impostor_distances(*make_identities(1000, 99, 1)[:2])
    thresholds = [calibrate(*make_identities(identity_count, seed)).threshold(rate) for seed in range(10)]
    assert (impostors < max(thresholds)).mean() < 2 * rate


@pytest.mark.parametrize("identity_count", [5, 19])
def test_threshold_accepts_nothing_with_too_few_identities(identity_count):
    assert calibrate(*make_identities(identity_count, 0, 30)).threshold(0.01) == 0


def test_reject_threshold_holds_for_other_identities(calibration):
    features, pids, _ = make_identities(200, 1)
    assert 0.02 < (pdist(features)[pdist(pids[:, None]) == 0] > calibration.reject_threshold).mean() < 0.1


def test_interval_covers_rate_of_other_identities(monkeypatch):
    monkeypatch.setattr(pairs, "MAX_IMAGES", 400)
    impostors = np.sort(compute_impostor_distances(*make_identities(1000, 99, 2)[:2]))
    is_covered = []
    for seed in range(20):
        calibration = calibrate(*make_identities(100, seed))
        lower, upper = calibration.interval(0.01)
        assert calibration.people == 100
        assert upper / lower < 3
        is_covered.append(lower < impostors.searchsorted(calibration.threshold(0.01)) / len(impostors) < upper)
    assert np.mean(is_covered) >= 0.7


def test_threshold_keeps_falling_below_measured_rates(calibration):
    thresholds = [calibration.threshold(rate) for rate in np.geomspace(1e-9, 0.5, 60)]
    assert (np.diff([0, *thresholds]) > 0).all()


def test_interval_has_no_lower_limit_when_extrapolated(calibration):
    assert calibration.interval(1e-9)[0] == 0


@pytest.mark.parametrize("max_norm", [1, 30])
def test_cosine_threshold_accepts_same_pairs_as_euclidean(calibration, max_norm):
    features, pids, cameras = make_identities(100, 0)
    scaled = features * np.random.default_rng(0).uniform(1, max_norm, (len(pids), 1))
    cosine_threshold = calibrate(scaled, pids, cameras).threshold(0.01, metric="cosine")
    expected = (compute_impostor_distances(features, pids) < calibration.threshold(0.01)).mean()
    actual = (compute_impostor_distances(scaled, pids, "cosine") < cosine_threshold).mean()
    assert actual == pytest.approx(expected, rel=0.01)


def test_threshold_rejects_unknown_metric(calibration):
    with pytest.raises(HAAError, match="unknown metric 'l1'"):
        calibration.threshold(metric="l1")


@pytest.mark.parametrize("rate", [0, 1, 5, np.nan])
def test_threshold_rejects_rate_out_of_range(calibration, rate):
    with pytest.raises(HAAError, match="false_match_rate must be above 0"):
        calibration.threshold(rate)


def test_calibrate_adds_tracklets():
    features, pids, cameras = make_identities(40, 0, 12)
    calibration = calibrate(features, pids, cameras, tracks=np.zeros(len(pids)))
    assert calibration.tracklets.reject_threshold < 0.8 * calibration.reject_threshold


def test_calibrate_ignores_junk_pid(calibration):
    features, pids, cameras = make_identities(100, 0)
    with_junk = calibrate(np.r_[features, features[:50]], np.r_[pids, [-1] * 50], np.r_[cameras, cameras[:50]])
    assert with_junk.threshold() == pytest.approx(calibration.threshold())


def test_calibrate_accepts_tensors(calibration):
    features, pids, cameras = map(torch.from_numpy, make_identities(100, 0))
    assert calibrate(features.requires_grad_(), pids, cameras) == calibration


def test_calibrate_finds_fingerprint_of_sliced_features():
    features, pids, _ = make_identities(8, 123)
    provenance.record_features("first", features.astype(np.float32))
    assert calibrate(torch.from_numpy(features[6:]), pids[6:]).fingerprint == "first"


def test_calibrate_leaves_unknown_features_without_fingerprint(calibration):
    assert calibration.fingerprint == ""


def test_calibrate_rejects_features_of_two_models():
    features, pids, _ = make_identities(8, 124)
    provenance.record_features("first", features[:20])
    provenance.record_features("second", features[20:])
    with pytest.raises(HAAError, match="must come from one model"):
        calibrate(features, pids)


@pytest.mark.parametrize(
    ("scale", "pids", "message"),
    [
        (1, np.arange(60) // 20, "at least 5 identities, got 3"),
        (1, np.full(60, -1), "non-empty"),
        (1, np.arange(60), "several images"),
        (1, np.arange(59), "each of the 60 features, got 59"),
        (np.nan, np.arange(60) // 6, "NaN"),
    ],
)
def test_calibrate_rejects_invalid_input(scale, pids, message):
    with pytest.raises(HAAError, match=message):
        calibrate(scale * make_identities(10, 0)[0], pids)


@pytest.mark.parametrize("features", [np.ones((60, 4)), np.eye(60)])
def test_calibrate_accepts_no_impostor_of_degenerate_features(features):
    assert calibrate(features, np.arange(60) // 2).threshold() <= pdist(features).min() + 1e-5


def test_load_restores_saved_calibration(calibration):
    calibration.save("c.json")
    assert Calibration.load("c.json") == calibration


def test_load_reads_format_2_file():
    points = [{"rate": rate, "threshold": 1 + rate, "true_accept": 0.9, "spread": 2} for rate in (0.01, 0.5)]
    content = {"points": points, "people": 5, "fingerprint": "", "source": "", "tracklets": None}
    Path("c.json").write_text(json.dumps(content))
    calibration = Calibration.load("c.json")
    assert [calibration.threshold(), *calibration.interval()] == pytest.approx([1.01, 0.005, 0.02])


@pytest.mark.parametrize("text", ["", "[1]", '{"points": [], "people": 3}'])
def test_load_rejects_other_files(text):
    Path("c.json").write_text(text)
    with pytest.raises(HAAError, match=r"c\.json: not a calibration"):
        Calibration.load("c.json")


def test_provenance_attributes_identical_features_to_the_latest_model():
    features = np.random.default_rng(41).standard_normal((8, 16), np.float32)
    provenance.record_features("original", features)
    provenance.record_features("copy", features)
    assert provenance.find_fingerprints(features) == {"copy"}
