"""Drawing boxes, joints and attention on images. All images are (H, W, 3) uint8 RGB arrays."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from haa_plugin.io.files import write_bytes
from haa_plugin.io.image import encode_image
from haa_plugin.partial.skeleton import BONES
from haa_plugin.transforms.crops import CANVAS_SIZE, resize_crop

_BLACK = (0, 0, 0)
_GREEN = (0, 255, 0)
_RED = (255, 0, 0)
_WHITE = (255, 255, 255)
_YELLOW = (255, 221, 0)
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def _to_pixels(fractions: np.ndarray, image: np.ndarray) -> list[list[int]]:
    return (fractions.reshape(-1, 2) * image.shape[1::-1]).round().astype(int).tolist()


def _add_border(image: np.ndarray, width: int, color: tuple[int, int, int]) -> np.ndarray:
    return cv2.copyMakeBorder(image, width, width, width, width, cv2.BORDER_CONSTANT, value=color)


def draw_box(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Draw a rectangle.

    Args:
        image: The background.
        box: (4,) x1, y1, x2, y2 in fractions of the image.

    Returns:
        A new image.
    """
    top_left, bottom_right = _to_pixels(box.clip(0, 0.99), image)
    return cv2.rectangle(image.copy(), top_left, bottom_right, _YELLOW, 1)


def draw_joints(image: np.ndarray, points: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Draw a skeleton.

    Args:
        image: The background.
        points: (14, 2) x, y in fractions of the image.
        confidence: (14,). Joints with a confidence of 0 are not drawn.

    Returns:
        A new image.
    """
    canvas = image.copy()
    positions = _to_pixels(points, image)
    for start, end in BONES:
        if confidence[start] > 0 and confidence[end] > 0:
            cv2.line(canvas, positions[start], positions[end], _YELLOW, 1, cv2.LINE_AA)
    for joint in np.flatnonzero(confidence > 0):
        cv2.circle(canvas, positions[joint], 2, _WHITE, -1, cv2.LINE_AA)
    return canvas


def draw_heatmap(image: np.ndarray, heatmap: np.ndarray) -> np.ndarray:
    """Blend a color-mapped heatmap with an image.

    Args:
        image: The background.
        heatmap: (h, w) values in [0, 1], at any resolution.

    Returns:
        A new image.
    """
    levels = (cv2.resize(heatmap, image.shape[1::-1]) * 255).clip(0, 255).astype(np.uint8)
    colors = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
    return cv2.addWeighted(image, 0.5, colors, 0.5, 0)


def mark_as_generated(image: np.ndarray) -> np.ndarray:
    """Label an inpainted image as generated, so that it cannot be mistaken for a photograph.

    Args:
        image: The hallucinator's output.

    Returns:
        A new image with a "GENERATED" bar along its bottom edge.
    """
    canvas = image.copy()
    height, width = image.shape[:2]
    bar_height = max(9, width // 7)
    canvas[height - bar_height :] = 0
    scale = 0.92 * width / cv2.getTextSize("GENERATED", _FONT, 1, 1)[0][0]
    origin = (width // 25, height - max(1, bar_height // 6))
    return cv2.putText(canvas, "GENERATED", origin, _FONT, scale, _YELLOW, 1, cv2.LINE_AA)


def write_image_grid(path: Path, rows: Mapping[str, Sequence[np.ndarray] | np.ndarray]) -> None:
    """Write a grid of images as a PNG file.

    Args:
        path: The output file.
        rows: Each row's images by its label. All rows have the same length.
    """
    strips = []
    for label, images in rows.items():
        title = np.full((CANVAS_SIZE[0] + 4, 96, 3), 255, np.uint8)
        cv2.putText(title, label, (4, CANVAS_SIZE[0] // 2), _FONT, 0.5, _BLACK, 1, cv2.LINE_AA)
        strips.append(
            np.hstack([title, *(_add_border(resize_crop(image, CANVAS_SIZE), 2, _WHITE) for image in images)])
        )
    write_bytes(path, encode_image(np.vstack(strips)))


def draw_ranking(query: np.ndarray, matches: Sequence[tuple[np.ndarray, bool]]) -> np.ndarray:
    """Draw a query beside its matches, as torchreid's ``visrank`` does.

    Args:
        query: The query image.
        matches: Each match's image, and whether it is correct (green border) or not (red border).

    Returns:
        One row of images.
    """

    def draw_cell(image: np.ndarray, color: tuple[int, int, int], gap: int) -> np.ndarray:
        cell = _add_border(resize_crop(image, (256, 128)), 5, color)
        return cv2.copyMakeBorder(cell, 0, 0, 0, gap, cv2.BORDER_CONSTANT, value=_WHITE)

    cells = [draw_cell(image, _GREEN if is_correct else _RED, 10) for image, is_correct in matches]
    return np.hstack([draw_cell(query, _BLACK, 90), *cells])
