"""Automatic exposure, which raises dark images to the brightness that the networks were trained at."""

import torch
from torch import Tensor
from torch.nn import functional as F

from haa_plugin.layers.frozen import FrozenModule
from haa_plugin.utils.constants import IMAGENET_MEAN, IMAGENET_STD

TARGET_BRIGHTNESS = 0.6
"""The value in [0, 1] that a dark image's brightest patch is raised to."""
MAX_GAIN = 12


class AutoExposure(FrozenModule):
    """Multiply each normalized (N, 3, H, W) image by one gain of at least 1, which preserves hue and contrast.

    The gain depends on the brightest of 16 x 8 patches, not on the mean, so well-lit black clothing stays black.
    """

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN)[:, None, None], persistent=False)
        self.register_buffer("std", torch.tensor(IMAGENET_STD)[:, None, None], persistent=False)

    def measure_brightness(self, images: Tensor) -> Tensor:
        """Measure the brightest patch of each normalized image, as (N, 1, 1, 1) values in [0, 1]."""
        patches = F.avg_pool2d(F.interpolate(images, (64, 32), mode="bilinear"), 4) * self.std + self.mean
        return patches.amax((1, 2, 3), keepdim=True)

    def forward(self, images: Tensor) -> Tensor:
        gain = TARGET_BRIGHTNESS / self.measure_brightness(images).clamp(
            TARGET_BRIGHTNESS / MAX_GAIN, TARGET_BRIGHTNESS
        )
        return torch.addcmul((gain - 1) * self.mean / self.std, images, gain)
