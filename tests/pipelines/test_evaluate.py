"""The evaluation pipeline, through `haa test`."""

import shutil
from pathlib import Path

import pytest

from helpers import build_train_command, read_metrics


@pytest.fixture
def run_evaluation_command(run_directory, dataset_root, run_cli):
    weights = run_directory / "model.pth"
    return lambda *extra: run_cli("test", "--weights", weights, "--root", dataset_root, "data.save_dir", "out", *extra)


def test_evaluation_repeats_run_metrics_without_overwriting(run_directory, run_cli):
    shutil.copytree(run_directory, "copy")
    for index in (1, 2):
        run_cli("test", "--config-file", "copy/config.yaml", "data.save_dir", "copy")
        assert read_metrics(f"copy/test-{index}") == read_metrics("copy") == read_metrics(run_directory)


def test_evaluation_selects_feature(run_directory, run_evaluation_command):
    run_evaluation_command("-t", "drawn_people", "haa.feature", "global")
    assert read_metrics("out")["drawn_people"]["mAP"] == read_metrics(run_directory)["drawn_people"]["global_mAP"]


def test_evaluation_reranks_and_draws_ranks_of_checkpoint(run_directory, run_cli):
    overrides = ("model.load_weights", run_directory / "last.pth", "test.rerank", True, "test.visrank", True)
    run_cli("test", "--config-file", run_directory / "config.yaml", "data.save_dir", "out", *overrides)
    assert len(list(Path("out/visrank_drawn_people").iterdir())) == 12
    assert read_metrics("out") != read_metrics(run_directory)


def test_evaluation_accepts_training_command_and_run_directory(run_directory, dataset_root, run_cli):
    run_cli("test", *build_train_command(dataset_root, "out")[1:], "--weights", run_directory)
    assert read_metrics("out") == read_metrics(run_directory)


def test_train_with_evaluate_key_only_evaluates(run_directory, dataset_root, run_cli):
    overrides = ("test.evaluate", True, "model.load_weights", run_directory / "model.pth", "train.lr", 1)
    run_cli(*build_train_command(dataset_root, "out", *overrides))
    assert read_metrics("out") == read_metrics(run_directory)


def test_evaluation_requires_weights(dataset_root, run_cli):
    command = ("test", "--root", dataset_root, "-t", "drawn_people", "model.name", "pcb")
    assert "no weights to test" in run_cli(*command, fails=True)


def test_hard_target_scores_available_datasets_and_names_missing_ones(run_evaluation_command):
    output = run_evaluation_command("-t", "hard")
    metrics = read_metrics("out")
    assert list(metrics) == [f"market1501{suffix}" for suffix in ("", "_dusk", "_upper", "_cut", "_occluded")]
    assert "market1501_black: not scored" in output
    assert "partial_reid_occluded: not scored" in output
    rows = [line.split()[:2] for line in output.splitlines()]
    for name, scores in metrics.items():
        assert [name, f"{100 * scores['mAP']:.1f}"] in rows
