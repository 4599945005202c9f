"""The bundled joint detector. Any callable from normalized images to :class:`Joints` can replace it."""

from typing import NamedTuple

import torch
from torch import Tensor

from haa_plugin.layers import boxes, pixels
from haa_plugin.layers.coordinate_regressor import CoordinateRegressor
from haa_plugin.layers.frozen import FrozenModule
from haa_plugin.partial.reference import MeanSkeleton
from haa_plugin.partial.skeleton import JOINT_NAMES, Joints

MAX_RESOLUTION = (64, 32)
"""Inputs are downscaled to this size first, so that the blur of an upscaled crop cannot leak its scale."""


class Detection(NamedTuple):
    points: Tensor
    """(N, 14, 2) joints in crop coordinates."""
    uncertainty: Tensor
    """(N, 14) expected error of each joint (a Laplace scale), in canvas coordinates."""
    box: Tensor
    """(N, 4) directly regressed box of the crop, in canvas coordinates."""

    @property
    def joints(self) -> Joints:
        return Joints(self.points, torch.exp(-5 * self.uncertainty))


class JointDetector(FrozenModule):
    """Predict, from normalized (N, 3, H, W) crops, all 14 joints and the crop's box on the full-body canvas.

    Unlike the paper's detector, it also regresses the joints that lie outside the crop.
    """

    def __init__(self) -> None:
        super().__init__()
        self.net = CoordinateRegressor(
            input_size=(96, 48),
            block_counts=(1, 2, 1),
            reduced_channels=64,
            hidden_dim=640,
            output_dim=4 + 3 * len(JOINT_NAMES),
        )
        self.reference = MeanSkeleton()

    def forward(self, images: Tensor) -> Detection:
        outputs = self.net(pixels.shrink_batch(images, MAX_RESOLUTION))
        shift, log_scale, points, log_uncertainty = outputs.split([2, 2, 2 * len(JOINT_NAMES), len(JOINT_NAMES)], 1)
        box = boxes.from_center(0.5 + shift / 4, 0.7 * (log_scale / 2).clamp(-2, 1).exp())
        return Detection(0.5 + points.unflatten(1, (-1, 2)), 0.1 * log_uncertainty.clamp(-3, 3).exp(), box)
