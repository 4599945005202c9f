"""Validation and cropping of a detector's boxes in a video frame."""

import math

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from haa_plugin.errors import HAAError, summarize_error
from haa_plugin.inference.reader import is_tensor
from haa_plugin.io.crops import MAX_NORMALIZED_COORDINATE, MIN_SIDE, MIN_VISIBLE_FRACTION, clip_box, format_box
from haa_plugin.utils.constants import Size

MAX_ANGLE = 4 * math.pi
"""A larger angle is in degrees."""
MIN_TOP_SCORE = 0.4
"""A fifth column that stays below this is a small angle, not a detector's confidence."""
MIN_ASPECT_RATIO = 1.75
MAX_HEIGHT_FRACTION = 0.75
"""The shape of a pedestrian's oriented box, and its length relative to the frame's height."""

_BOX_FORMATS = "(N, 4) as x1, y1, x2, y2 or (N, 5) as center x, center y, width, height, angle"


def crop_detections(boxes: ArrayLike | None, frame: np.ndarray) -> list[np.ndarray | None]:
    """Crop a detector's boxes from a frame.

    Args:
        boxes: (N, 4) boxes as x1, y1, x2, y2, or (N, 5) oriented boxes as center x, center y, width, height and
            clockwise angle. Lengths are in pixels and angles in radians.
        frame: An (H, W, 3) BGR or (H, W) grayscale uint8 array.

    Returns:
        Per box, an (h, w, 3) uint8 RGB array, or ``None`` if the box is degenerate (see ``clip_box``).

    Raises:
        HAAError: If the frame is invalid, or the boxes are normalized or in another format.
    """
    box_array = _convert_boxes(boxes)
    if not box_array.size:
        return []
    _validate_frame(frame)
    frame_size = (frame.shape[0], frame.shape[1])
    finite_boxes = box_array[np.isfinite(box_array).all(1)]
    _reject_normalized_boxes(finite_boxes)
    if box_array.shape[1] == 4:
        _reject_xywh_boxes(finite_boxes, frame_size)
        return [_crop_aligned_box(box, frame) for box in box_array.tolist()]
    _reject_scored_boxes(finite_boxes, frame_size)
    _reject_degrees(finite_boxes)
    return [_crop_oriented_box(box, frame) for box in box_array.tolist()]


def _convert_boxes(boxes: ArrayLike | None) -> np.ndarray:
    if is_tensor(boxes):
        boxes = boxes.tolist()
    try:
        box_array = np.asarray([] if boxes is None else boxes, float)
    except (TypeError, ValueError) as error:
        raise HAAError(f"boxes must be numbers, {_BOX_FORMATS} ({summarize_error(error)})") from error
    if box_array.size and (box_array.ndim not in (1, 2) or box_array.shape[-1] not in (4, 5)):
        raise HAAError(f"boxes must be {_BOX_FORMATS}, got shape {box_array.shape}")
    return np.atleast_2d(box_array)


def _validate_frame(frame: object) -> None:
    requirement = "frame must be an (H, W, 3) BGR or (H, W) grayscale uint8 array"
    if not isinstance(frame, np.ndarray):
        raise HAAError(f"{requirement}, got {type(frame).__name__}")
    if frame.dtype != np.uint8 or frame.ndim < 2 or frame.shape[2:] not in ((), (3,)) or not frame.size:
        raise HAAError(f"{requirement}, got {frame.shape} {frame.dtype}")


def _reject_normalized_boxes(boxes: np.ndarray) -> None:
    nonempty_boxes = boxes[(boxes[:, 2:4] > 0).all(1)]  # detectors pad their output with zeros
    if len(nonempty_boxes) and np.abs(nonempty_boxes[:, :4]).max() <= MAX_NORMALIZED_COORDINATE:
        raise HAAError(
            f"boxes must be in pixels, got normalized coordinates {format_box(nonempty_boxes[0])}; "
            "multiply them by the frame's width and height"
        )


def _reject_xywh_boxes(boxes: np.ndarray, frame_size: Size) -> None:
    """Reject boxes whose last two columns are a width and a height.

    Such a box has inverted corners unless it is near the top left of the frame. A detector's x1, y1, x2, y2 box is
    inverted only by jitter or by clipping outside the frame, and neither reads as a visible x, y, width, height box.
    """
    origins = boxes[:, :2]
    extents = boxes[:, 2:]
    inverted_boxes = boxes[(extents < origins - MIN_SIDE).any(1)].tolist()
    xywh_boxes = [[x, y, w, h] for x, y, w, h in inverted_boxes if clip_box((x, y, x + w, y + h), frame_size)]
    if not xywh_boxes:
        return
    is_majority = 2 * len(xywh_boxes) > len(boxes)
    has_portrait_box = any(height > width for _, _, width, height in xywh_boxes)
    are_centers_in_frame = (origins + extents / 2 < frame_size[::-1]).all()
    if is_majority or (has_portrait_box and are_centers_in_frame and (extents >= MIN_SIDE).all()):
        raise HAAError(
            f"boxes must be x1, y1, x2, y2 with x1 < x2 and y1 < y2, got {format_box(xywh_boxes[0])}, "
            "which looks like x, y, width, height"
        )


def _reject_scored_boxes(boxes: np.ndarray, frame_size: Size) -> None:
    """Reject x1, y1, x2, y2, score rows.

    A tilted oriented box near the top left of the frame also reads as such a row, so they are rejected only if one of
    them, read as an oriented box, is too square or too large for a pedestrian.
    """
    scores = boxes[:, 4]
    if not len(boxes) or not 0 < scores.min() <= scores.max() <= 1 or scores.max() < MIN_TOP_SCORE:
        return
    if not (boxes[:, 2:4] > boxes[:, :2]).all():
        return
    short_sides, long_sides = np.sort(boxes[:, 2:4]).T
    if (long_sides < MIN_ASPECT_RATIO * short_sides).any() or long_sides.max() > MAX_HEIGHT_FRACTION * frame_size[0]:
        raise HAAError(
            f"boxes must be {_BOX_FORMATS}, got {format_box(boxes[0])}, which looks like x1, y1, x2, y2, score; "
            "pass boxes[:, :4]"
        )


def _reject_degrees(boxes: np.ndarray) -> None:
    for box in boxes:
        if abs(box[4]) > MAX_ANGLE:
            raise HAAError(f"the angle of an oriented box must be in radians, got {format_box(box)}")


def _crop_aligned_box(box: list[float], frame: np.ndarray) -> np.ndarray | None:
    if (clipped_box := clip_box(box, (frame.shape[0], frame.shape[1]))) is None:
        return None
    x1, y1, x2, y2 = clipped_box
    region = frame[y1:y2, x1:x2]
    if region.ndim == 2:
        return np.dstack([region] * 3)
    return np.dstack([region[..., 2], region[..., 1], region[..., 0]])  # faster than copying region[..., ::-1]


def _compute_enclosing_box(oriented_box: list[float]) -> list[float]:
    center_x, center_y, width, height, angle = oriented_box
    cosine = abs(math.cos(angle))
    sine = abs(math.sin(angle))
    half_width = (width * cosine + height * sine) / 2
    half_height = (width * sine + height * cosine) / 2
    return [center_x - half_width, center_y - half_height, center_x + half_width, center_y + half_height]


def _crop_oriented_box(box: list[float], frame: np.ndarray) -> np.ndarray | None:
    """Rotate the box upright by the smallest angle that makes its long side vertical, as BoxMOT does."""
    if not all(math.isfinite(value) for value in box):
        return None
    center_x, center_y, width, height, angle = box
    if width > height:
        width, height = height, width
        angle += math.pi / 2
    period = math.pi / 2 if math.isclose(width, height, rel_tol=1e-3) else math.pi
    angle = (angle + period / 2) % period - period / 2
    if width < MIN_SIDE or width * height * MIN_VISIBLE_FRACTION > frame.shape[0] * frame.shape[1]:
        return None

    x1, y1, x2, y2 = _compute_enclosing_box(box)
    left = max(math.floor(x1) - 1, 0)
    top = max(math.floor(y1) - 1, 0)
    region_box = [left, top, min(math.ceil(x2) + 1, frame.shape[1]), min(math.ceil(y2) + 1, frame.shape[0])]
    if (region := _crop_aligned_box(region_box, frame)) is None:
        return None

    cosine = math.cos(angle)
    sine = math.sin(angle)
    origin_x = center_x - left - (cosine * width - sine * height) / 2
    origin_y = center_y - top - (sine * width + cosine * height) / 2
    crop = (
        Image.fromarray(region)
        .convert("RGBA")  # alpha stays 0 outside the frame
        .transform(
            (round(width), round(height)),
            Image.Transform.AFFINE,
            (cosine, -sine, origin_x, sine, cosine, origin_y),
            Image.Resampling.BILINEAR,
        )
    )
    if np.mean(np.asarray(crop.getchannel("A")) > 0) < MIN_VISIBLE_FRACTION:
        return None
    crop = crop.crop(crop.getbbox())
    return np.array(crop.convert("RGB")) if min(crop.size) >= MIN_SIDE else None
