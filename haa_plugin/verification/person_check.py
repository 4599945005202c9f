"""A test of whether an image can be a person crop, which needs no model."""

import cv2
import numpy as np

MAX_ASPECT_RATIO = 2.0
"""The largest width-to-height ratio of a crop. That of a head and shoulders is about 1.3."""
MIN_FRAME_ASPECT_RATIO = 1.2
MIN_FRAME_WIDTH = 320
"""A landscape image of at least this width, in pixels, is a whole frame."""
FINE_SIZE = (16, 32)
COARSE_SIZE = (4, 8)
MIN_CONTRAST = 1.5
"""The lowest standard deviation at `FINE_SIZE`, in 8-bit levels. That of low-light person crops is about 5."""
DETAIL_RANGE = (0.2, 0.95)
"""The fraction of that deviation which `COARSE_SIZE` loses: 0.3 to 0.9 for people, less for shading, more for noise."""


def is_plausible_crop(image: np.ndarray) -> bool:
    """Check an image's shape and pixel statistics.

    Args:
        image: (H, W, 3) uint8 array at its original size.

    Returns:
        False for a whole landscape frame, a flat color, smooth shading or noise.
    """
    height, width = image.shape[:2]
    is_frame = width >= MIN_FRAME_WIDTH and width >= MIN_FRAME_ASPECT_RATIO * height
    if is_frame or width > MAX_ASPECT_RATIO * height:
        return False
    fine = cv2.resize(image, FINE_SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
    contrast = np.sqrt(fine.var((0, 1)).mean())
    if contrast < MIN_CONTRAST:
        return False
    coarse = cv2.resize(fine, COARSE_SIZE, interpolation=cv2.INTER_AREA)
    detail = (fine - cv2.resize(coarse, FINE_SIZE, interpolation=cv2.INTER_CUBIC)).std() / contrast
    return bool(DETAIL_RANGE[0] <= detail <= DETAIL_RANGE[1])
