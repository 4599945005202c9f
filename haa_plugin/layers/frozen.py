"""The base class of auxiliary models that stay frozen while their parent model is trained."""

from typing import Self

from torch import nn


class FrozenModule(nn.Module):
    """A module that stays in evaluation mode whatever its parent's mode, which preserves BatchNorm statistics.

    torchreid sets ``requires_grad`` on every parameter each epoch, so subclasses also compute their public results
    under ``no_grad``. To train such a module, train its ``net`` child directly.
    """

    def train(self, mode: bool = True) -> Self:
        return super().train(False)
