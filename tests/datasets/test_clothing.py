import os
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from haa_plugin.datasets import clothing
from haa_plugin.datasets.registry import read_splits
from haa_plugin.datasets.samples import from_records, get_paths, group_by_identity
from haa_plugin.io.image import read_image, write_image
from helpers import build_data_manager, build_train_command


@pytest.fixture
def attribute_root(writable_dataset_root):
    """A dataset root whose attribute file is correct, except for test identity 11."""
    tables = {
        split: {
            "image_index": np.array([f"{pid:04d}" for pid in range(first_pid, first_pid + 6)], object),
            "upblack": upblack,
            "upwhite": [1, 2, 1, 1, 1, 1],
        }
        for split, first_pid, upblack in [("train", 1, [2, 1, 2, 1, 2, 1]), ("test", 7, [2, 1, 2, 1, 1, 1])]
    }
    savemat(writable_dataset_root / "market1501" / "market_attribute.mat", {"market_attribute": tables})
    return writable_dataset_root


@pytest.fixture(scope="module")
def samples(dataset_root):
    """Odd pids wear black."""
    return read_splits("market1501", dataset_root).train


@pytest.mark.parametrize(("color", "expected_pids"), [("black", {7, 9}), ("white", {8})])
def test_attribute_labels_select_queries(color, expected_pids, attribute_root):
    name = f"market1501_{color}"
    target = build_data_manager(attribute_root, targets=name).test_dataset[name]
    assert {record[1] for record in target["query"]} == expected_pids
    assert len(target["gallery"]) == 24


def test_labels_survive_merging_sources(attribute_root):
    records = build_data_manager(attribute_root, sources=["market1501", "drawn_people"]).train_loader.dataset.train
    labels = clothing.label_clothing(from_records(records))
    assert set(labels.origins) == {"attribute file", "dataset"}
    assert labels.in_black == [int(Path(record[0]).name.removeprefix("b_")[:4]) % 2 == 1 for record in records]


@pytest.mark.parametrize("gain", [0.15, 0.3, 0.6, 1])
def test_torso_labels_are_exposure_invariant(gain, samples):
    dimmed_samples = [sample._replace(path=f"{index}.png") for index, sample in enumerate(samples)]
    for sample, dimmed in zip(samples, dimmed_samples, strict=True):
        write_image(Path(dimmed.path), (read_image(sample.path) * float(gain)).round().astype(np.uint8))
    expected = [int(sample.pid) % 2 == 1 for sample in samples]
    assert clothing.label_clothing(dimmed_samples) == (expected, ["model-labelled"] * 36, "black")


def test_csv_labels_take_precedence(samples):
    Path("labels.csv").write_text(f"File;Clothing\n{Path(samples[0].path).name};Other\n")
    labels = clothing.label_clothing(samples[:2], "labels.csv")
    assert (labels.in_black, labels.origins) == ([False, True], ["csv", "model-labelled"])


def test_label_command_reports_agreement_and_writes_usable_csv(attribute_root, run_cli):
    command = ("data", "label", "market1501", "--root", attribute_root, "--out", "labels.csv")
    output = run_cli(*command)
    assert "6 of 6 training identities" in output
    assert "5 of 6 test identities" in output
    assert "already exists" in run_cli(*command, fails=True)
    overrides = ("data.sources", "market1501", "haa.clothing_csv", "labels.csv", "train.max_epoch", 1)
    assert "(csv: 36)" in run_cli(*build_train_command(attribute_root, "out", *overrides))


@pytest.mark.real_data
def test_torso_labels_agree_with_market1501_attributes():
    queries = read_splits("market1501", os.environ["HAA_DATA"]).query
    ground_truth = clothing.read_attribute_labels(get_paths(queries))
    predictions = clothing.predict_torso_labels(queries)
    assert (
        np.mean(
            [ground_truth[group[0].path] == predictions[group[0].path] for group in group_by_identity(queries).values()]
        )
        > 0.9
    )
