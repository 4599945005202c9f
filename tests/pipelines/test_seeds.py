"""Training and evaluating several seeds."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from haa_plugin.cli import main
from helpers import build_train_command, read_metrics


@pytest.fixture(scope="module")
def original_directory(dataset_root, tmp_path_factory):
    directory = tmp_path_factory.mktemp("seeds")
    assert main([*map(str, build_train_command(dataset_root, directory)), "--seeds", "2"]) == 0
    return directory


@pytest.fixture
def seeds_directory(original_directory, tmp_path):
    shutil.copytree(original_directory, tmp_path / "seeds")
    return Path("seeds")


def format_expected_cell(directory):
    scores = [read_metrics(f"{directory}/seed-{seed}")["drawn_people"]["mAP"] for seed in (1, 2)]
    return f"(2 seeds) | {100 * np.mean(scores):.1f} ± {100 * np.std(scores, ddof=1):.1f} |"


@pytest.mark.skipif(torch.cuda.is_available(), reason="GPU training is not deterministic")
def test_first_seed_equals_single_run(seeds_directory, run_directory):
    assert read_metrics(seeds_directory / "seed-1") == read_metrics(run_directory)


def test_seeds_give_different_metrics(seeds_directory):
    assert read_metrics(seeds_directory / "seed-1") != read_metrics(seeds_directory / "seed-2")


def test_seeds_resume_and_print_mean_and_deviation(seeds_directory, dataset_root, run_cli):
    output = run_cli(*build_train_command(dataset_root, seeds_directory), "--seeds", 2)
    assert "epoch 1/3" not in output
    assert format_expected_cell(seeds_directory) in output
    assert format_expected_cell(seeds_directory) in run_cli("report", seeds_directory)


def test_seeds_reject_directory_of_single_run(run_directory, dataset_root, run_cli):
    assert "holds a single run" in run_cli(*build_train_command(dataset_root, run_directory), "--seeds", 2, fails=True)


@pytest.mark.parametrize(
    ("arguments", "output_directory"),
    [
        (("--weights", "seeds"), "log/haa_resnet18-test"),
        (("model.load_weights", "seeds", "data.save_dir", "out"), "out"),
        (("data.save_dir", "seeds"), "seeds/test-1"),
    ],
)
def test_evaluation_scores_every_seed(arguments, output_directory, seeds_directory, dataset_root, run_cli):
    expected = json.loads((seeds_directory / "seeds.json").read_text())
    output = run_cli("test", "--root", dataset_root, "-t", "drawn_people", *arguments)
    assert json.loads(Path(output_directory, "seeds.json").read_text()) == expected
    assert format_expected_cell(seeds_directory) in output
    assert format_expected_cell(seeds_directory) in run_cli("report", output_directory)


def test_evaluation_rejects_unfinished_seeds(seeds_directory, run_cli):
    (seeds_directory / "seeds.json").unlink()
    assert "no seeds.json; finish" in run_cli("test", "--weights", seeds_directory, fails=True)


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"../other": {}}'])
def test_evaluation_rejects_malformed_summary(text, run_cli):
    Path("seeds").mkdir()
    Path("seeds/seeds.json").write_text(text)
    assert "seeds.json: malformed" in run_cli("test", "--weights", "seeds", fails=True)
