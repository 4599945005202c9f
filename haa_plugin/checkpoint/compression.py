"""Compression of packaged files: int8 weights, and a backbone as a weight delta against its base model."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

MAX_FLOAT_ELEMENT_COUNT = 20_000
"""Tensors of at most this many elements are not quantized."""
DELTA_STEP = 0.5
"""A delta's quantization step, as a fraction of its row's root mean square. Zipped, a value takes under 4 bits."""


def compress_state_dict(
    state_dict: Mapping[str, Tensor], base_state_dict: Mapping[str, Tensor], prefix: str = ""
) -> dict[str, Any]:
    """Compress a state dict.

    Args:
        state_dict: The weights.
        base_state_dict: The base model's weights. It may be empty.
        prefix: The prefix of the keys in ``state_dict`` that were initialized from the base model.

    Returns:
        A file's entries: ``state_dict``, ``row_scales`` and, if there are deltas, ``borrowed``, which maps each
        delta's key to its key in the base model.
    """
    stored_tensors = {}
    row_scales = {}
    delta_keys = {}
    for key, value in state_dict.items():
        base_key = key.removeprefix(prefix).replace(".frozen", ".weight")
        if key.startswith(prefix) and base_key in base_state_dict:
            delta_keys[key] = base_key
            value = value - base_state_dict[base_key]
            if not value.any():
                continue
        stored_tensors[key] = value
        if value.numel() > MAX_FLOAT_ELEMENT_COUNT:
            stored_tensors[key], row_scales[key] = _quantize_rows(value, DELTA_STEP if key in delta_keys else 0)
    entries: dict[str, Any] = {"state_dict": stored_tensors, "row_scales": row_scales}
    if delta_keys:
        entries["borrowed"] = delta_keys
    return entries


def decompress_checkpoint(checkpoint: Mapping[str, Any], base_state_dict: Mapping[str, Tensor]) -> dict[str, Any]:
    """Dequantize a compressed checkpoint, and add the base model's weights to its deltas.

    Args:
        checkpoint: A file's content, with ``row_scales``.
        base_state_dict: The base model's weights.

    Returns:
        A copy of ``checkpoint`` with complete floating-point weights.
    """
    checkpoint = dict(checkpoint)
    state_dict = dict(checkpoint["state_dict"])
    for key, scales in checkpoint.pop("row_scales").items():
        state_dict[key] = state_dict[key] * scales
    for key, base_key in checkpoint.pop("borrowed", {}).items():
        state_dict[key] = base_state_dict[base_key] + state_dict.get(key, 0)
    return checkpoint | {"state_dict": state_dict}


def _quantize_rows(values: Tensor, min_relative_step: float) -> tuple[Tensor, Tensor]:
    row_dims = (1, 2, 3) if values.ndim == 4 else -1
    full_range_scales = values.abs().amax(row_dims, keepdim=True).clamp(min=1e-12) / 127
    scales = full_range_scales.maximum(min_relative_step * values.square().mean(row_dims, keepdim=True).sqrt())
    return (values / scales).round().to(torch.int8), scales
