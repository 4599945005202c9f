"""Fusion of each BatchNorm into the convolution before it, for a model of any structure."""

import copy
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from haa_plugin.layers.lora import LoRALinear
from haa_plugin.utils.device import wrap_input_size_error


class _LayerCall(NamedTuple):
    layer: Any
    input: Tensor
    output: Tensor


class _ConsumerCounter(TorchFunctionMode):
    """Counts the operations that consume each tensor, by the tensor's id."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[int] = Counter()
        self._tensors: list[Tensor] = []  # kept alive so that no id is reused

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)):
            inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
            self.counts.update(map(id, inputs))
            self._tensors += inputs
        return result


@torch.no_grad()
def fuse_conv_bn[Module: nn.Module](model: Module, sample: Tensor) -> Module:
    """Copy a model for inference, with its LoRA layers merged and its convolutions and BatchNorms fused.

    A pair is fused only if, in one traced forward pass, the BatchNorm is the only consumer of the convolution's
    output and neither layer is called outside the pair.

    Args:
        model: The model, which is not changed.
        sample: An input of shape (N, 3, H, W).

    Returns:
        An equivalent frozen model in evaluation mode.

    Raises:
        HAAError: If the model cannot take ``sample``.
    """
    model = copy.deepcopy(model).eval().requires_grad_(False)
    replace_modules(model, {layer: layer.to_linear() for layer in model.modules() if isinstance(layer, LoRALinear)})
    pairs = _find_fusable_pairs(model, sample.to(next(model.parameters(), sample).device))
    for conv, norm in pairs:
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
    replace_modules(model, {norm: nn.Identity() for _, norm in pairs})
    return model.requires_grad_(False)


def _find_fusable_pairs(model: nn.Module, sample: Tensor) -> list[tuple[Any, Any]]:
    calls: list[_LayerCall] = []

    def record_call(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        calls.append(_LayerCall(layer, inputs[0], output))

    layers = [layer for layer in model.modules() if type(layer) in (nn.Conv2d, nn.BatchNorm2d)]
    hooks = [layer.register_forward_hook(record_call) for layer in layers]
    with _ConsumerCounter() as consumers, wrap_input_size_error(sample):
        model(sample)
    for hook in hooks:
        hook.remove()
    producers = {
        id(call.output): call.layer
        for call in calls
        if type(call.layer) is nn.Conv2d and consumers.counts[id(call.output)] == 1
    }
    call_counts = Counter(call.layer for call in calls)
    pair_counts = Counter(
        (producers[id(call.input)], call.layer)
        for call in calls
        if type(call.layer) is nn.BatchNorm2d and id(call.input) in producers
    )
    return [
        (conv, norm)
        for (conv, norm), pair_count in pair_counts.items()
        if pair_count == call_counts[conv] == call_counts[norm] and norm.running_mean is not None
    ]


def replace_modules(model: nn.Module, replacements: Mapping[Any, nn.Module]) -> None:
    """Replace, in place, every submodule of ``model`` that is a key of ``replacements`` by its value."""
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child in replacements:
                setattr(parent, name, replacements[child])
