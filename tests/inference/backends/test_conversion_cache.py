"""Reuse, invalidation and repair of cached conversions."""

import copy
import errno
import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import haa_plugin
from haa_plugin import Extractor, Gallery, HAAError
from haa_plugin.inference import conversion, onnx_utils
from haa_plugin.inference.backends import conversion_cache, pytorch
from haa_plugin.inference.backends.factory import create_backend
from helpers import TINY, run_subprocess, update_bn_statistics

BATCH = np.random.default_rng(0).standard_normal((4, 3, 64, 32), np.float32)
TORCH_FREE_SCRIPT = """
import sys
sys.modules["torch"] = None
import numpy as np
from haa_plugin.inference.backends.factory import create_backend
backend = create_backend(sys.argv[1], "cpu", backend=sys.argv[2], precision="fp32")
print(backend.compute_features(np.load("batch.npy"))["feature"].tolist())
"""


@pytest.fixture(scope="module")
def weights_path(tmp_path_factory):
    """A small model. Its graph and the calibration images are computed once for all tests."""
    torch.manual_seed(0)
    model = haa_plugin.build_model("resnet18_global", pretrained=False, **TINY)
    path = tmp_path_factory.mktemp("weights") / "model.pth"
    haa_plugin.save_model(update_bn_statistics(model, torch.from_numpy(BATCH)), path)

    def cache_first_result(function):
        results = []

        def get_result(*arguments):
            if not results:
                results.append(function(*arguments))
            return copy.deepcopy(results[0])

        return get_result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnx_utils, "export_graph", cache_first_result(onnx_utils.export_graph))
        patch.setattr(conversion, "make_calibration_images", cache_first_result(conversion.make_calibration_images))
        create_backend(haa_plugin.load_model(path), backend="onnxruntime")
        yield path


def load_backend(path, backend="auto"):
    return create_backend(path, "cpu", backend=backend, precision="fp32")


def get_entries():
    return [path for path in Path("cache").glob("converted-*") if path.is_dir()]


def compute_feature(backend):
    return backend.compute_features(BATCH)["feature"]


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_cache_hit_runs_without_torch(backend, weights_path):
    expected = compute_feature(load_backend(weights_path, backend))
    np.save("batch.npy", BATCH)
    output = run_subprocess(sys.executable, "-c", TORCH_FREE_SCRIPT, weights_path, backend)
    np.testing.assert_allclose(json.loads(output), expected, atol=1e-6)


def test_cache_hit_restores_model_info(weights_path):
    expected = load_backend(weights_path, "torch").model_info
    load_backend(weights_path)
    assert load_backend(weights_path).model_info == expected


def test_cache_entry_is_reused_by_gallery(weights_path, synthetic_images, monkeypatch):
    extractor = Extractor(weights_path, "cpu", precision="fp32")
    with Gallery("g.db", extractor) as gallery:
        gallery.add(synthetic_images.images[:2])
    monkeypatch.setattr(pytorch, "load_torch_model", None)
    assert Gallery("g.db", device="cpu", precision="fp32").extractor.backend.name == extractor.backend.name != "torch"


def test_cache_key_includes_converter_version(weights_path, monkeypatch):
    load_backend(weights_path)
    monkeypatch.setattr(conversion_cache, "CONVERTER_VERSION", conversion_cache.CONVERTER_VERSION + 1)
    load_backend(weights_path)
    assert len(get_entries()) == 2


def test_cache_evicts_old_entries(weights_path, monkeypatch):
    monkeypatch.setattr(conversion_cache, "MAX_CACHE_ENTRIES", 1)
    load_backend(weights_path, "openvino")
    load_backend(weights_path, "onnxruntime")
    (entry,) = get_entries()
    assert json.loads((entry / "manifest.json").read_text())["backend"] == "onnxruntime"


def test_cache_miss_follows_changed_calibration(weights_path):
    model = haa_plugin.load_model(weights_path)
    fingerprint = load_backend(weights_path, "torch").model_info.fingerprint
    for domain in ("old", "new"):
        haa_plugin.save_model(model, "model.pth", calibration={"fingerprint": fingerprint, "domain": domain})
        assert load_backend("model.pth").model_info.calibration["domain"] == domain


@pytest.mark.parametrize(
    ("file_name", "corruption"),
    [
        ("model.onnx", "zero"),
        ("model.onnx", "truncate"),
        ("model.onnx", "delete"),
        ("compiled.blob", "zero"),
        ("manifest.json", "edit"),
        ("checksums.json", "truncate"),
    ],
)
def test_cache_rebuilds_corrupt_entry(file_name, corruption, weights_path, capsys):
    expected = compute_feature(load_backend(weights_path, "openvino"))
    path = get_entries()[0] / file_name
    content = path.read_bytes()
    middle = len(content) // 2
    corrupt_contents = {
        "zero": content[:middle] + bytes(4096) + content[middle + 4096 :],
        "truncate": content[:middle],
        "edit": content.replace(b"0.485", b"0.486"),
    }
    path.unlink()
    if corruption != "delete":
        path.write_bytes(corrupt_contents[corruption])
    np.testing.assert_array_equal(compute_feature(load_backend(weights_path, "openvino")), expected)
    assert "corrupt" in capsys.readouterr().err
    load_backend(weights_path, "openvino")
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("module", "function_name", "error"),
    [
        (onnx_utils, "fold_constants", OSError(errno.ENOSPC, "No space left on device")),
        (onnx_utils, "fold_constants", RuntimeError("Protobuf serialization failed.")),
        (onnx_utils, "export_graph", MemoryError()),
        (conversion_cache, "_write_entry", OSError(errno.ENOSPC, "No space left on device")),
    ],
)
def test_cache_does_not_record_transient_failure(module, function_name, error, weights_path, monkeypatch):
    def raise_error(*_):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(module, function_name, raise_error)
        assert load_backend(weights_path).name == "torch"
    assert load_backend(weights_path).name != "torch"


def test_cache_records_disagreement_and_warns_once(weights_path, monkeypatch, capsys):
    monkeypatch.setitem(conversion.MIN_COSINE, "fp32", 1.1)
    assert load_backend(weights_path).name == "torch"
    assert "disagrees with torch" in capsys.readouterr().err
    assert load_backend(weights_path).name == "torch"
    assert not capsys.readouterr().err


def test_cache_failure_is_error_for_explicit_backend(weights_path, monkeypatch):
    monkeypatch.setitem(conversion.MIN_COSINE, "fp32", 1.1)
    for _ in range(2):
        with pytest.raises(HAAError, match="disagrees with torch"):
            load_backend(weights_path, "onnxruntime")


def test_cached_backend_unpickles_after_eviction(weights_path):
    load_backend(weights_path)
    backend = load_backend(weights_path)
    shutil.rmtree("cache")
    np.testing.assert_allclose(
        compute_feature(pickle.loads(pickle.dumps(backend))), compute_feature(backend), atol=1e-6
    )
