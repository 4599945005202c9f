"""Third-party ONNX and OpenVINO files, by path and by URL."""

import functools
import http.server
import threading
from pathlib import Path

import numpy as np
import pytest

from haa_plugin import Extractor, Gallery, HAAError
from haa_plugin.inference.backends.runtimes import OpenVino
from haa_plugin.inference.backends.telemetry import import_openvino
from haa_plugin.io.discovery import list_images

IMAGES = np.random.default_rng(1).integers(256, size=(3, 16, 8, 3), dtype=np.uint8)
PREPROCESSED_IMAGES = {
    "bgr,0-255": IMAGES[..., ::-1],
    "RGB, 0-1, 16x8": IMAGES / 255,
    "rgb,imagenet": (IMAGES / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
    "rgb,mean=0.5,std=0.5": IMAGES / 127.5 - 1,
    "bgr,0-255,mean=104,117,123,std=1,2,3": (IMAGES[..., ::-1] - [104, 117, 123]) / [1, 2, 3],
}


def convert_to_xml(onnx_path, xml_path):
    openvino = import_openvino()
    openvino.save_model(openvino.Core().read_model(onnx_path), xml_path, compress_to_fp16=False)


@pytest.fixture
def graph_files(write_projection_graph):
    write_projection_graph("model.onnx")
    write_projection_graph("split.onnx", save_as_external_data=True, location="split.onnx.data")
    convert_to_xml("model.onnx", "model.xml")


@pytest.fixture
def base_url(graph_files, tmp_path):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("shape", [["n", 3, 16, 8], [1, 3, 16, 8], [2, 16, 8, 3]])
@pytest.mark.parametrize("spec", PREPROCESSED_IMAGES)
def test_graph_backend_applies_declared_preprocessing(shape, spec, write_projection_graph):
    matrix = write_projection_graph("model.onnx", shape)
    inputs = PREPROCESSED_IMAGES[spec]
    expected = (inputs if shape[3] == 3 else inputs.transpose(0, 3, 1, 2)).reshape(3, -1) @ matrix
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(Extractor(f"model.onnx#{spec}")(IMAGES), expected, atol=1e-4)


def test_graph_backend_fingerprint_depends_on_normalization(graph_files):
    specs = ("rgb,-1-1", "rgb,mean=0.5,std=0.5", "rgb,mean=0.5,std=0.25")
    named, explicit, different = (Extractor(f"model.onnx#{spec}").fingerprint for spec in specs)
    assert named == explicit != different


def test_graph_backend_runs_xml_like_onnx(graph_files):
    expected = Extractor("model.onnx#bgr,0-255", backend="openvino")(IMAGES)
    np.testing.assert_allclose(Extractor("model.xml#bgr,0-255")(IMAGES), expected, atol=1e-6)


def test_graph_backend_gallery_reloads_its_graph(graph_files, dataset_root, run_cli):
    directory = dataset_root / "drawn_people/query"
    query = list_images(directory)[2]
    run_cli("index", directory, "--gallery", "g.db", "--weights", "model.xml#bgr,0-255")
    assert Gallery("g.db").search(query)[0][0].path == str(query)


def test_graph_backend_gallery_rejects_other_channel_order(graph_files):
    with Gallery("g.db", "model.xml#bgr,0-255") as gallery:
        gallery.add(IMAGES)
    with pytest.raises(HAAError, match=r"another model|fingerprint"):
        Gallery("g.db", "model.xml#rgb,0-255").search(IMAGES[0])


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ("model.xml", {}, "model.xml: declare its input"),
        ("model.xml#bgr,0-255,256x128", {}, "cannot be 16x8 and 256x128"),
        ("model.xml#bgr,0-255", {"backend": "onnxruntime"}, "cannot run an .xml file"),
        ("model.onnx#rgb,0-1", {"backend": "torch"}, "cannot run an .onnx file"),
        ("model.onnx#rgb,0-1", {"precision": "fp16"}, "precision must be fp32 or bf16"),
        ("model.onnx#rgb,0-1", {"precision": "int8"}, "precision must be fp32 or bf16"),
        ("corrupt.onnx#rgb,0-1", {}, "corrupt.onnx: not a valid ONNX model"),
    ],
)
def test_graph_backend_rejects_invalid_request(source, arguments, message, graph_files):
    Path("corrupt.onnx").write_text("no model")
    with pytest.raises(HAAError, match=message):
        Extractor(source, **arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extra_inputs": ["camera"]}, "1 input, got 2: x, camera"),
        ({"extra_outputs": ["flat"]}, "1 output, got 2: y, flat"),
    ],
)
def test_graph_backend_names_extra_inputs_and_outputs(options, message, write_projection_graph):
    write_projection_graph("model.onnx", **options)
    with pytest.raises(HAAError, match=message):
        Extractor("model.onnx#rgb,0-1")


def test_graph_backend_reports_quantized_graph_as_int8(write_projection_graph):
    write_projection_graph("model.onnx", quantize=True)
    assert Extractor("model.onnx#rgb,0-1").backend.precision == "int8"


def test_graph_backend_runs_bf16_or_rejects_it(graph_files):
    if OpenVino.has_bf16():
        session = Extractor("model.onnx#rgb,0-1", precision="bf16").backend.runtime._session
        assert session.get_property("INFERENCE_PRECISION_HINT").get_type_name() == "bf16"
    else:
        with pytest.raises(HAAError, match="bf16 is not supported"):
            Extractor("model.onnx#rgb,0-1", precision="bf16")


@pytest.mark.parametrize("backend", ["auto", "openvino"])
@pytest.mark.parametrize("name", ["model.onnx", "model.xml", "split.onnx", "model.xml?expires=1"])
def test_graph_backend_downloads_graph_with_sidecars(name, backend, base_url):
    expected = Extractor("model.onnx#rgb,0-1")(IMAGES)
    np.testing.assert_allclose(Extractor(f"{base_url}/{name}#rgb,0-1", backend=backend)(IMAGES), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["split.onnx", "model.xml"])
def test_graph_backend_source_of_signed_url_reloads(name, base_url):
    extractor = Extractor(f"{base_url}/{name}?token=secret#rgb,0-1")
    assert "secret" not in extractor.source
    assert Extractor(extractor.source).fingerprint == extractor.fingerprint


@pytest.mark.parametrize(("name", "truncated_name"), [("model.onnx", "model.onnx"), ("model.xml", "model.bin")])
def test_graph_backend_evicts_corrupt_download(name, truncated_name, base_url):
    content = Path(truncated_name).read_bytes()
    Path(truncated_name).write_bytes(content[:200])
    with pytest.raises(HAAError, match="not a"):
        Extractor(f"{base_url}/{name}#rgb,0-1")
    Path(truncated_name).write_bytes(content)
    assert Extractor(f"{base_url}/{name}#rgb,0-1")(IMAGES).shape == (3, 12)
