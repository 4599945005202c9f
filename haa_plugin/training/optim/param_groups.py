"""Changes to an optimizer's parameter groups and state, whoever built it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from haa_plugin.errors import HAAError
from haa_plugin.torchreid_compat.api import Checkpoint


def fuse_optimizer(optimizer: Optimizer) -> None:
    """Switch Adam or AdamW to its fused kernel. Call it after loading state and after changing memory formats."""
    if type(optimizer) not in (torch.optim.Adam, torch.optim.AdamW) or optimizer.defaults.get("differentiable"):
        return
    for group in optimizer.param_groups:
        group.update(fused=True, foreach=False)
    vars(optimizer)["_step_supports_amp_scaling"] = True  # as when built fused; otherwise fp16 synchronizes every step
    for parameter, state in optimizer.state.items():
        for key, value in state.items():  # the kernel reads flat memory, so each moment needs its parameter's strides
            buffer = torch.empty((), device=parameter.device) if key == "step" else torch.empty_like(parameter)
            state[key] = buffer.copy_(value)


def split_param_groups(
    optimizer: Optimizer,
    parameters: Iterable[Tensor],
    *,
    lr_multiplier: float = 1,
    decay_multiplier: float = 1,
    **group_options: object,
) -> None:
    """Move parameters into new groups, one for each group that they were in.

    Args:
        optimizer: The optimizer to change.
        parameters: The parameters to move.
        lr_multiplier: Scales their learning rate.
        decay_multiplier: Scales their weight decay.
        **group_options: More entries of the new groups.
    """
    selected_ids = set(map(id, parameters))
    for group in list(optimizer.param_groups):
        new_group = group | {
            "params": [parameter for parameter in group["params"] if id(parameter) in selected_ids],
            "lr": group["lr"] * lr_multiplier,
            "weight_decay": group["weight_decay"] * decay_multiplier,
        }
        group["params"] = [parameter for parameter in group["params"] if id(parameter) not in selected_ids]
        optimizer.param_groups.insert(0, new_group | group_options)
    optimizer.param_groups = [group for group in optimizer.param_groups if group["params"]]


def load_optimizer_state(optimizer: Optimizer, stored_state: Checkpoint, source: object) -> None:
    """Load stored gradient statistics, and keep the optimizer's own learning rates and other hyperparameters.

    Args:
        optimizer: The optimizer to load into.
        stored_state: An optimizer's state dict.
        source: Its file, for the error message.

    Raises:
        HAAError: If the state belongs to another kind of optimizer, or to other parameter groups.
    """
    current_groups = optimizer.state_dict()["param_groups"]
    if _describe_groups(current_groups) != _describe_groups(stored_state["param_groups"]):
        raise HAAError(f"{source}: holds no state of this optimizer to resume; use model.load_weights to start from it")
    optimizer.load_state_dict({"state": stored_state["state"], "param_groups": current_groups})


def _describe_groups(groups: list[dict[str, Any]]) -> tuple[list[list[int]], set[str]]:
    """Return each non-empty group's parameter indices, and the hyperparameters that identify the kind of optimizer."""
    groups = [group for group in groups if group["params"]]
    hyperparameter_names = {key for key in ("betas", "momentum", "alpha", "amsgrad") if groups[0].get(key)}
    return [group["params"] for group in groups], hyperparameter_names


@contextmanager
def scale_learning_rates(optimizers: Sequence[Optimizer], multiplier: float) -> Iterator[None]:
    """Multiply the learning rates for one step, and then restore exactly the values that the scheduler set."""
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    learning_rates = [group["lr"] for group in groups]
    for group in groups:
        group["lr"] = group["lr"] * multiplier
    try:
        yield
    finally:
        for group, learning_rate in zip(groups, learning_rates, strict=True):
            group["lr"] = learning_rate
