"""Box geometry. A box is (x1, y1, x2, y2) in normalized image coordinates, and may extend outside [0, 1]."""

import torch
from torch import Tensor
from torch.nn import functional as F

from haa_plugin.utils.constants import Size


def from_center(centers: Tensor, sizes: Tensor) -> Tensor:
    """Build (..., 4) boxes from (..., 2) ``centers`` and (..., 2) widths and heights."""
    return torch.cat([centers - sizes / 2, centers + sizes / 2], -1)


def get_sizes(boxes: Tensor) -> Tensor:
    """Return the (..., 2) widths and heights of (..., 4) ``boxes``."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_intersection(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Compute the (...,) intersection areas of corresponding (..., 4) boxes."""
    bottom_right = torch.minimum(boxes1[..., 2:], boxes2[..., 2:])
    top_left = torch.maximum(boxes1[..., :2], boxes2[..., :2])
    return (bottom_right - top_left).clamp(min=0).prod(-1)


def compute_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Compute the (...,) intersection over union of corresponding (..., 4) boxes."""
    overlap = compute_intersection(boxes1, boxes2)
    return overlap / (get_sizes(boxes1).prod(-1) + get_sizes(boxes2).prod(-1) - overlap).clamp(min=1e-12)


def to_crop_coordinates(points: Tensor, crop_boxes: Tensor) -> Tensor:
    """Convert (N, K, 2) ``points`` from image coordinates to the coordinates of the (N, 4) ``crop_boxes``."""
    return (points - crop_boxes[:, None, :2]) / get_sizes(crop_boxes)[:, None]


def invert_boxes(boxes: Tensor) -> Tensor:
    """Return the (N, 4) box of the full image in the coordinates of each of the (N, 4) ``boxes``."""
    return torch.cat([-boxes[:, :2], 1 - boxes[:, :2]], 1) / get_sizes(boxes).repeat(1, 2)


def _compute_source_coordinates(boxes: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """Compute the source x (N, 1, W) and y (N, H, 1) of each target pixel's center."""
    ys, xs = ((torch.arange(length, device=boxes.device, dtype=boxes.dtype) + 0.5) / length for length in size)
    x1, y1, x2, y2 = boxes[:, :, None, None].unbind(1)
    return x1 + (x2 - x1) * xs, y1 + (y2 - y1) * ys[:, None]


def crop_images(images: Tensor, boxes: Tensor, size: Size) -> Tensor:
    """Resample one box of each image bilinearly (HAA equation 1: a scale and a translation per axis).

    Args:
        images: (N, C, H, W) images. Their border pixels are replicated where a box extends outside.
        boxes: (N, 4) boxes.
        size: The output's height and width.

    Returns:
        (N, C, *size) float32 crops.
    """
    grid = torch.stack(torch.broadcast_tensors(*_compute_source_coordinates(boxes.float(), size)), -1)
    return F.grid_sample(images.float(), grid * 2 - 1, padding_mode="border", align_corners=False)


def _compute_axis_coverage(low: Tensor, high: Tensor, length: int) -> Tensor:
    edges = torch.arange(length, device=low.device, dtype=low.dtype)
    return (torch.minimum(high * length, edges + 1) - torch.maximum(low * length, edges)).clamp(0, 1)


def compute_coverage(boxes: Tensor, size: Size) -> Tensor:
    """Rasterize (N, 4) ``boxes`` to (N, 1, *size) masks that hold the fraction of each pixel inside the box."""
    rows = _compute_axis_coverage(boxes[:, 1, None], boxes[:, 3, None], size[0])
    columns = _compute_axis_coverage(boxes[:, 0, None], boxes[:, 2, None], size[1])
    return rows[:, None, :, None] * columns[:, None, None, :]


def insert_crops(crops: Tensor, boxes: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """Resample each crop into its box on a canvas of zeros, which is the inverse of cropping.

    Args:
        crops: (N, C, H, W) images.
        boxes: (N, 4) boxes, in canvas coordinates.
        size: The canvas's height and width.

    Returns:
        The (N, C, *size) canvases and their (N, 1, *size) coverage masks.
    """
    mask = compute_coverage(boxes, size)
    return crop_images(crops, invert_boxes(boxes), size) * mask, mask
