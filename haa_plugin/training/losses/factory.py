"""Building the objective that a config describes."""

from collections.abc import Sequence

from haa_plugin.config.schema import Settings
from haa_plugin.errors import HAAError
from haa_plugin.io.metadata import ImageRecord
from haa_plugin.layers.fusion import AdaptiveFusion
from haa_plugin.models.base import Model
from haa_plugin.models.reid_model import ReIDModel
from haa_plugin.training.losses.objective import Objective
from haa_plugin.training.losses.reid import CircleLoss, ClothingLoss, DeepSupervision, IdentityLoss, Loss, TripletLoss

LABEL_SMOOTHING = 0.1


def has_clothing_gate(model: Model) -> bool:
    """Return whether ``model`` has an adaptive fusion, which the clothing loss trains."""
    return model.has_two_stages and any(isinstance(module, AdaptiveFusion) for module in model.modules())


def build_objective(
    settings: Settings,
    model: Model,
    samples: Sequence[ImageRecord],
    extra_losses: Sequence[Loss] = (),
    deep_supervision: DeepSupervision | None = None,
) -> Objective:
    """Combine a model with every loss that has a positive weight.

    Args:
        settings: Supplies the weights and margins of the built-in losses.
        model: The model to train.
        samples: The training set.
        extra_losses: Losses to add to the built-in ones.
        deep_supervision: Replaces the mean over heads in the identity and triplet losses.

    Returns:
        The objective.

    Raises:
        HAAError: If no loss has a positive weight, two have one name, or one does not fit the model.
    """
    smoothing = LABEL_SMOOTHING if settings.loss.softmax.label_smooth else 0
    losses: list[Loss] = [
        IdentityLoss(settings.loss.identity_weight, smoothing, settings.haa.cosine_margin, deep_supervision)
    ]
    if isinstance(model, ReIDModel) or model.description.loss == "triplet":
        losses.append(TripletLoss(settings.loss.triplet_weight, settings.loss.triplet.margin, deep_supervision))
    losses += [CircleLoss(settings.haa.weight_circle), *extra_losses]
    if not any(loss.weight for loss in losses):
        raise HAAError("no loss has a positive weight")
    if has_clothing_gate(model):
        losses.append(ClothingLoss(settings.haa.weight_clothing))
    return Objective(model, [loss for loss in losses if loss.weight], samples)
