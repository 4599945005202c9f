"""Fixtures for the backends' tests."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper


@pytest.fixture(autouse=True)
def _default_backend_and_empty_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("HAA_BACKEND")
    monkeypatch.setenv("HAA_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def write_projection_graph():
    """Writes a third-party graph that multiplies the flattened input by a random matrix, and returns the matrix."""

    def write_graph(path, shape=("n", 3, 16, 8), extra_inputs=(), extra_outputs=(), quantize=False, **save_options):
        matrix = np.random.default_rng(0).normal(size=(3 * 16 * 8, 12)).astype(np.float32)
        initializers = [numpy_helper.from_array(matrix, "matrix")]
        nodes = [helper.make_node("Flatten", ["x"], ["flat"])]
        if quantize:
            initializers.append(numpy_helper.from_array(np.float32(1 / 255), "scale"))
            nodes.append(helper.make_node("QuantizeLinear", ["flat", "scale"], ["quantized"]))
            nodes.append(helper.make_node("DequantizeLinear", ["quantized", "scale"], ["dequantized"]))
        nodes.append(helper.make_node("MatMul", [nodes[-1].output[0], "matrix"], ["y"]))
        inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)]
        inputs += [helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ["n"]) for name in extra_inputs]
        outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in ("y", *extra_outputs)]
        graph = helper.make_graph(nodes, "projection", inputs, outputs, initializers)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
        onnx.save(model, path, **save_options)
        return matrix

    return write_graph
