"""Building the optimizer and the scheduler that a config describes."""

import logging
from collections.abc import Sequence

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from haa_plugin.config.schema import Settings
from haa_plugin.errors import HAAError, require_choice
from haa_plugin.layers.fusion import AdaptiveFusion
from haa_plugin.layers.lora import LoRALinear
from haa_plugin.models.backbones import Backbone
from haa_plugin.models.base import Model
from haa_plugin.models.reid_model import ReIDModel
from haa_plugin.models.streams import Stream
from haa_plugin.torchreid_compat import api
from haa_plugin.training.optim.param_groups import split_param_groups

_DECOUPLED_DECAY_OPTIMIZERS = ("adamw", "muon")


def build_optimizer(settings: Settings, model: Model) -> Optimizer:
    """Build the optimizer, with a parameter group for each learning rate and weight decay.

    Checkpoints store optimizer state by position, so the order of the groups must not change.

    Args:
        settings: The resolved config.
        model: The model to train.

    Returns:
        torchreid's optimizer of that name, or AdamW or Muon on torchreid's parameter groups.

    Raises:
        HAAError: If a named layer does not exist, or the optimizer does not fit the model or its settings.
    """
    _validate_settings(settings, model)
    train = settings.train
    has_decoupled_decay = train.optim in _DECOUPLED_DECAY_OPTIMIZERS
    optimizer = api.build_optimizer(
        model,
        optim="adam" if has_decoupled_decay else train.optim,
        lr=train.lr,
        weight_decay=train.weight_decay,
        staged_lr=train.staged_lr,
        new_layers=train.new_layers,
        base_lr_mult=train.base_lr_mult,
        momentum=settings.sgd.momentum,
        sgd_dampening=settings.sgd.dampening,
        sgd_nesterov=settings.sgd.nesterov,
        rmsprop_alpha=settings.rmsprop.alpha,
        adam_beta1=settings.adam.beta1,
        adam_beta2=settings.adam.beta2,
    )
    backbones = model.get_backbones() if isinstance(model, ReIDModel) else []
    if has_decoupled_decay:
        optimizer = _build_decoupled_optimizer(settings, optimizer, backbones)
        no_decay_parameters = [parameter for parameter in model.parameters() if parameter.ndim < 2]
        for backbone in backbones:
            no_decay_parameters += backbone.get_no_decay_parameters()
        split_param_groups(optimizer, no_decay_parameters, decay_multiplier=0)
    _apply_lr_multipliers(settings, optimizer, model, backbones)
    return optimizer


def _validate_settings(settings: Settings, model: Model) -> None:
    for key in sorted({"train.open_layers", "train.new_layers"} - settings.find_unused_keys().keys()):
        for layer_name in settings[key]:
            require_choice(f"layer in {key}:", layer_name, dict(model.named_children()))
    sgd = settings.sgd
    if settings.train.optim == "sgd" and sgd.nesterov and (sgd.dampening or not sgd.momentum):
        raise HAAError(
            f"sgd.nesterov requires sgd.momentum > 0 and sgd.dampening 0, got {sgd.momentum} and {sgd.dampening}"
        )


def _build_decoupled_optimizer(settings: Settings, template: Optimizer, backbones: Sequence[Backbone]) -> Optimizer:
    """Build AdamW on the groups of ``template``. Muon takes over the backbones' linear layers."""
    train = settings.train
    betas = (settings.adam.beta1, settings.adam.beta2)
    groups = [{"params": group["params"], "lr": group["lr"]} for group in template.param_groups]
    if train.optim == "adamw":
        return torch.optim.AdamW(groups, train.lr, betas, weight_decay=train.weight_decay)
    from haa_plugin.training.optim.muon import Muon

    layers = [layer for layer in nn.ModuleList(backbones).modules() if isinstance(layer, nn.Linear | LoRALinear)]
    matrices = [parameter for layer in layers for parameter in layer.parameters() if parameter.ndim == 2]
    if not matrices:
        raise HAAError("train.optim muon requires a haa-plugin model with a transformer backbone")
    optimizer = Muon(groups, train.lr, betas, weight_decay=train.weight_decay)
    split_param_groups(optimizer, matrices, orthogonal=True)
    return optimizer


def _apply_lr_multipliers(
    settings: Settings, optimizer: Optimizer, model: Model, backbones: Sequence[Backbone]
) -> None:
    config = settings.haa
    if config.backbone_lr_mult != 1 and backbones:
        streams = [module for module in model.modules() if isinstance(module, Stream)]
        pretrained_layers = nn.ModuleList(layer for stream in streams for layer in stream.get_pretrained_modules())
        split_param_groups(optimizer, pretrained_layers.parameters(), lr_multiplier=config.backbone_lr_mult)
    if config.layer_decay != 1:
        for backbone in backbones:
            for parameters, multiplier in backbone.get_layer_decay_groups(config.layer_decay):
                split_param_groups(optimizer, parameters, lr_multiplier=multiplier)
    if config.gate_lr:  # Adam moves a weight by about the learning rate per step, and the gate's must move by about 1
        gates = nn.ModuleList(module.gate for module in model.modules() if isinstance(module, AdaptiveFusion))
        split_param_groups(optimizer, gates.parameters(), lr_multiplier=config.gate_lr / settings.train.lr)


def build_scheduler(settings: Settings, optimizer: Optimizer) -> object:
    """Build the scheduler that ``train.lr_scheduler`` names: timm's cosine, a piecewise constant, or torchreid's."""
    train = settings.train
    if train.lr_scheduler == "smooth_cosine":
        from timm.scheduler import CosineLRScheduler

        # It warns that a one-epoch schedule has no effect, but it is stepped within the epoch.
        logging.getLogger(CosineLRScheduler.__module__).setLevel(logging.ERROR)
        return CosineLRScheduler(optimizer, train.max_epoch)
    if train.lr_scheduler == "piecewise":
        pieces = [(0, 1.0)]
        pieces += [(round(fraction * train.max_epoch), factor) for fraction, factor in sorted(settings.haa.lr_factors)]
        return LambdaLR(optimizer, lambda epoch: [factor for start, factor in pieces if start <= epoch][-1])
    return api.build_lr_scheduler(optimizer, train.lr_scheduler, list(train.stepsize), train.gamma, train.max_epoch)
