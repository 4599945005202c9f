"""The interface that training, inference and serialization require of any model, built-in or third-party."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn

from haa_plugin.errors import HAAError
from haa_plugin.layers.heads import compute_class_cosines
from haa_plugin.models.config import ModelConfig
from haa_plugin.utils.constants import Size


@dataclass(frozen=True)
class BranchOutput:
    """The inputs of the losses for one stream, or for the fusion of two."""

    metric: list[Tensor]
    """One (N, D) batch per triplet loss."""
    feature: Tensor | None = None
    """The (N, D) retrieval feature before L2 normalization. torchreid's models do not return it in training."""
    heads: Sequence[tuple[nn.Linear, Tensor]] = ()
    """Each identity classifier, with its (N, D) input."""
    precomputed_logits: Sequence[Tensor] = ()
    """The logits of a model that applies its classifiers itself."""

    def logits(self) -> list[Tensor]:
        """Return the (N, num_classes) logits of each classifier."""
        return [*self.precomputed_logits, *(classifier(features) for classifier, features in self.heads)]

    def cosines(self) -> list[Tensor]:
        """Return, for each classifier, the (N, num_classes) cosines between its input and its weight rows."""
        return [compute_class_cosines(classifier, features) for classifier, features in self.heads]


class ModelOutput(NamedTuple):
    """The result of a training forward pass."""

    branches: dict[str, BranchOutput]
    clothing_logits: Tensor | None = None
    """(N, 2) logits of "not in black" and "in black", if the model has an adaptive fusion."""

    @property
    def main_branch(self) -> BranchOutput:
        """The fused branch in the joint stage, and the first stream before it."""
        return next(iter(self.branches.values()))

    @property
    def feature(self) -> Tensor:
        """The main branch's (N, D) feature, before L2 normalization."""
        if self.main_branch.feature is None:
            raise HAAError("outputs.feature requires a haa-plugin model: torchreid's do not return it in training")
        return self.main_branch.feature


class Model(nn.Module, ABC):
    """A model whose ``forward`` follows torchreid's contract, and whose other methods return named results."""

    has_two_stages = False
    """Whether training has a separate stage before the joint stage."""
    is_low_resolution = False
    """Whether training is in its low-resolution epochs, which a model that resizes its input must follow."""

    @property
    @abstractmethod
    def description(self) -> ModelConfig:
        """The model's config."""

    @abstractmethod
    def set_config(self, config: ModelConfig) -> None:
        """Replace the config with one of the same architecture, such as one with another input size.

        Raises:
            HAAError: The model has frozen auxiliary models that ``config``'s normalization does not suit.
        """

    @abstractmethod
    def compute_outputs(self, images: Tensor, *, joined: bool = True) -> ModelOutput:
        """Compute the inputs of the losses.

        Args:
            images: Normalized (N, 3, H, W) images.
            joined: False in the separate stage, which omits the fused branch.
        """

    @abstractmethod
    def compute_features(self, images: Tensor) -> dict[str, Tensor]:
        """Compute the (N, D) retrieval feature under the key ``feature``, and the other branches' under their names."""

    @property
    def input_size(self) -> Size:
        """The height and width that the model was trained at."""
        return self.description.input_size
