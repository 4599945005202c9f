"""The commands work on every registered model. Only the backbone is replaced by a small one."""

import json
import os

import numpy as np
import pytest

import haa_plugin
from haa_plugin.checkpoint.pretrained import resolve_version
from haa_plugin.cli import main
from haa_plugin.datasets.synthetic.dataset import generate_synthetic_dataset
from haa_plugin.models.registry import VARIANTS
from helpers import read_metrics

MODEL_NAMES = [*(name for name in VARIANTS if not resolve_version(name)), "osnet_x0_25"]
EXPORTED_NAMES = ["resnet50_global", "haa_dinov2", "osnet_x0_25"]
"""With the models of the export tests, these have every type of layer."""
parametrize_models = pytest.mark.parametrize("name", MODEL_NAMES)


@pytest.fixture(scope="module")
def small_dataset_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    generate_synthetic_dataset(root / "drawn_people", train=2, test=2, cameras=2, shots=2)
    return root


@pytest.fixture(scope="module")
def train_model(small_dataset_root):
    """Return a function that trains a model once and returns its run directory."""

    def get_run_directory(name):
        directory = small_dataset_root / name
        if not directory.exists():
            options = {"model.name": name, "model.pretrained": False, "data.save_dir": directory}
            options |= {"data.height": 64, "data.width": 32, "train.batch_size": 8, "train.max_epoch": 1}
            if name in VARIANTS and "osnet" not in name:
                options |= {"haa.backbone": "test_vit" if "dinov2" in name else "test_resnet", "haa.dim": 16}
            overrides = [str(word) for option in options.items() for word in option]
            assert main(["train", "--root", str(small_dataset_root), "-s", "drawn_people", *overrides]) == 0
        return directory

    return get_run_directory


@parametrize_models
def test_info_reports_parameter_count(name, run_cli):
    assert float(run_cli("info", name).splitlines()[1].split()[-1]) > 0.05


@parametrize_models
def test_train_saves_model_name(name, train_model):
    assert haa_plugin.load_model(train_model(name) / "model.pth").description.name == name


@parametrize_models
def test_evaluation_reproduces_training_metrics(name, train_model, run_cli):
    directory = train_model(name)
    run_cli("test", "--config-file", directory / "config.yaml")
    assert read_metrics(directory / "test-1") == read_metrics(directory)


@parametrize_models
def test_search_distances_match_extracted_features(name, train_model, small_dataset_root, run_cli):
    weights = train_model(name) / "model.pth"
    query_directory = small_dataset_root / "drawn_people/query"
    run_cli("extract", query_directory, "--weights", weights, "--out", "features.npz")
    run_cli("index", query_directory, "--weights", weights, "--gallery", "g.db")
    results = json.loads(run_cli("search", query_directory, "--gallery", "g.db", "--format", "json"))
    features = np.load("features.npz")["features"]
    expected = np.sort(np.linalg.norm(features - features[0], axis=1))
    assert [match["distance"] for match in results[0]["matches"]] == pytest.approx(expected, abs=1e-4)


@parametrize_models
def test_report_names_model(name, train_model, run_cli):
    run_cli("report", train_model(name))
    assert f"<h1>{name}</h1>" in (train_model(name) / "report.html").read_text()


@pytest.mark.parametrize("name", MODEL_NAMES if os.environ.get("HAA_EXHAUSTIVE") else EXPORTED_NAMES)
def test_export_agrees_with_torch(name, train_model, run_cli):
    assert "agrees with torch" in run_cli("export", "--weights", train_model(name) / "model.pth", "--out", "model.onnx")
