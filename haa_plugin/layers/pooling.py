"""Global pooling of (N, C, H, W) feature maps to (N, C) float32 vectors."""

import torch
from torch import Tensor, nn

from haa_plugin.errors import require_choice


class GeM(nn.Module):
    """Generalized mean pooling with a learned exponent (HAA equation 11).

    The paper's equation has a sum. This layer takes the mean, so that p = 1 is average pooling, as its text says.

    Args:
        p: The initial exponent. It is clamped to at least 1.
        eps: The lower bound of the activations.
    """

    def __init__(self, p: float = 3.0, eps: float = 1e-6) -> None:
        super().__init__()
        self.p = nn.Parameter(torch.tensor([p]))
        self.eps = eps

    def forward(self, maps: Tensor) -> Tensor:
        log_maps = maps.float().clamp(min=self.eps).log()
        p = self.p.clamp(min=1)
        log_max = log_maps.detach().amax((2, 3))  # factored out, so that no power overflows or underflows
        return (log_max + ((log_maps - log_max[..., None, None]) * p).exp().mean((2, 3)).log() / p).exp()


class GAP(nn.Module):
    """Global average pooling."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.float().mean((2, 3))


class GMP(nn.Module):
    """Global max pooling."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.amax((2, 3)).float()


POOLINGS = {"gap": GAP, "gmp": GMP, "gem": GeM}


def build_pooling(name: str) -> nn.Module:
    """Build the pooling layer ``name``, and raise ``HAAError`` unless it is ``gap``, ``gmp`` or ``gem``."""
    require_choice("pooling", name, POOLINGS)
    return POOLINGS[name]()


def split_stripes(maps: Tensor, count: int) -> list[Tensor]:
    """Split (N, C, H, W) ``maps`` into ``count`` horizontal stripes, from the top.

    If H is not divisible by ``count``, adjacent stripes share a row, so that none is empty.
    """
    height = maps.shape[2]
    # -(-a // b) is a ceiling division that also traces when the height is symbolic.
    return [maps[:, :, index * height // count : -(-(index + 1) * height // count)] for index in range(count)]
