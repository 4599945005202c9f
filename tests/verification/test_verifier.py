"""Decisions on simulated features, whose true rates can be counted."""

import subprocess
import sys

import numpy as np
import pytest

from haa_plugin import Calibration, Gallery, HAAError, calibrate
from haa_plugin.verification.calibration import LinearModel
from haa_plugin.verification.verifier import Verifier, bind_calibration

DIMENSION = 24
POINTS = [{"rate": rate, "threshold": 1 + rate, "true_accept": 0.9, "spread": 2} for rate in (0.01, 0.5)]
FORMAT_2_CALIBRATION = {"points": POINTS, "people": 500}


def make_features(identity_count, seed, image_count=2, shift=0.0):
    """Return (image_count, identity_count, D) unit features. `shift` brings all nearer, as unfamiliar cameras do."""
    rng = np.random.default_rng(seed)
    noise = 0.3 * rng.normal(size=(image_count, identity_count, DIMENSION))
    features = rng.normal(size=(identity_count, DIMENSION)) + noise + shift
    return (features / np.linalg.norm(features, axis=2, keepdims=True)).astype(np.float32)


def make_calibration(identity_count, **options):
    features = make_features(identity_count, 0, 3)
    return calibrate(features.reshape(-1, DIMENSION), np.tile(np.arange(identity_count), 3), **options)


def get_nearest_decisions(verifier, queries, gallery, **options):
    return [
        verifier.verify_matches(query, gallery[[nearest]], gallery_size=len(gallery), cohort=gallery[:256], **options)[
            0
        ][0]
        for query, nearest in zip(queries, (queries @ gallery.T).argmax(1), strict=True)
    ]


@pytest.fixture(scope="module")
def calibration():
    return make_calibration(300)


@pytest.fixture(scope="module")
def query():
    return make_features(1, 5)[0, 0]


@pytest.mark.parametrize(
    ("size", "shift"), [(1, 0), (10, 0), (30, 0), (100, 0), (2000, 0), (30, 2), (100, 2), (2000, 2)]
)
def test_decide_keeps_false_match_rate(calibration, size, shift):
    gallery = make_features(size, 1, shift=shift)[0]
    absent = make_features(600, 2, shift=shift)[0]
    decisions = get_nearest_decisions(Verifier(calibration), absent, gallery, false_match_rate=0.02)
    assert decisions.count(True) <= 2 * 0.02 * len(absent)


@pytest.mark.parametrize("shift", [0, 2])
def test_decide_accepts_present_identities(calibration, shift):
    gallery, queries = make_features(100, 1, shift=shift)
    assert get_nearest_decisions(Verifier(calibration), queries, gallery).count(True) > 80


def test_decide_accepts_identity_that_fills_small_gallery(calibration):
    features = make_features(1, 1, 13)[:, 0]
    assert get_nearest_decisions(Verifier(calibration), features[:1], features[1:]) == [True]


def test_decide_has_three_values(calibration):
    verifier = Verifier(calibration.replace(reject_threshold=1.4))
    query, other = np.eye(DIMENSION, dtype=np.float32)[:2]
    assert verifier.verify_matches(query, np.stack([query, 0.3 * query + 0.954 * other, -query]))[0] == [
        True,
        None,
        False,
    ]


@pytest.mark.parametrize("identity_count", [5, 19])
def test_decide_is_undecided_with_too_few_identities(calibration, query, identity_count):
    verifier = Verifier(make_calibration(identity_count), packaged_calibration=calibration)
    assert verifier.verify_matches(query, np.stack([query, -query])) == ([None, None], None)


def test_decide_is_undecided_with_format_2_calibration(query):
    verifier = Verifier.from_stored(["abc"], FORMAT_2_CALIBRATION)
    assert verifier.verify_matches(query, np.stack([query, -query]))[0] == [None, None]


def test_decide_lets_format_2_calibration_only_tighten(calibration, query):
    strict_points = [point | {"threshold": point["threshold"] / 4} for point in POINTS]
    thresholds = [
        Verifier(Calibration(points=points, people=500), calibration).verify_matches(query, query[None])[1].threshold
        for points in (POINTS, strict_points)
    ]
    assert thresholds == pytest.approx([calibration.threshold(), 1.01 / 4])


def test_decide_is_undecided_for_tracklets_without_their_calibration(calibration, query):
    assert Verifier(calibration).verify_matches(query, query[None], tracklets=True) == ([None], None)


@pytest.mark.parametrize("flags", [{"is_query_plausible": False}, {"are_candidates_plausible": [False]}])
def test_decide_never_accepts_implausible_crop(calibration, query, flags):
    assert Verifier(calibration).verify_matches(query, query[None], **flags)[0] == [None]


@pytest.mark.parametrize("rows", [(0, 1), (1, 0)])
def test_decide_applies_packaged_probe_under_site_calibration(calibration, rows):
    features = np.eye(DIMENSION, dtype=np.float32)[[1, 1]]
    features[:, 0] = 0.01, -0.01
    probe = LinearModel(weights=[1] + [0] * (DIMENSION - 1), bias=0)
    verifier = Verifier(calibration, calibration.replace(person_probe=probe))
    assert verifier.verify_matches(features[rows[0]], features[None, rows[1]])[0] == [None]


def test_bind_calibration_rejects_other_model(calibration):
    with pytest.raises(HAAError, match="made with another model"):
        bind_calibration(calibration.replace(fingerprint="other"), ["abc", None], has_model=False)


def test_bind_calibration_rejects_missing_fingerprint_for_model(calibration):
    with pytest.raises(HAAError, match="has no fingerprint"):
        bind_calibration(calibration, ["abc"], has_model=True)


def test_bind_calibration_adopts_fingerprint_of_precomputed_features(calibration):
    assert bind_calibration(calibration, [None, "abc"], has_model=False).fingerprint == "abc"


@pytest.fixture
def gallery():
    with Gallery("g.db", create=True) as gallery:
        gallery.add_features(list(map(str, range(800))), make_features(400, 1, 3)[1:].reshape(800, -1), fingerprint="a")
        yield gallery


def test_search_is_undecided_without_calibration(gallery, query):
    assert gallery.search_features(query)[0][0].same is None


def test_search_allows_for_gallery_size(gallery, calibration):
    gallery.calibrate(calibration)
    present, absent = (
        [matches[0].same for matches in gallery.search_features(queries, 1, false_match_rate=0.1)]
        for queries in (make_features(400, 1, 3)[0, :100], make_features(300, 3)[0])
    )
    assert present.count(True) > 85
    assert 0 < absent.count(True) < 36


def test_search_reports_rule(gallery, calibration, query):
    gallery.calibrate(calibration)
    rule = gallery.search_features(query, rerank=True)[0][0].rule
    assert (rule.gallery_size, rule.borrowed) == (800, False)


def test_gallery_rejects_calibration_of_other_model(gallery):
    with pytest.raises(HAAError, match="another model"):
        gallery.calibrate(make_calibration(9, fingerprint="other"))


def test_verification_imports_no_torch():
    code = (
        "import importlib, pkgutil, sys, haa_plugin.verification as package\n"
        "for module in pkgutil.iter_modules(package.__path__):\n"
        "    importlib.import_module(f'{package.__name__}.{module.name}')\n"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
