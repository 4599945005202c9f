"""Cropping of boxes from image files."""

import numpy as np
import pytest
from PIL import Image

from haa_plugin import HAAError
from haa_plugin.io.crops import read_crops


@pytest.fixture
def frame():
    frame = np.random.default_rng(0).integers(256, size=(60, 80, 3), dtype=np.uint8)
    Image.fromarray(frame).save("frame.png")
    return frame


def test_read_crops_rounds_and_clips_boxes(frame):
    crops = read_crops("frame.png", [(10, 20, 30, 50), (-5, 9.6, 20.4, 99), None])
    for crop, expected in zip(crops, [frame[20:50, 10:30], frame[10:, :20], frame], strict=True):
        np.testing.assert_array_equal(crop, expected)


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ((0.1, 0.2, 0.5, 0.9), "not normalized"),
        ((50, 30, 10, 20), "not x, y, width, height"),
        ((90, 0, 120, 50), "inside the 80x60 image"),
        ((10, 10, 12, 50), "at least 4 pixels"),
        ((10, 10, np.nan, 50), "nan"),
    ],
)
def test_read_crops_rejects_invalid_box(box, cause, frame):
    with pytest.raises(HAAError, match=rf"frame\.png: box .*{cause}"):
        read_crops("frame.png", [box])
