"""A model and its losses as one module, so that DDP and the compiler see a complete step."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from haa_plugin.errors import HAAError
from haa_plugin.io.metadata import ImageRecord
from haa_plugin.models.base import Model
from haa_plugin.training.batches import Batch
from haa_plugin.training.losses.reid import IdentityLoss, Loss
from haa_plugin.utils.precision import disable_autocast


class Objective(nn.Module):
    """The weighted sum of a model's losses.

    Args:
        model: The model.
        losses: The terms. Their ``prepare`` is called here.
        samples: The training set.

    Raises:
        HAAError: If two terms have the same name, or one is named ``loss`` or ``accuracy``.
    """

    def __init__(self, model: Model, losses: Sequence[Loss], samples: Sequence[ImageRecord] = ()) -> None:
        super().__init__()
        names = ["loss", "accuracy", *(loss.name for loss in losses)]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise HAAError(f"two terms of the objective are named {duplicates[0]!r}")
        for loss in losses:
            loss.prepare(model, samples)
        self.model = model
        self.losses = nn.ModuleList(losses)
        self.weights = {loss.name: loss.weight for loss in losses}
        self._uses_cosines = any(isinstance(loss, IdentityLoss) and loss.cosine_margin for loss in losses)

    def forward(self, batch: Batch, is_joint_stage: bool = True) -> dict[str, Tensor]:
        """Return the total ``loss``, each unweighted term by name, and the first classifier's ``accuracy``."""
        outputs = self.model.compute_outputs(batch.images, joined=is_joint_stage)
        with disable_autocast(batch.images):
            terms = {name: loss(outputs, batch) for name, loss in zip(self.weights, self.losses, strict=True)}
            with torch.no_grad():
                scores = outputs.main_branch.cosines() if self._uses_cosines else outputs.main_branch.logits()
        total = torch.stack([self.weights[name] * term for name, term in terms.items()]).sum()
        accuracy = (scores[0].argmax(1) == batch.pids).float().mean()
        return {"loss": total, **{name: term.detach() for name, term in terms.items()}, "accuracy": accuracy}
