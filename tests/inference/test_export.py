"""Exports, in ONNX Runtime, OpenVINO and OpenCV."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn

import haa_plugin
from haa_plugin import Extractor, HAAError
from haa_plugin.cli import main
from haa_plugin.inference.backends.runtimes import RUNTIMES
from haa_plugin.inference.export import export_onnx
from helpers import as_batch, read_metrics, update_bn_statistics

ONE_BLOCK_VIT = {"backbone": "vit_small_patch14_dinov2", "depth": 1, "dim": 32}


def run_graph(runtime_name, path, batch):
    if runtime_name != "opencv":
        return torch.from_numpy(RUNTIMES[runtime_name](path, "fp32").run(batch)["features"])
    if cv2.getVersionMajor() < 5:
        pytest.skip("cv2.dnn supports dynamic shapes from OpenCV 5")
    network = cv2.dnn.readNetFromONNX(str(path))
    network.setInput(batch)
    return torch.from_numpy(network.forward())


@pytest.fixture(scope="module")
def uint8_directory(tmp_path_factory, synthetic_images):
    """Holds model.pth, which has haa_small's structure, and its uint8 export model.onnx."""
    directory = tmp_path_factory.mktemp("uint8")
    torch.manual_seed(0)
    model = haa_plugin.build_model("haa_small", pretrained=False, working_size=(84, 42), **ONE_BLOCK_VIT)
    model = update_bn_statistics(model, as_batch(synthetic_images.images[:16], (84, 42)))
    haa_plugin.save_model(model, directory / "model.pth")
    arguments = ["export", "--weights", directory / "model.pth", "--uint8", "--out", directory / "model.onnx"]
    assert main(list(map(str, arguments))) == 0
    return directory


@pytest.fixture(scope="module")
def reference(uint8_directory):
    return Extractor(uint8_directory / "model.pth", "cpu", backend="torch", precision="fp32")


@pytest.mark.parametrize("runtime_name", [*RUNTIMES, "opencv"])
@pytest.mark.parametrize("size", [(75, 201), (17, 40)])
def test_uint8_export_matches_extractor_at_any_size(runtime_name, size, uint8_directory, reference, synthetic_images):
    batch = np.stack([Image.fromarray(image).resize(size) for image in synthetic_images.images[:3]])
    actual = run_graph(runtime_name, uint8_directory / "model.onnx", batch)
    assert torch.cosine_similarity(actual, reference(batch)).min() > 0.998


def test_uint8_export_avoids_what_tensorrt_rejects(uint8_directory):
    nodes = onnx.load(uint8_directory / "model.onnx").graph.node
    assert not [node for node in nodes for field in node.attribute if field.name == "antialias" and field.i]
    assert {node.op_type for node in nodes if "images" in node.input} == {"Cast"}
    assert {node.domain for node in nodes} == {""}


def test_export_keeps_fingerprint(uint8_directory, reference):
    assert Extractor(uint8_directory / "model.onnx").fingerprint == reference.fingerprint


def test_export_contains_no_local_path(uint8_directory):
    assert str(Path(haa_plugin.__file__).parent).encode() not in (uint8_directory / "model.onnx").read_bytes()


def test_export_scores_like_its_weights(uint8_directory, dataset_root, run_cli):
    arguments = ("--root", dataset_root, "-t", "drawn_people", "haa.precision", "fp32", "data.save_dir")
    run_cli("test", "--weights", uint8_directory / "model.onnx", *arguments, "graph")
    run_cli("test", "--weights", uint8_directory / "model.pth", *arguments, "weights")
    expected = read_metrics("weights")["drawn_people"]["mAP"]
    assert read_metrics("graph")["drawn_people"]["mAP"] == pytest.approx(expected, abs=0.005)
    assert json.loads(Path("graph/tested.json").read_text())["backend"] == "onnxruntime"


def test_export_rejects_model_options(uint8_directory, dataset_root, run_cli):
    arguments = ("--root", dataset_root, "-t", "drawn_people", "haa.feature", "global")
    assert "haa.feature" in run_cli("test", "--weights", uint8_directory / "model.onnx", *arguments, fails=True)


def test_export_works_in_report(uint8_directory, dataset_root, run_cli):
    arguments = ("--root", dataset_root, "-t", "drawn_people", "--out", "report.html")
    run_cli("report", "--weights", uint8_directory / "model.onnx", *arguments)
    assert "mAP" in Path("report.html").read_text()


def test_export_rejects_exported_graph(uint8_directory):
    shutil.copy(uint8_directory / "model.onnx", "model.onnx")
    with pytest.raises(HAAError, match="exported already"):
        export_onnx("model.onnx", "copy.onnx")


@pytest.mark.parametrize(("name", "options"), [("mgn", {}), ("pmn_pcb", {"alignment": "joints"})])
def test_float_export_has_dynamic_batch_and_metadata(name, options, build_tiny_model, synthetic_images):
    batch = as_batch(synthetic_images.images[:7], (96, 32))
    model = update_bn_statistics(build_tiny_model(name, **options), batch)
    export_onnx(model, "model.onnx")
    actual = run_graph("onnxruntime", Path("model.onnx"), batch.numpy())
    assert torch.cosine_similarity(actual, model(batch)).min() > 0.9999
    metadata = {entry.key: entry.value for entry in onnx.load("model.onnx").metadata_props}
    assert [json.loads(metadata[key]) for key in ("input_size", "mean")] == [[96, 32], [0.485, 0.456, 0.406]]


def test_int8_export_matches_torch_in_both_runtimes(synthetic_images, run_cli):
    model = haa_plugin.build_model("dinov2_global", pretrained=False, **ONE_BLOCK_VIT)
    model = update_bn_statistics(model, as_batch(synthetic_images.images[:16], (56, 28)))
    haa_plugin.save_model(model, "model.pth")
    run_cli("export", "--weights", "model.pth", "--precision", "int8", "--out", "model.onnx", "--uint8")
    images = synthetic_images.images[:8]
    expected = Extractor(model, "cpu", precision="fp32")(images)
    for runtime_name in RUNTIMES:
        extractor = Extractor("model.onnx", backend=runtime_name)
        assert extractor.backend.precision == "int8"
        assert torch.cosine_similarity(extractor(images), expected).min() > 0.97


def test_export_that_disagrees_is_not_written():
    class SignFlippingNetwork(nn.Module):
        input_size = (8, 4)

        def forward(self, x):
            return x.flatten(1) * (-1 if torch.compiler.is_exporting() else 1)

    with pytest.raises(HAAError, match="disagrees with torch"):
        export_onnx(SignFlippingNetwork(), "model.onnx")
    assert not Path("model.onnx").exists()
