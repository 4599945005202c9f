"""Validation and cropping of a detector's boxes."""

import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from haa_plugin import HAAError
from haa_plugin.inference.frames import crop_detections

FRAME = np.random.default_rng(0).integers(256, size=(240, 480, 3), dtype=np.uint8)
VALID_BOXES = [[10, 20, 74, 148], [300, 100, 364, 228]]
DEGENERATE_BOXES = [
    [480, 10, 480, 138],  # clipped to the border
    [510, 10, 480, 138],  # clipped on one side only
    [30, 0, 90, -12],
    [100, 50, 98, 200],  # inverted by jitter
    [9, 9, 9, 90],
    [500, 0, 560, 120],
    [-64, 0, 5, 128],
    [0, 0, 0, 0],
    [np.nan] * 4,
    [0, 0, np.inf, 99],
]
COORDINATES = st.one_of(st.floats(-50, 500), st.floats(width=32))


@given(st.lists(COORDINATES, min_size=4, max_size=4))
def test_crop_detections_returns_clipped_pixels_or_none_for_any_box(box):
    crop = crop_detections([box, [400, 200, 470, 240], [410, 190, 480, 240]], FRAME)[0]
    if crop is not None:
        clipped_box = np.clip(np.round(box), 0, (480, 240, 480, 240)).astype(int).tolist()
        np.testing.assert_array_equal(crop, Image.fromarray(FRAME[..., ::-1]).crop(clipped_box))
        assert min(crop.shape[:2]) >= 4


@pytest.mark.parametrize("box", DEGENERATE_BOXES)
@pytest.mark.parametrize("valid_count", [0, 1, 2])
def test_crop_detections_tolerates_degenerate_box(box, valid_count):
    crops = crop_detections([box, *VALID_BOXES[:valid_count]], FRAME)
    assert [crop is None for crop in crops] == [True] + [False] * valid_count


def test_crop_detections_tolerates_one_inverted_box_among_valid_boxes():
    crops = crop_detections([[74, 148, 10, 20], *VALID_BOXES], FRAME)
    assert [crop is None for crop in crops] == [True, False, False]


@pytest.mark.parametrize(
    "boxes",
    [
        [[0.4, 0.3, 0.5, 0.7]],
        [[0.4, 0.3, 0.1, 0.2]],
        [[0, 0, 1, 1]],
        [[-0.02, 0.3, 0.2, 1.04], [0, 0, 0, 0], [np.nan] * 4],
        [[0.5, 0.5, 0.1, 0.3, 3.0]],
    ],
)
def test_crop_detections_rejects_normalized_boxes(boxes):
    with pytest.raises(HAAError, match="must be in pixels, got normalized"):
        crop_detections(boxes, FRAME)


@pytest.mark.parametrize(
    "boxes",
    [
        [[200, 60, 64, 128]],
        [[10, 150, 40, 80]],
        [[200, 60, 128, 64]],
        [[10, 20, 64, 128], [20, 10, 64, 128], [416, 112, 64, 128]],  # only the last is inverted
        [[440, 200, 64, 128]],
    ],
)
def test_crop_detections_rejects_xywh_boxes(boxes):
    with pytest.raises(HAAError, match="looks like x, y, width, height"):
        crop_detections(boxes, FRAME)


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ([[0, 0, 9, 9, 0.9]], "looks like x1, y1, x2, y2, score"),
        ([[*VALID_BOXES[0], 0.2], [*VALID_BOXES[1], 0.8]], "looks like x1, y1, x2, y2, score"),
        ([[200, 100, 64, 128, 30]], "radians"),
        ([[0, 0, 9, 9, 0.9, 0]], r"got shape \(1, 6\)"),
        ([VALID_BOXES], r"got shape \(1, 2, 4\)"),
        ([([0, 0, 9, 9], 0.9, "person")], "must be numbers"),
    ],
)
def test_crop_detections_rejects_other_box_formats(boxes, cause):
    with pytest.raises(HAAError, match=cause):
        crop_detections(boxes, FRAME)


@pytest.mark.parametrize("frame", [None, FRAME / 255, FRAME.transpose(2, 0, 1), FRAME[:0]])
def test_crop_detections_rejects_invalid_frame(frame):
    with pytest.raises(HAAError, match="frame must be"):
        crop_detections(VALID_BOXES, frame)


@pytest.mark.parametrize("extent_and_angle", [(64, 128, 0), (64, 128, math.pi), (128, 64, -math.pi / 2)])
@pytest.mark.parametrize("center", [(200, 100), (10, 30)], ids=["inside", "clipped"])
def test_crop_detections_gives_same_crop_for_upright_oriented_box(center, extent_and_angle):
    center_x, center_y = center
    (expected,) = crop_detections([center_x - 32, center_y - 64, center_x + 32, center_y + 64], FRAME)
    (crop,) = crop_detections([*center, *extent_and_angle], FRAME)
    np.testing.assert_allclose(crop, expected, atol=1)


@given(st.floats(-1.5, 1.5))
def test_crop_detections_undoes_rotation(angle):
    frame = cv2.GaussianBlur(FRAME, (0, 0), 1.5)
    rotation = cv2.getRotationMatrix2D((199.5, 119.5), -math.degrees(angle), 1)
    (crop,) = crop_detections([200, 120, 64, 128, angle], cv2.warpAffine(frame, rotation, (480, 240)))
    assert np.abs(crop.astype(int) - frame[56:184, 168:232, ::-1]).mean() < 2


@given(st.lists(COORDINATES, min_size=4, max_size=4), st.one_of(st.floats(-7, 7), st.just(np.nan)))
def test_crop_detections_returns_crop_or_none_for_any_oriented_box(box, angle):
    crop = crop_detections([[*box, angle], [200, 120, 64, 128, 0]], FRAME)[0]
    assert crop is None or min(crop.shape[:2]) >= 4


@pytest.mark.parametrize("box", [[200, 120, 0, 128, 0.3], [600, 120, 64, 128, 0.3], [-40, -40, 20, 170, 0.78]])
def test_crop_detections_tolerates_degenerate_oriented_box(box):
    assert crop_detections([box], FRAME) == [None]


@pytest.mark.parametrize("angle", [0.1, 0.5, 0.9])
def test_crop_detections_does_not_take_angle_of_box_in_top_left_for_score(angle):
    assert crop_detections([[40, 60, 64, 128, angle]], FRAME)[0] is not None
