"""Random crops of full-body images: the training data of the localizer, the joint detector and the hallucinator.

Boxes are (x1, y1, x2, y2) in normalized image coordinates, and images are (H, W, 3) RGB uint8 arrays.
"""

import cv2
import numpy as np
import torch
from torch import Tensor

from haa_plugin.layers import pixels
from haa_plugin.utils.constants import Size

CANVAS_SIZE = (128, 64)
"""The height and width of a typical full-body image."""
FULL_BOX = (0.0, 0.0, 1.0, 1.0)
_BORDER_MODES = (cv2.BORDER_REPLICATE, cv2.BORDER_REPLICATE, cv2.BORDER_REFLECT, cv2.BORDER_CONSTANT)
"""Sampled uniformly, so replication has probability 0.5."""


def sample_boxes(sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample (N, 4) boxes with the (N, 2) widths and heights ``sizes``, uniformly positioned inside the image."""
    top_left = rng.random(sizes.shape) * (1 - sizes)
    return np.concatenate([top_left, top_left + sizes], 1)


def sample_partial_boxes(count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample (count, 4) training boxes from a mixture of five crop types.

    The types are: the full image; 25 % or 50 % of its area; a random scale; an upper or lower body; any shape.
    """
    crop_types = rng.choice(5, count, p=[0.14, 0.36, 0.16, 0.18, 0.16])
    is_half_body = crop_types == 3
    is_any_shape = crop_types == 4
    scales = np.stack([np.ones(count), np.sqrt(rng.choice([0.25, 0.5], count)), rng.uniform(0.42, 0.95, count)])
    sizes = scales[np.minimum(crop_types, 2), np.arange(count)][:, None].repeat(2, 1)
    sizes[is_half_body] = rng.uniform((1, 0.3), (1, 0.75), (is_half_body.sum(), 2))
    sizes[is_any_shape] = rng.uniform((0.45, 0.3), 1, (is_any_shape.sum(), 2))
    boxes = sample_boxes(sizes, rng)
    tops = rng.choice([0.0, 0.0, 1.0], count) * (1 - sizes[:, 1])
    boxes[is_half_body, 1::2] = np.stack([tops, tops + sizes[:, 1]], 1)[is_half_body]
    return boxes


def sample_evaluation_boxes(count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Sample the (count, 4) boxes that alignment is evaluated on, by the name of their crop type."""
    random_boxes = {f"area{area}": sample_boxes(np.full((count, 2), (area / 100) ** 0.5), rng) for area in (50, 25)}
    fixed_boxes = {"upper": (0, 0, 1, 0.5), "legs": (0, 0.5, 1, 1), "whole": FULL_BOX}
    return random_boxes | {name: np.tile(np.array(box, float), (count, 1)) for name, box in fixed_boxes.items()}


def sample_loose_boxes(count: int, rng: np.random.Generator, max_margin: float = 0.25) -> np.ndarray:
    """Sample (count, 4) imprecise detections: each edge up to ``max_margin`` outside the image, or slightly inside."""
    margins = rng.uniform(-max_margin * np.array([0.5, 0.2, 0.5, 0.8]), max_margin, (count, 4))
    return FULL_BOX + margins * (-1, -1, 1, 1)


def crop_with_padding(
    image: np.ndarray, box: np.ndarray, border_mode: int = cv2.BORDER_REPLICATE, fill_value: int = 0
) -> np.ndarray:
    """Crop the (4,) ``box`` without resampling, and pad by OpenCV's ``border_mode`` where it leaves the image."""
    height, width = image.shape[:2]
    x1, y1, x2, y2 = (round(value) for value in (box * (width, height, width, height)).tolist())
    inside = image[max(y1, 0) : max(y2, y1 + 1), max(x1, 0) : max(x2, x1 + 1)]
    padding = max(-y1, 0), max(y2 - height, 0), max(-x1, 0), max(x2 - width, 0)
    return cv2.copyMakeBorder(inside, *padding, border_mode, value=(fill_value,) * 3)


def round_boxes(boxes: np.ndarray, images: list[np.ndarray]) -> np.ndarray:
    """Round (N, 4) ``boxes`` to the pixel grids of their ``images``, as :func:`crop_with_padding` does."""
    sizes = np.array([image.shape[1::-1] * 2 for image in images])
    return np.round(boxes * sizes) / sizes


def resize_crop(image: np.ndarray, size: Size) -> np.ndarray:
    """Resize ``image`` to ``size``: by area averaging to downscale by more than 1.5, otherwise bilinearly."""
    interpolation = cv2.INTER_AREA if image.shape[0] > 1.5 * size[0] else cv2.INTER_LINEAR
    return cv2.resize(image, size[::-1], interpolation=interpolation)


def render_crops(images: list[np.ndarray], boxes: np.ndarray, size: Size) -> Tensor:
    """Crop one of the (N, 4) ``boxes`` from each image, as an (N, 3, *size) uint8 batch."""
    return pixels.stack_images(
        [resize_crop(crop_with_padding(image, box), size) for image, box in zip(images, boxes, strict=True)]
    )


def render_augmented_crops(images: list[np.ndarray], boxes: np.ndarray, size: Size, rng: np.random.Generator) -> Tensor:
    """Crop with random resolution, JPEG quality, erasing, channel order, gain and tint, and sometimes low light.

    Args:
        images: N images.
        boxes: (N, 4) boxes.
        size: The output's height and width.
        rng: The source of all random parameters.

    Returns:
        An (N, 3, *size) float32 batch in [0, 255].
    """
    crops = [_render_augmented_crop(image, box, size, rng) for image, box in zip(images, boxes, strict=True)]
    count = len(crops)
    is_dark = rng.random(count) < 0.15
    gains = np.where(is_dark, rng.uniform(0.12, 0.5, count), rng.uniform(0.7, 1.25, count))
    channel_gains = gains[:, None] * rng.normal(1, 0.05, (count, 3))
    batch = pixels.stack_images(crops) * torch.from_numpy(channel_gains).float()[..., None, None]
    dark_count = is_dark.sum()
    noise = rng.standard_normal((dark_count, 3, *size), np.float32) * rng.uniform(0, 6, (dark_count, 1, 1, 1))
    batch[torch.from_numpy(is_dark)] += torch.from_numpy(noise).float()
    return batch.clamp_(0, 255)


def _render_augmented_crop(image: np.ndarray, box: np.ndarray, size: Size, rng: np.random.Generator) -> np.ndarray:
    image = crop_with_padding(image, box, _BORDER_MODES[rng.integers(4)], int(rng.choice([0, 116, 116, 200])))
    if rng.random() < 0.5:
        height = int(size[0] * rng.uniform(0.35, 1))
        jpeg_options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 96))]
        encoded = cv2.imencode(".jpg", resize_crop(image, (height, height // 2)), jpeg_options)[1]
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    image = resize_crop(image, size)
    if rng.random() < 0.15:
        erased_box = sample_boxes(rng.uniform(0.15, 0.6, (1, 2)), rng)[0]
        x1, y1, x2, y2 = (erased_box * (size[::-1] * 2)).astype(int)
        image[y1:y2, x1:x2] = np.add(pixels.MEAN_COLOR, rng.integers(0, 30))
    return image[..., rng.permutation(3)] if rng.random() < 0.2 else image
