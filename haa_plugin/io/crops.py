"""Cropping of boxes, given as (x1, y1, x2, y2) in pixels, from images."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from haa_plugin.errors import HAAError
from haa_plugin.io.files import PathLike
from haa_plugin.io.image import read_image
from haa_plugin.utils.constants import Size

Box = Sequence[float]
"""(x1, y1, x2, y2) in pixels."""

MIN_SIDE = 4
MIN_VISIBLE_FRACTION = 0.1
"""A box is degenerate unless ``MIN_SIDE`` pixels per side and this fraction of its area are inside the image."""
MAX_NORMALIZED_COORDINATE = 2
"""Normalized coordinates exceed 1 where a box extends past the image."""


def clip_box(box: Box, image_size: Size) -> tuple[int, int, int, int] | None:
    """Round a box to integer pixels and clip it to the image.

    Args:
        box: (x1, y1, x2, y2) in pixels.
        image_size: The image's (height, width).

    Returns:
        The clipped box, or ``None`` if it is degenerate or has a non-finite coordinate.
    """
    if not all(math.isfinite(coordinate) for coordinate in box):
        return None
    height, width = image_size
    x1, y1, x2, y2 = (
        min(max(round(coordinate), 0), limit)
        for coordinate, limit in zip(box, (width, height, width, height), strict=True)
    )
    area = (box[2] - box[0]) * (box[3] - box[1])
    if min(x2 - x1, y2 - y1) < MIN_SIDE or (x2 - x1) * (y2 - y1) < MIN_VISIBLE_FRACTION * area:
        return None
    return x1, y1, x2, y2


def crop_image(image: np.ndarray, box: Box | None, name: object = "the image") -> np.ndarray:
    """Crop one box from an image.

    Args:
        image: An (H, W, 3) array.
        box: (x1, y1, x2, y2) in pixels, which is clipped to the image, or ``None`` for the entire image.
        name: Identifies the image in error messages.

    Returns:
        An (h, w, 3) copy of the box's pixels, or ``image`` itself if ``box`` is ``None``.

    Raises:
        HAAError: If the box is normalized, inverted or degenerate.
    """
    if box is None:
        return image
    height, width = image.shape[:2]
    if clipped_box := clip_box(box, (height, width)):
        x1, y1, x2, y2 = clipped_box
        return image[y1:y2, x1:x2].copy()
    if all(abs(coordinate) <= MAX_NORMALIZED_COORDINATE for coordinate in box):
        requirement = "must be in pixels, not normalized"
    elif box[2] < box[0] or box[3] < box[1]:
        requirement = "must be x1, y1, x2, y2 with x1 < x2 and y1 < y2, not x, y, width, height"
    else:
        requirement = (
            f"must have at least {MIN_SIDE} pixels per side and {MIN_VISIBLE_FRACTION:.0%} of its area "
            f"inside the {width}x{height} image"
        )
    raise HAAError(f"{name}: box {requirement}; got {format_box(box)}")


def read_crops(path: PathLike, boxes: Iterable[Box | None]) -> list[np.ndarray]:
    """Decode an image file once and crop boxes from it.

    Args:
        path: The image file.
        boxes: Each is (x1, y1, x2, y2) in pixels of the upright image, or ``None`` for the entire image.

    Returns:
        One (h, w, 3) uint8 RGB array per box.

    Raises:
        HAAError: If the file cannot be decoded, or a box is normalized, inverted or degenerate.
    """
    image = read_image(path)
    return [crop_image(image, box, path) for box in boxes]


def format_box(box: Iterable[float]) -> str:
    """Format the coordinates of ``box`` for an error message."""
    return "[" + ", ".join(f"{coordinate:g}" for coordinate in box) + "]"
