"""Static int8 quantization of a model's backbones. Box regressors, attention maps, the gate and necks stay in float."""

import ast
import logging
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import onnx
import torch
from torch import Tensor, nn

from haa_plugin.inference.backends.converted import UnsupportedModelError
from haa_plugin.inference.backends.telemetry import import_onnxruntime
from haa_plugin.inference.fuse_conv_bn import replace_modules
from haa_plugin.inference.onnx_utils import INPUT_NAME
from haa_plugin.models.base import Model
from haa_plugin.models.reid_model import ReIDModel
from haa_plugin.models.streams import Stream


def get_quantizable_modules(model: Model) -> list[nn.Module]:
    """Return the backbones and the hallucinator, or the model itself if its structure is unknown."""
    if not isinstance(model, ReIDModel):
        return [model]
    modules = [
        module for stream in model.modules() if isinstance(stream, Stream) for module in stream.get_pretrained_modules()
    ]
    return [*modules, model.hallucinator] if model.hallucinator else modules


class SmoothedLinear(nn.Module):
    """SmoothQuant (Xiao et al. 2023) with alpha 0.5: half of each input channel's range moves into the weights."""

    scale: Tensor

    def __init__(self, linear: nn.Linear, input_maxima: Tensor) -> None:
        super().__init__()
        factors = (input_maxima.clamp(min=1e-4) / linear.weight.abs().amax(0).clamp(min=1e-4)).sqrt()
        self.linear = linear
        linear.weight.mul_(factors)
        self.register_buffer("scale", 1 / factors)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.linear(tokens * self.scale)


@torch.no_grad()
def smooth_linear_layers(model: Model, images: Tensor) -> None:
    """Apply SmoothQuant in place to the quantizable linear layers that take tokens. The features do not change.

    Args:
        model: The model.
        images: Normalized calibration images of shape (N, 3, H, W).
    """
    input_maxima: dict[nn.Linear, Tensor] = {}

    def record_maxima(layer: nn.Linear, inputs: tuple[Tensor]) -> None:
        if inputs[0].ndim > 2:
            batch_maxima = inputs[0].abs().flatten(0, -2).amax(0)
            input_maxima[layer] = batch_maxima.maximum(input_maxima.get(layer, batch_maxima))

    layers = [layer for layer in nn.ModuleList(get_quantizable_modules(model)).modules() if type(layer) is nn.Linear]
    hooks = [layer.register_forward_pre_hook(record_maxima) for layer in layers]
    for batch in images.split(8):
        model.compute_features(batch)
    for hook in hooks:
        hook.remove()
    replace_modules(model, {layer: SmoothedLinear(layer, maxima) for layer, maxima in input_maxima.items()})


def find_module_nodes(graph: onnx.ModelProto, root: nn.Module, modules: list[nn.Module]) -> set[str]:
    """Find the nodes that some modules were exported to.

    Args:
        graph: A graph that still has the exporter's node metadata.
        root: The module that ``graph`` was exported from.
        modules: Submodules of ``root``.

    Returns:
        The names of the nodes.
    """
    submodules = set(nn.ModuleList(modules).modules())
    module_names = {name for name, module in root.named_modules() if module in submodules}
    return {
        node.name
        for node in graph.graph.node
        for entry in node.metadata_props
        if entry.key == "pkg.torch.onnx.name_scopes" and module_names.intersection(ast.literal_eval(entry.value)[:-1])
    }


def quantize_graph(graph: onnx.ModelProto, node_names: set[str], inputs: Tensor) -> onnx.ModelProto:
    """Quantize a graph with static ranges, so that an image's feature does not depend on its batch.

    Weights use 7 bits, because 8 overflow on processors without VNNI.

    Args:
        graph: The float graph.
        node_names: The nodes that may be quantized.
        inputs: A batch of calibration inputs.

    Returns:
        The graph in QDQ format.

    Raises:
        UnsupportedModelError: If none of the nodes can be quantized.
    """
    quantization = import_onnxruntime("quantization")
    initializer_names = {tensor.name for tensor in graph.graph.initializer}
    candidates = [node for node in graph.graph.node if node.name in node_names]
    nodes = [node for node in candidates if node.op_type == "MatMul" and node.input[1] in initializer_names]
    if not nodes:  # a CNN, whose additions and poolings then stay in int8 between its convolutions
        nodes = [node for node in candidates if node.op_type in ("Conv", "Relu", "Add", "MaxPool")]
    if not nodes:
        raise UnsupportedModelError("the model has no layer that can run in int8")
    batches = iter([{INPUT_NAME: batch.contiguous().numpy()} for batch in inputs.split(4)])
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "model.onnx")
        disabled_level = logging.root.manager.disable
        logging.disable(logging.WARNING)  # the quantizer logs advice through the root logger
        try:
            quantization.quantize_static(
                graph,
                output_path,
                SimpleNamespace(get_next=partial(next, batches, None)),
                nodes_to_quantize=[node.name for node in nodes],
                op_types_to_quantize=sorted({node.op_type for node in nodes}),
                activation_type=quantization.QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,
                extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
            )
        finally:
            logging.disable(disabled_level)
        return onnx.load(output_path)
