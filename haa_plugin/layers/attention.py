"""The head-shoulder attention network (HAN)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from haa_plugin.layers.pooling import build_pooling


class AttentionOutput(NamedTuple):
    maps: Tensor
    """(N, C, H, W) float32 feature maps after both attentions."""
    attention: Tensor
    """(N, 1, H, W) spatial attention in [0, 1]."""


class HAN(nn.Module):
    """Apply channel attention (HAA equations 2 and 3), then spatial attention (equation 5).

    The paper leaves equation 5's function undefined. A sigmoid of the raw channel sum saturates at 1, so the sum is
    standardized over the spatial positions first.

    Args:
        channels: C of the (N, C, H, W) input.
        reduction: The bottleneck ratio r of equation 3.
        pooling: ``gap``, ``gmp`` or ``gem``, applied before the bottleneck.
    """

    def __init__(self, channels: int, *, reduction: int = 2, pooling: str = "gem") -> None:
        super().__init__()
        self.pool = build_pooling(pooling)
        self.squeeze = nn.Linear(channels, channels // reduction, bias=False)
        self.excite = nn.Linear(channels // reduction, channels, bias=False)

    def forward(self, maps: Tensor) -> AttentionOutput:
        channel_gate = self.excite(self.squeeze(self.pool(maps)).relu()).float().sigmoid()
        maps = maps * (1 + channel_gate[..., None, None])
        response = maps.sum(1, keepdim=True)
        response = response - response.mean((2, 3), keepdim=True)
        attention = torch.sigmoid(response * (response.square().mean((2, 3), keepdim=True) + 1e-5).rsqrt())
        return AttentionOutput(maps * attention, attention)
