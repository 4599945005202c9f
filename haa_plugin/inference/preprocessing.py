"""Resizing and normalization inside an exported graph."""

import torch
from torch import Tensor, nn

from haa_plugin.models.config import ModelConfig


class PixelPreprocessor(nn.Module):
    """Converts uint8 RGB images of shape (N, H, W, 3) and any size to a model's normalized input.

    The antialiased bilinear resize is written as two matrix products. ONNX's ``Resize`` has an ``antialias``
    attribute, but TensorRT rejects it and OpenVINO computes it differently.

    Args:
        config: Provides the input size and the normalization.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.height, self.width = config.input_size
        mean, std = 255 * torch.tensor(config.normalization)[:, :, None, None]
        self.register_buffer("mean", mean.clone())
        self.register_buffer("std", std.clone())

    def forward(self, images: Tensor) -> Tensor:
        pixels = images.float().permute(0, 3, 1, 2)  # TensorRT accepts uint8 only as the input of a cast
        # Like Pillow, resize the width first and round half up after each pass.
        pixels = (pixels @ _compute_resize_weights(pixels.shape[3], self.width).T + 0.5).floor()
        pixels = (_compute_resize_weights(pixels.shape[2], self.height) @ pixels + 0.5).floor()
        return (pixels - self.mean) / self.std


def _compute_resize_weights(source_size: int, target_size: int) -> Tensor:
    """Return the (target_size, source_size) weights of a triangle filter that widens with the reduction factor."""
    source_centers = torch.arange(source_size).float()[None] + 0.5
    scale = (source_centers.amax(1, keepdim=True) + 0.5) / target_size  # a tensor, so that the size stays dynamic
    target_centers = (torch.arange(target_size).float()[:, None] + 0.5) * scale
    weights = (1 - (source_centers - target_centers).abs() / scale.clamp(min=1)).relu()
    return weights / weights.sum(1, keepdim=True)
