"""Finding the weights in the checkpoints that other training scripts write."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from haa_plugin.errors import HAAError

_STATE_DICT_KEYS = ("state_dict", "model", "model_state_dict", "model_state", "net", "network", "module", "weights")
"""The conventional keys, in order of preference."""
_TRAINING_KEYS = ("epoch", "rank1", "optimizer", "scheduler")
"""The other entries that torchreid's engines write. Any further one, such as ``loss``, has an unknown meaning."""
_WRAPPER_COMPONENTS = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
"""What ``torch.compile``, FSDP and activation checkpointing insert into a key, at any depth."""
_LIGHTNING_PREFIXES = ("model.", "net.", "network.")
"""The conventional attributes under which a LightningModule holds its model."""
_MAX_DEPTH = 3


def normalize_checkpoint(content: object) -> dict[str, Any]:
    """Convert a file's content to a dict with a ``state_dict``.

    Args:
        content: A bare state dict, or a dict that holds one.

    Returns:
        The state dict without wrappers' names, and torchreid's training entries.

    Raises:
        HAAError: If ``content`` holds no state dict, or several and none under a conventional key.
    """
    state_dict = _find_state_dict(content, _MAX_DEPTH)
    if state_dict is None or not isinstance(content, Mapping):
        raise HAAError("holds no weights: expected a state dict, or a dict that holds one")
    checkpoint: dict[str, Any] = {}
    if state_dict is not content:
        checkpoint = {key: content[key] for key in _TRAINING_KEYS if key in content}
    if isinstance(checkpoint.get("epoch"), np.generic):
        checkpoint["epoch"] = checkpoint["epoch"].item()
    if "pytorch-lightning_version" in content:
        for prefix in _LIGHTNING_PREFIXES:
            if all(key.startswith(prefix) for key in state_dict):
                state_dict = {key.removeprefix(prefix): value for key, value in state_dict.items()}
    return checkpoint | {"state_dict": unwrap_state_dict(state_dict)}


def is_state_dict(value: object) -> bool:
    """Return whether ``value`` is a non-empty mapping of tensors."""
    return isinstance(value, Mapping) and bool(value) and all(isinstance(item, Tensor) for item in value.values())


def unwrap_state_dict(state_dict: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return ``state_dict`` with the keys of the model inside its wrappers."""
    unwrapped = {
        ".".join(component for component in str(key).split(".") if component not in _WRAPPER_COMPONENTS): value
        for key, value in state_dict.items()
        if key != "n_averaged"  # AveragedModel's counter
    }
    # DataParallel, DistributedDataParallel and AveragedModel each prepend "module.".
    return {re.sub(r"^(module\.)+", "", key): value for key, value in unwrapped.items()}


def _find_state_dict(content: Any, max_depth: int) -> Mapping[str, Tensor] | None:
    if is_state_dict(content):
        return content
    if not isinstance(content, Mapping) or not max_depth:
        return None
    for key in _STATE_DICT_KEYS:
        if (state_dict := _find_state_dict(content.get(key), max_depth - 1)) is not None:
            return state_dict
    candidate_keys = [key for key, value in content.items() if is_state_dict(value)]
    if len(candidate_keys) > 1:
        raise HAAError(f"holds several state dicts ({', '.join(map(str, candidate_keys))}); save one as 'state_dict'")
    return content[candidate_keys[0]] if candidate_keys else None
