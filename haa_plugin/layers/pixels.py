"""Resizing of image tensors, and conversion between uint8 pixels and normalized batches."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from haa_plugin.utils.constants import IMAGENET_MEAN, IMAGENET_STD, Size

MEAN_COLOR = tuple(round(255 * value) for value in IMAGENET_MEAN)
"""The RGB color that normalizes to zero."""


def is_imagenet(mean: Sequence[float], std: Sequence[float]) -> bool:
    """Return whether ``mean`` and ``std`` are close enough to ImageNet's for a network that was trained with those."""
    return np.allclose([mean, std], [IMAGENET_MEAN, IMAGENET_STD], atol=0.03)


def stack_images(images: Sequence[np.ndarray]) -> Tensor:
    """Stack N arrays of shape (H, W, 3) into a channels-last (N, 3, H, W) tensor."""
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)


def resize_batch(pixels: Tensor, size: Size) -> Tensor:
    """Resize a batch with antialiased bilinear interpolation, as torchreid does through Pillow.

    Args:
        pixels: (N, 3, H, W) uint8 or floating-point images.
        size: The output (height, width).

    Returns:
        (N, 3, height, width) images of the same dtype.
    """
    if tuple(pixels.shape[2:]) == tuple(size):
        return pixels
    if pixels.is_floating_point() or pixels.device.type == "cpu":
        return F.interpolate(pixels, size, mode="bilinear", antialias=True)
    return resize_batch(pixels.float(), size).round().byte()  # only the CPU has a uint8 kernel


def get_reduced_size(size: Sequence[int]) -> Size:
    """Return two thirds of each side of ``size``: the input size of the low-resolution epochs."""
    return 2 * size[0] // 3, 2 * size[1] // 3


def shrink_batch(images: Tensor, size: Size) -> Tensor:
    """Downscale a batch with operations that export to ONNX, and enough antialiasing for a small network.

    Args:
        images: (N, C, H, W) floating-point images.
        size: The output (height, width).

    Returns:
        (N, C, height, width) images.
    """
    return F.avg_pool2d(F.interpolate(images, (2 * size[0], 2 * size[1]), mode="bilinear"), 2)


def normalize_pixels(
    pixels: Tensor, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD
) -> Tensor:
    """Compute ``(pixels / 255 - mean) / std``.

    Args:
        pixels: (N, 3, H, W) values in [0, 255].
        mean: The mean of each channel.
        std: The standard deviation of each channel.

    Returns:
        A new (N, 3, H, W) float32 tensor.
    """
    offset, scale = _stack_statistics(mean, std, pixels.device) * 255
    return pixels.to(torch.float32, copy=True).sub_(offset).div_(scale)


def denormalize_pixels(
    images: Tensor, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD
) -> Tensor:
    """Compute ``images * std + mean``.

    Args:
        images: An (N, 3, H, W) normalized batch.
        mean: The mean of each channel.
        std: The standard deviation of each channel.

    Returns:
        (N, 3, H, W) values clamped to [0, 1].
    """
    offset, scale = _stack_statistics(mean, std, images.device)
    return (images * scale + offset).clamp(0, 1)


def _stack_statistics(mean: Sequence[float], std: Sequence[float], device: torch.device) -> Tensor:
    """Return a (2, 3, 1, 1) tensor, copied to ``device`` without synchronizing."""
    return torch.tensor([mean, std]).to(device, non_blocking=True)[:, :, None, None]


def to_arrays(images: Tensor) -> np.ndarray:
    """Convert an (N, 3, H, W) batch with ImageNet's normalization to an (N, H, W, 3) uint8 array."""
    pixels = (denormalize_pixels(images.float()) * 255).round().byte()
    return pixels.permute(0, 2, 3, 1).contiguous().cpu().numpy()
