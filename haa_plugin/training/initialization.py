"""The model and the optimizer state that a run starts from."""

import copy
from pathlib import Path
from typing import Any

from torch.optim import Optimizer

from haa_plugin.checkpoint import download
from haa_plugin.config.schema import Settings
from haa_plugin.errors import HAAError
from haa_plugin.models.base import Model
from haa_plugin.models.config import ModelConfig
from haa_plugin.models.registry import build_model
from haa_plugin.models.serialization import ModelFile
from haa_plugin.training.optim.param_groups import load_optimizer_state
from haa_plugin.utils.console import print_message


def build_initial_model(settings: Settings, num_classes: int, checkpoint: ModelFile | None) -> Model:
    """Build the model to train, on the CPU.

    Args:
        settings: The resolved config.
        num_classes: The number of training identities.
        checkpoint: The initial weights. Another architecture on the same backbone takes only the backbone's.

    Returns:
        The model, in training mode.

    Raises:
        HAAError: If the weights cannot be obtained or do not match the model.
    """
    name = settings.model.name
    loss_name = settings.loss.name
    overrides: dict[str, Any] = settings.model_overrides
    if checkpoint is None:
        if not (settings.model.pretrained or overrides.get("backbone_weights")):
            print_message("The backbone starts from random weights, because model.pretrained is false")
        is_resuming = (Path(settings.data.save_dir).expanduser() / "last.pth").exists()  # which needs no download
        return build_model(name, num_classes, loss_name, settings.model.pretrained and not is_resuming, **overrides)

    if overrides.get("backbone_weights"):
        raise HAAError("haa.backbone_weights has no effect: the initial weights replace the backbone's")
    if checkpoint.matches_name(name):
        model_config = checkpoint.get_config(name)
    elif checkpoint.has_compatible_backbone(settings.options) and not settings.model.resume:
        print_message(f"{name} takes the backbone of {checkpoint.name}; its other layers are new")
        return checkpoint.load_backbone_weights(build_model(name, num_classes, loss_name, False, **overrides))
    else:  # another name for the same network, such as its _fast variant
        model_config = ModelConfig(name=name, options=settings.options)
        overrides = {}
    model_config = model_config.replace(num_classes=num_classes, loss=loss_name)
    return checkpoint.build(model_config, overrides, to_train=True).train()


def resume_optimizer(optimizer: Optimizer, checkpoint: ModelFile) -> int:
    """Load the gradient statistics in ``checkpoint``. The learning rates and their schedule stay this run's.

    Returns:
        The number of completed epochs.

    Raises:
        HAAError: If ``checkpoint`` holds no state of this kind of optimizer.
    """
    if not {"optimizer", "epoch"} <= checkpoint.checkpoint.keys():
        raise checkpoint.make_error("holds no optimizer state to resume; use model.load_weights to start from it")
    state = copy.deepcopy(checkpoint.checkpoint["optimizer"])  # it is updated in place, and the next seed needs it too
    load_optimizer_state(optimizer, state, download.redact_url(checkpoint.source))
    return checkpoint.checkpoint["epoch"]
