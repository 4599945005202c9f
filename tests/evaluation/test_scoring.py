import pytest
import torch

import haa_plugin
from haa_plugin.datasets.registry import read_splits
from haa_plugin.datasets.samples import Splits
from haa_plugin.evaluation.feature_cache import FeatureCache
from haa_plugin.evaluation.scoring import EvaluationConfig, find_top_matches, score_datasets
from haa_plugin.io.metadata import ImageRecord
from helpers import build_train_command, read_metrics

CPU = torch.device("cpu")
JUNK_SPLITS = Splits(
    [],
    [ImageRecord("1.0", "5", "0")],
    [ImageRecord("1.1", "-1", "1"), ImageRecord("1.2", "5", "1"), ImageRecord("9.0", "6", "1")],
)


def parse_features(paths):
    return {"feature": torch.tensor([[float(path)] for path in paths])}


def test_score_datasets_skips_junk():
    assert score_datasets(parse_features, {"junk": JUNK_SPLITS}, EvaluationConfig(), CPU, print)["junk"]["mAP"] == 1


def test_top_matches_exclude_junk():
    (matches,) = find_top_matches(parse_features, JUNK_SPLITS.query, JUNK_SPLITS.gallery, EvaluationConfig(), 5)
    assert matches == JUNK_SPLITS.gallery[1:]


def test_flip_key_scores_the_flip_averaged_features(run_directory, dataset_root, run_cli):
    weights = run_directory / "model.pth"
    dataset_flags = ("--root", dataset_root, "-t", "drawn_people")
    run_cli(
        "test", "--weights", weights, *dataset_flags, "data.save_dir", "out", "test.flip", True, "haa.precision", "fp32"
    )
    features = FeatureCache.from_extractor(haa_plugin.Extractor(weights, precision="fp32"), flip=True)
    expected = score_datasets(
        features, {"flip": read_splits("drawn_people", dataset_root)}, EvaluationConfig(), CPU, print
    )
    assert read_metrics("out")["drawn_people"]["mAP"] == pytest.approx(expected["flip"]["mAP"], abs=1e-4)
    assert "| out (flip-averaged) |" in run_cli("report", run_directory, "out")


def test_compare_fusion_equals_a_model_with_that_weight(dataset_root, run_cli):
    overrides = ("haa.fusion", "fixed", "train.max_epoch", 1, "haa.compare_fusion", "[0.4,0.7]")
    run_cli(*build_train_command(dataset_root, "out", *overrides))
    run_cli("test", "--config-file", "out/config.yaml", "haa.head_weight", 0.7)
    trained = read_metrics("out")["drawn_people"]
    reweighted = read_metrics("out/test-1")["drawn_people"]
    assert (trained["head_weight"], reweighted["head_weight"]) == pytest.approx((0.4, 0.7), abs=1e-4)
    actual = (trained["fixed_40_mAP"], trained["fixed_70_mAP"])
    assert actual == pytest.approx((trained["mAP"], reweighted["mAP"]), abs=1e-4)


def test_compare_fusion_rejects_a_weight_above_one(dataset_root, run_cli):
    command = build_train_command(dataset_root, "out", "haa.compare_fusion", 1.5)
    assert "must be less than 1" in run_cli(*command, fails=True)
