"""The selection of a runtime, the classification of failures, and the guard of ``CONVERTER_VERSION``."""

import platform
from collections import Counter

import onnx
import pytest
import torch
from torch import nn

import haa_plugin
from haa_plugin.inference.backends.converted import CONVERTER_VERSION, UnsupportedModelError
from haa_plugin.inference.backends.runtimes import OpenVino
from haa_plugin.inference.conversion import convert_model, select_runtime
from haa_plugin.models.wrappers import as_model
from helpers import as_batch, update_bn_statistics

SHAPE_OPERATORS = {"Cast", "Concat", "Expand", "Gather", "Reshape", "Shape", "Slice", "Split", "Squeeze", "Unsqueeze"}
OPERATOR_COUNTS_BY_VERSION = {
    2: {
        "Add": 10, "AveragePool": 1, "Clip": 2, "Conv": 1, "DequantizeLinear": 8, "Div": 2, "Gelu": 1, "Gemm": 1,
        "LayerNormalization": 3, "MatMul": 4, "Mul": 6, "MultiHeadAttention": 1, "QuantizeLinear": 4, "Reciprocal": 1,
        "ReduceL2": 1, "ReduceMax": 1, "ReduceMean": 2, "Resize": 1, "Sub": 1, "Transpose": 2,
    },
}  # fmt: skip


def test_converter_version_identifies_graph(synthetic_images):
    """If this fails, cached conversions are outdated: increment CONVERTER_VERSION and record the new counts."""
    model = haa_plugin.build_model("dinov2_global", pretrained=False, depth=1, dim=32, brighten=True)
    model = update_bn_statistics(model, as_batch(synthetic_images.images[:16], (56, 28)))
    graph = onnx.load_from_string(convert_model(model, model.description, "onnxruntime", "int8").runtime.graph)
    counts = Counter(node.op_type for node in graph.graph.node if node.op_type not in SHAPE_OPERATORS)
    assert counts == OPERATOR_COUNTS_BY_VERSION[CONVERTER_VERSION], f"the graph has {dict(sorted(counts.items()))}"


@pytest.mark.parametrize(
    ("machine", "has_bf16", "arguments", "is_int8_validated", "expected"),
    [
        ("x86_64", False, ("auto", "auto"), False, ("openvino", "fp32")),
        ("x86_64", False, ("auto", "auto"), True, ("onnxruntime", "int8")),
        ("x86_64", True, ("auto", "auto"), False, ("openvino", "bf16")),
        ("x86_64", True, ("auto", "auto"), True, ("openvino", "int8")),
        ("x86_64", True, ("onnxruntime", "auto"), False, ("onnxruntime", "fp32")),
        ("arm64", False, ("auto", "auto"), False, ("onnxruntime", "fp32")),
    ],
)
def test_select_runtime_follows_processor(machine, has_bf16, arguments, is_int8_validated, expected, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(OpenVino, "has_bf16", staticmethod(lambda: has_bf16))
    assert select_runtime(*arguments, is_int8_validated=is_int8_validated) == expected


def test_convert_model_reports_data_dependent_branch_as_unsupported():
    class BranchingNetwork(nn.Module):
        input_size = (8, 4)

        def forward(self, x):
            return x.flatten(1) if x.sum() > 0 else torch.cos(x).flatten(1)

    model = as_model(BranchingNetwork())
    with pytest.raises(UnsupportedModelError, match="conversion for onnxruntime failed"):
        convert_model(model, model.description, "onnxruntime", "fp32")
