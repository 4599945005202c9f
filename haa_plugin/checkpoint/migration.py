"""Migration of weights files of format version 1 as they are read. Its fingerprints are in ``fingerprint.py``."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from haa_plugin.checkpoint import record

_CONFIG_KEYS = ("name", "family", "options", "num_classes", "loss", "input_size", "normalization", "hallucinator")


def migrate_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Convert a model file or training checkpoint to the current format.

    Args:
        checkpoint: A dict with a ``state_dict``, written by haa-plugin or by a torchreid engine.

    Returns:
        A copy in the current format.
    """
    config = {key: checkpoint[key] for key in _CONFIG_KEYS if key in checkpoint}
    state_dict = checkpoint["state_dict"]
    migrated = checkpoint | {"state_dict": state_dict | build_missing_entries(state_dict, config)}
    if checkpoint.get("format_version") == 1 and "settings" in checkpoint:
        migrated |= _migrate_training_state(checkpoint)
    return migrated


def build_missing_entries(state_dict: Mapping[str, Tensor], config: Mapping[str, object]) -> dict[str, Tensor]:
    """Build the state-dict entries that version 1 lacks.

    It had no configuration record, and its backbones took ImageNet's normalization instead of their own.

    Args:
        state_dict: A state dict of any version.
        config: The top-level model's configuration, if the file has it.

    Returns:
        The entries to add. It is empty for the current version.
    """
    entries = {}
    model_prefixes = [key.removesuffix("trained_size") for key in state_dict if str(key).endswith("trained_size")]
    for prefix in model_prefixes:
        if prefix + record.KEY in state_dict:
            continue
        entries[prefix + record.KEY] = record.encode_record({} if prefix else config)
        for stream in ("stream", "head_stream", "completed_stream"):
            if any(key.startswith(f"{prefix}{stream}.backbone.") for key in state_dict):
                entries[f"{prefix}{stream}.backbone.rescale"] = torch.tensor([[1.0] * 3, [0.0] * 3])
    return entries


def _migrate_training_state(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 saved a run only between epochs, so its step is 0."""
    settings = dict(checkpoint["settings"])
    if "part" in settings:
        optimizer, *more_optimizers = checkpoint.get("optimizers", [None])
        return {
            "step": 0,
            "history": [],
            "first_epochs": settings["epochs"],
            "optimizer": optimizer,
            "more_optimizers": more_optimizers,
        }
    settings["epochs"] = settings.pop("max_epoch")
    settings["training names"] = settings.pop("training images")
    settings |= {"more losses": [], "augmentations": [], "clip_grad": 0.0}
    model_config = settings.pop("model")
    settings |= {f"model's {key}": value for key, value in (model_config | model_config.get("options", {})).items()}
    for key in ("model's options", "model's class", "clothing labels", "learning rates"):  # now stored differently
        settings.pop(key, None)
    if settings["scheduler"]:
        scheduler_name, arguments = settings["scheduler"]
        settings["scheduler"] = [scheduler_name, {key: value for key, value in arguments.items() if key != "T_max"}]
    return {"settings": settings, "step": 0, "first_epochs": settings["epochs"], "more_optimizers": []}
