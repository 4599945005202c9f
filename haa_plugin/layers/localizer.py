"""The head-shoulder localization layer (HLL)."""

import torch
from torch import Tensor

from haa_plugin.layers import boxes
from haa_plugin.layers.coordinate_regressor import CoordinateRegressor
from haa_plugin.layers.frozen import FrozenModule

DEFAULT_BOX = (0.17, 0.0, 0.83, 0.3)
"""The typical head-shoulder box of a pedestrian crop."""


class Localizer(FrozenModule):
    """Predict the scale and translation of HAA equation 1, as a box.

    It is trained separately and then frozen. With no weights loaded it predicts :data:`DEFAULT_BOX`.
    """

    default_box: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.net = CoordinateRegressor(
            input_size=(128, 64), block_counts=(1, 1, 1), reduced_channels=16, hidden_dim=256, output_dim=4
        )
        self.register_buffer("default_box", torch.tensor(DEFAULT_BOX), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Predict unclipped (N, 4) boxes with gradients, for training."""
        shift, log_scale = (self.net(images) / 4).chunk(2, 1)
        center = (self.default_box[:2] + self.default_box[2:]) / 2
        return boxes.from_center(center + shift, boxes.get_sizes(self.default_box) * log_scale.clamp(-2, 2).exp())

    @torch.no_grad()
    def locate(self, images: Tensor) -> Tensor:
        """Predict non-empty (N, 4) boxes, clipped to the image, for normalized (N, 3, H, W) images of any size."""
        predicted = self(images)
        top_left = predicted[:, :2].clamp(0.0, 0.95)
        return torch.cat([top_left, torch.maximum(predicted[:, 2:], top_left + 0.05).clamp(max=1)], 1)
