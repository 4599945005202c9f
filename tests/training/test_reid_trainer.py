"""What a run does around its epochs: imprinting, rollback and calibration."""

import pytest
import torch
from torch.nn import functional as F

import haa_plugin
from haa_plugin import Calibration, Extractor
from haa_plugin.io.discovery import list_images
from haa_plugin.training import imprinting
from helpers import build_train_command, read_metrics


def test_worse_run_restores_initial_weights(run_directory, dataset_root, run_cli):
    path = run_directory / "model.pth"
    overrides = ("train.lr", 1, "train.max_epoch", 1, "model.load_weights", path, "haa.keep_better", True)
    assert "the initial weights are restored" in run_cli(*build_train_command(dataset_root, "out", *overrides))
    metrics = read_metrics("out")["drawn_people"]
    assert metrics["mAP"] == metrics["before_mAP"] == read_metrics(run_directory)["drawn_people"]["mAP"]
    assert Extractor("out/model.pth").fingerprint == Extractor(path).fingerprint


def test_calibration_uses_unflipped_features(dataset_root, run_cli):
    overrides = ("train.max_epoch", 1, "haa.precision", "fp32", "haa.device", "cpu")
    run_cli(*build_train_command(dataset_root, "flipped", *overrides, "test.flip", True))
    run_cli(*build_train_command(dataset_root, "unflipped", *overrides))
    actual = Calibration.from_extractor(Extractor("flipped/model.pth"))
    expected = Calibration.from_extractor(Extractor("unflipped/model.pth"))
    assert read_metrics("flipped") != read_metrics("unflipped")
    assert actual.points[0].threshold == pytest.approx(expected.points[0].threshold, rel=1e-3)


def test_imprinting_sets_classifier_to_mean_features(dataset_root, run_directory, run_cli, monkeypatch):
    monkeypatch.setattr(imprinting, "IMAGES_PER_IDENTITY", 6)
    path = run_directory / "model.pth"
    overrides = ("train.lr", 1e-9, "train.max_epoch", 1, "data.transforms", "[]", "haa.precision", "fp32")
    run_cli(*build_train_command(dataset_root, "out", "model.load_weights", path, "haa.imprint", True, *overrides))
    features = Extractor(path, precision="fp32").branches(list_images(dataset_root / "drawn_people/train"))
    expected = F.normalize(features["global"].view(8, 6, -1).mean(1))
    weights = haa_plugin.load_model("out/model.pth").classifier.of_global[0].weight
    assert torch.cosine_similarity(weights, expected).min() > 0.999
