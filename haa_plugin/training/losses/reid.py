"""Loss modules. Each owns its settings; the equations are in :mod:`haa_plugin.training.losses.functional`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from haa_plugin import distributed
from haa_plugin.errors import HAAError
from haa_plugin.io.metadata import ImageRecord
from haa_plugin.models.base import Model, ModelOutput
from haa_plugin.models.reid_model import ReIDModel
from haa_plugin.training.batches import Batch
from haa_plugin.training.losses import functional
from haa_plugin.utils.registry import ClassRegistry
from haa_plugin.utils.validation import HalfOpenUnitFloat, NonNegativeFloat, Probability, validate_arguments

Criterion = Callable[[Tensor, Tensor], Tensor]
DeepSupervision = Callable[[Criterion, list[Tensor], Tensor], Tensor]
"""Applies a criterion for one head to a list of heads and their labels, as torchreid's ``compute_loss`` does."""

LOSSES: ClassRegistry["Loss"] = ClassRegistry("loss", [__name__, "haa_plugin.training.losses.distillation"])


class Loss(nn.Module, ABC):
    """One term of the objective, computed in float32. Its parameters are trained, and its state is checkpointed.

    Defining a subclass registers it for configs: ``class CenterLoss(Loss)`` as ``center``, unless it is defined as
    ``class CenterLoss(Loss, name="other")``. A built-in name raises ``HAAError``.

    Args:
        weight: The term's weight in the total loss.
    """

    config_name: ClassVar[str]
    trained_on: Sequence[int] = ()
    """The hashes of other images whose information the loss passes on, as a teacher does. None may be a test image."""

    def __init_subclass__(cls, name: str | None = None, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        cls.config_name = LOSSES.register(cls, name)

    @validate_arguments
    def __init__(self, weight: NonNegativeFloat = 1.0) -> None:
        super().__init__()
        self.weight = weight

    @property
    def name(self) -> str:
        """The term's name in the log."""
        return self.config_name

    def prepare(self, model: Model, samples: Sequence[ImageRecord]) -> None:
        """Create any state that depends on the model or the training set. It is called once, before training."""

    @abstractmethod
    def forward(self, outputs: ModelOutput, batch: Batch) -> Tensor:
        """Return the unweighted scalar loss of the model's ``outputs`` for ``batch``."""


def require_reid_model(model: Model, setting_name: str) -> ReIDModel:
    """Return ``model``.

    Raises:
        HAAError: If it is not a haa-plugin model. The message names ``setting_name``.
    """
    if not isinstance(model, ReIDModel):
        raise HAAError(f"{setting_name} requires a haa-plugin model, got {model.description.name or 'another network'}")
    return model


def _reduce_branches(branch_losses: list[Tensor]) -> Tensor:
    """Each branch adds the mean loss of its heads, so that a stream trains as it would alone."""
    return torch.stack(branch_losses).sum()


def _apply_criterion(
    criterion: Callable[[list[Tensor], Tensor], Tensor],
    heads: list[Tensor],
    pids: Tensor,
    deep_supervision: DeepSupervision | None,
) -> Tensor:
    if deep_supervision is None:
        return criterion(heads, pids)
    return deep_supervision(lambda head, targets: criterion([head], targets), heads, pids)


class IdentityLoss(Loss, name="identity"):
    """Cross-entropy on every identity classifier.

    Args:
        weight: The term's weight.
        smoothing: The label smoothing.
        cosine_margin: If not 0, the loss is CosFace with this margin.
        deep_supervision: Replaces the mean over a branch's heads.
    """

    @validate_arguments
    def __init__(
        self,
        weight: NonNegativeFloat = 1.0,
        smoothing: Probability = 0.1,
        cosine_margin: HalfOpenUnitFloat = 0.0,
        deep_supervision: DeepSupervision | None = None,
    ) -> None:
        super().__init__(weight)
        self.smoothing = smoothing
        self.cosine_margin = cosine_margin
        self.deep_supervision = deep_supervision

    def prepare(self, model: Model, samples: Sequence[ImageRecord]) -> None:
        if self.cosine_margin:
            require_reid_model(model, "cosine_margin")

    def forward(self, outputs: ModelOutput, batch: Batch) -> Tensor:
        criterion = partial(functional.identity_loss, smoothing=self.smoothing)
        branch_losses = []
        for branch in outputs.branches.values():
            if self.cosine_margin:
                logits = [
                    functional.compute_cosface_logits(head, batch.pids, self.cosine_margin) for head in branch.cosines()
                ]
            else:
                logits = branch.logits()
            branch_losses.append(_apply_criterion(criterion, logits, batch.pids, self.deep_supervision))
        return _reduce_branches(branch_losses)


class TripletLoss(Loss, name="triplet"):
    """The batch-hard triplet loss, mined across all ranks.

    Args:
        weight: The term's weight.
        margin: The margin, in Euclidean distance.
        deep_supervision: Replaces the mean over a branch's heads.
    """

    @validate_arguments
    def __init__(
        self,
        weight: NonNegativeFloat = 1.0,
        margin: NonNegativeFloat = 1.2,
        deep_supervision: DeepSupervision | None = None,
    ) -> None:
        super().__init__(weight)
        self.margin = margin
        self.deep_supervision = deep_supervision

    def forward(self, outputs: ModelOutput, batch: Batch) -> Tensor:
        local_heads = [head.float() for branch in outputs.branches.values() for head in branch.metric]
        gathered = distributed.concatenated(torch.cat(local_heads, 1))  # one collective call for all heads
        global_heads = iter(gathered.split([head.shape[1] for head in local_heads], 1))
        pids = distributed.concatenated(batch.pids)
        criterion = partial(functional.triplet_loss, margin=self.margin)
        branch_losses = []
        for branch in outputs.branches.values():
            heads = [next(global_heads) for _ in branch.metric]
            branch_losses.append(_apply_criterion(criterion, heads, pids, self.deep_supervision))
        return _reduce_branches(branch_losses)


class CircleLoss(Loss, name="circle"):
    """The circle loss on each stream's feature and on the fused feature, over the pairs of all ranks."""

    def prepare(self, model: Model, samples: Sequence[ImageRecord]) -> None:
        require_reid_model(model, "weight_circle")

    def forward(self, outputs: ModelOutput, batch: Batch) -> Tensor:
        pids = distributed.concatenated(batch.pids)
        features = [branch.feature.float() for branch in outputs.branches.values() if branch.feature is not None]
        return _reduce_branches(
            [functional.circle_loss(distributed.concatenated(feature), pids) for feature in features]
        )


class ClothingLoss(Loss, name="clothing"):
    """Cross-entropy on the black or not-black prediction that drives HAA's gate."""

    def forward(self, outputs: ModelOutput, batch: Batch) -> Tensor:
        if outputs.clothing_logits is None or batch.in_black is None:
            raise HAAError("the clothing loss requires a model with an adaptive fusion")
        return F.cross_entropy(outputs.clothing_logits, batch.in_black)
