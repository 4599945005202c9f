"""Selection of the backend, and the agreement of each backend with torch."""

import copy
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from haa_plugin import Extractor, Gallery, HAAError
from haa_plugin.inference import onnx_utils
from haa_plugin.inference.backends.runtimes import OpenVino
from haa_plugin.io.discovery import list_images
from helpers import run_subprocess

CASES = [("onnxruntime", "fp32"), ("openvino", "fp32"), ("onnxruntime", "int8")]
MIN_COSINE = {"fp32": 0.9999, "int8": 0.97}
TORCH_FREE_SCRIPT = """
import sys
sys.modules["torch"] = None
import numpy as np
from haa_plugin import Extractor
np.save("features.npy", Extractor(device="cpu").compute_features(np.load("images.npy")))
"""


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("conversions")


@pytest.fixture(scope="module")
def reference(run_directory):
    return Extractor(run_directory / "model.pth", "cpu", backend="torch", precision="fp32")


@pytest.fixture(scope="module")
def paths(dataset_root):
    return list_images(dataset_root / "drawn_people/query")


@pytest.fixture(scope="module")
def extractors(run_directory, cache_directory):
    """One extractor per runtime and precision. A CNN's float graph is the same for all, so it is exported once."""
    export_graph = onnx_utils.export_graph
    graphs = []

    def export_graph_once(*arguments):
        if not graphs:
            graphs.append(export_graph(*arguments))
        return copy.deepcopy(graphs[0])

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HAA_CACHE", str(cache_directory))
        patch.setattr(onnx_utils, "export_graph", export_graph_once)
        return {
            (backend, precision): Extractor(
                run_directory / "model.pth", backend=backend, precision=precision, batch_size=5
            )
            for backend, precision in CASES
        }


@pytest.mark.parametrize("case", CASES, ids="-".join)
class TestConvertedBackend:
    def test_backend_reports_request(self, case, extractors):
        assert (extractors[case].backend.name, extractors[case].backend.precision) == case

    def test_backend_matches_torch_on_every_branch(self, case, extractors, reference, paths):
        actual = extractors[case].branches(paths)
        expected = reference.branches(paths)
        assert list(actual) == list(expected)
        assert min(torch.cosine_similarity(actual[name], expected[name]).min() for name in actual) > MIN_COSINE[case[1]]

    def test_backend_feature_is_independent_of_batch(self, case, extractors, paths):
        assert torch.cosine_similarity(extractors[case](paths[3]), extractors[case](paths)[3:4]) > 0.9999

    def test_backend_searches_gallery_built_with_torch(self, case, extractors, reference, paths):
        with Gallery("g.db", reference) as gallery:
            gallery.add(paths)
        with Gallery("g.db", extractors[case]) as gallery:
            assert gallery.search(paths[3])[0][0].path == str(paths[3])

    def test_backend_precision_is_recorded_by_test_command(
        self, case, extractors, cache_directory, run_directory, dataset_root, run_cli, monkeypatch
    ):
        monkeypatch.setenv("HAA_CACHE", str(cache_directory))
        backend, precision = case
        overrides = ("haa.backend", backend, "haa.precision", precision, "data.save_dir", "out")
        run_cli(
            "test", "--weights", run_directory / "model.pth", "--root", dataset_root, "-t", "drawn_people", *overrides
        )
        assert json.loads(Path("out/tested.json").read_text())["precision"] == precision


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backend": "tensorrt"}, "backend.*tensorrt"),
        ({"backend": "torch", "precision": "int8"}, "precision for torch"),
        ({"backend": "onnxruntime", "precision": "bf16"}, "precision for onnxruntime"),
        ({"backend": "openvino", "precision": "bf16"}, "bf16 is not supported"),
        ({"backend": "openvino", "device": "meta"}, "device must be cpu"),
    ],
)
def test_create_backend_rejects_unsupported_request(arguments, message, run_directory, monkeypatch):
    monkeypatch.setattr(OpenVino, "has_bf16", staticmethod(lambda: False))
    with pytest.raises(HAAError, match=message):
        Extractor(run_directory / "model.pth", **arguments)


def test_create_backend_uses_torch_for_bf16_that_openvino_lacks(run_directory, monkeypatch):
    monkeypatch.setattr(OpenVino, "has_bf16", staticmethod(lambda: False))
    backend = Extractor(run_directory / "model.pth", "cpu", precision="bf16").backend
    assert (backend.name, backend.dtype) == ("torch", torch.bfloat16)


def test_default_model_is_converted_and_runs_without_torch(synthetic_images):
    images = synthetic_images.images[:16]
    reference = Extractor(device="cpu", backend="torch", precision="fp32")
    extractor = Extractor(device="cpu")
    assert (extractor.backend.precision, extractor.fingerprint) == ("int8", reference.fingerprint)
    np.save("images.npy", images)
    run_subprocess(sys.executable, "-c", TORCH_FREE_SCRIPT)
    assert torch.cosine_similarity(torch.from_numpy(np.load("features.npy")), reference(images)).min() > 0.98
