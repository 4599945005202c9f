"""The packaged calibrations, and the default model's decisions on images that its calibration has not seen."""

import cv2
import numpy as np
import pytest

from haa_plugin import Calibration, Extractor, calibrate
from haa_plugin.checkpoint import pretrained
from haa_plugin.datasets.synthetic import renderer
from haa_plugin.verification.calibration import PACKAGED_SUFFIX, WEIGHTS_DIRECTORY
from haa_plugin.verification.verifier import Verifier

IDENTITY_COUNT = 24


@pytest.fixture(scope="module")
def extractor():
    return Extractor()


@pytest.fixture(scope="module")
def verifier(extractor):
    return Verifier.from_stored([extractor.fingerprint])


@pytest.fixture(scope="module")
def features(extractor):
    """(2, IDENTITY_COUNT, D) features of identities in black, all on one camera."""
    rng = np.random.default_rng(0)
    appearances = [renderer.sample_appearance(rng, True) for _ in range(IDENTITY_COUNT)]
    images = [renderer.render_image(appearance, 0, rng).image for appearance in appearances * 2]
    return extractor.compute_features(images).reshape(2, IDENTITY_COUNT, -1)


@pytest.mark.parametrize("version", pretrained.LATEST_VERSIONS.values())
def test_packaged_calibration_is_complete(version):
    calibration = Calibration.load(WEIGHTS_DIRECTORY / f"{version}{PACKAGED_SUFFIX}")
    assert calibration.person_probe
    for unit in (calibration, calibration.tracklets):
        assert unit.is_worst_case
        assert len(unit.tail_exponents) == 2
        assert 0 < unit.threshold() < unit.reject_threshold


def test_from_extractor_prefers_packaged_calibration(extractor):
    assert Calibration.from_extractor(extractor).person_probe


def test_calibrate_finds_fingerprint_of_extractor(extractor, features):
    assert calibrate(np.concatenate(features), [*range(IDENTITY_COUNT)] * 2).fingerprint == extractor.fingerprint


def test_default_model_keeps_rate_for_pairs_in_black(verifier, features):
    decisions = [
        verifier.verify_matches(features[0, first], features[1, second, None])[0][0]
        for first, second in np.ndindex(IDENTITY_COUNT, IDENTITY_COUNT)
        if first != second
    ]
    assert decisions.count(True) <= 0.02 * len(decisions)


def test_default_model_accepts_no_absent_identity_in_black(verifier, features):
    for index, query in enumerate(features[0]):
        gallery = np.delete(features[1], index, 0)
        assert True not in verifier.verify_matches(query, gallery, gallery_size=len(gallery), cohort=gallery)[0]


def test_default_model_rejects_no_present_identity(verifier, features):
    assert False not in [
        verifier.verify_matches(first, second[None])[0][0] for first, second in zip(*features, strict=True)
    ]


def test_default_model_accepts_identical_person_crops(verifier, features):
    assert all(verifier.verify_matches(feature, feature[None])[0][0] for feature in features[0])


def test_probe_rejects_person_free_images_by_feature_alone(extractor, verifier):
    rng = np.random.default_rng(0)
    images = [rng.normal(level, 2, (128, 64, 3)).clip(0, 255).astype(np.uint8) for level in (3, 128, 253)]
    for cell_counts, size in [((4, 2), (64, 128)), ((8, 5), (64, 128)), ((9, 16), (1280, 720))] * 13:
        images.append(cv2.resize(rng.integers(60, 200, (*cell_counts, 3), np.uint8), size))
    decisions = [
        verifier.verify_matches(feature, feature[None])[0][0] for feature in extractor.compute_features(images)
    ]
    assert decisions.count(True) <= 0.05 * len(decisions)
