"""Export of a torch module to an ONNX graph, and the portable simplification of that graph."""

import logging
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from haa_plugin.inference.backends.telemetry import disable_telemetry, import_onnxruntime

INPUT_NAME = "images"
OPSET_VERSION = 20
"""The first opset in which GELU is one node. ``cv2.dnn`` crashes on the expanded form."""


def export_graph(
    module: nn.Module, sample: Tensor, output_names: Sequence[str], dynamic_axes: dict[int, str]
) -> onnx.ModelProto:
    """Export a module that has one input.

    Args:
        module: The module.
        sample: An example input. A dynamic axis must have a size of at least 2.
        output_names: The names of the outputs.
        dynamic_axes: The names of the input's dynamic axes, by index.

    Returns:
        The graph. Each node's metadata names the module that it came from.

    Raises:
        torch.onnx.OnnxExporterError: If torch cannot export the module.
    """
    disable_telemetry()  # the exporter's dependencies may import ONNX Runtime
    for library in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program: Any = torch.onnx.export(
            module.eval(),
            (sample,),
            input_names=[INPUT_NAME],
            output_names=output_names,
            dynamic_shapes=(dynamic_axes,),
            opset_version=OPSET_VERSION,
            dynamo=True,
            verbose=False,
        )
    return program.model_proto


def fold_constants(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Fold constants with ONNX Runtime, because OpenVINO resizes position embeddings incorrectly.

    Args:
        graph: The graph. Its node metadata is removed, since the stack traces in it contain local paths.

    Returns:
        An equivalent graph of standard ONNX operators.
    """
    onnxruntime = import_onnxruntime()
    for node in graph.graph.node:
        del node.metadata_props[:]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as directory:
        options.optimized_model_filepath = str(Path(directory, "model.onnx"))
        onnxruntime.InferenceSession(
            graph.SerializeToString(), options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"]
        )
        folded_graph = onnx.load(options.optimized_model_filepath)
    used_domains = {"", *(node.domain for node in folded_graph.graph.node)}
    used_opsets = [opset for opset in folded_graph.opset_import if opset.domain in used_domains]
    del folded_graph.opset_import[:]
    folded_graph.opset_import.extend(used_opsets)
    return folded_graph


def cast_input_first(graph: onnx.ModelProto) -> None:
    """Make the cast to float the only consumer of a uint8 input, in place: TensorRT has no other uint8 operator."""
    nodes = graph.graph.node
    index = next(index for index, node in enumerate(nodes) if node.op_type == "Cast" and node.input == [INPUT_NAME])
    cast = nodes.pop(index)
    for node in nodes:
        if node.op_type == "Shape" and node.input == [INPUT_NAME]:
            node.input[0] = cast.output[0]
    nodes.insert(0, cast)
