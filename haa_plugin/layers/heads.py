"""The neck and the identity classifier, between a pooled vector and the losses."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F

from haa_plugin.utils.precision import disable_autocast


class NeckOutput(NamedTuple):
    pre_bn: Tensor
    """(N, D), for the triplet loss."""
    post_bn: Tensor
    """(N, D), for the classifier and for retrieval."""


class BNNeck(nn.Module):
    """Apply a linear reduction if the sizes differ, then a BatchNorm without bias (Luo et al. 2019), in float32.

    Args:
        input_dim: The size of the pooled (N, input_dim) input.
        output_dim: The size of both outputs.
    """

    def __init__(self, input_dim: int, output_dim: int) -> None:
        super().__init__()
        self.reduce = nn.Linear(input_dim, output_dim, bias=False) if input_dim != output_dim else nn.Identity()
        self.norm = nn.BatchNorm1d(output_dim)
        del self.norm.bias  # as a buffer it stays zero even when torchreid unfreezes every parameter
        self.norm.register_buffer("bias", self.norm.weight.new_zeros(output_dim))
        if isinstance(self.reduce, nn.Linear):
            nn.init.kaiming_normal_(self.reduce.weight, nonlinearity="linear")

    def forward(self, pooled: Tensor) -> NeckOutput:
        with disable_autocast(pooled):
            pre_bn = self.reduce(pooled.float())
            return NeckOutput(pre_bn, self.norm(pre_bn))


def build_classifier(dim: int, num_classes: int) -> nn.Linear:
    """Build a bias-free identity classifier from (N, dim) features to (N, num_classes) logits."""
    classifier = nn.Linear(dim, num_classes, bias=False)
    nn.init.normal_(classifier.weight, std=0.001)
    return classifier


def compute_class_cosines(classifier: nn.Linear, features: Tensor) -> Tensor:
    """Compute the (N, num_classes) cosines between (N, D) ``features`` and the classifier's weight rows.

    The result is float32, since the loss's scale magnifies rounding errors.
    """
    with disable_autocast(features):
        return F.linear(F.normalize(features.float()), F.normalize(classifier.weight))
