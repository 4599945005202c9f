import os
import shutil
from pathlib import Path

import pytest

import haa_plugin
from haa_plugin.datasets import validation
from haa_plugin.datasets.registry import read_splits
from haa_plugin.datasets.samples import Splits
from haa_plugin.errors import HAAError
from haa_plugin.io.image import read_image, write_image
from haa_plugin.io.metadata import ImageRecord
from helpers import build_data_manager, build_engine, build_train_command, write_random_images


def write_dataset(directory, pattern, pids):
    write_random_images(
        directory, [pattern.format(p=pid, c=camera, k=shot) for pid in pids for camera in (1, 2) for shot in range(2)]
    )


def build_short_train_command(*arguments):
    return build_train_command(".", "out", "train.max_epoch", 1, "train.batch_size", 8, *arguments)


def write_identity_leak():
    write_dataset("data/train", "{p}_c{c}_{k}.png", range(1, 9))
    write_dataset("data/test", "{p}_c{c}_{k}.png", (8, 9))


def write_image_leak():
    write_dataset("data/train", "{p}_c{c}_{k}.png", range(1, 9))
    write_dataset("data/test", "{p}_c{c}_{k}.png", (9, 10))
    write_image(Path("data/test/9_c1_1.bmp"), read_image("data/train/1_c1_0.png"))


def write_duplicate_query():
    write_dataset("data/train", "p{p}/{c}{k}.png", range(1, 9))
    write_dataset("data/gallery", "p{p}/{c}{k}.png", (9, 10))
    shutil.copytree("data/gallery/p9", "data/query/p9")


@pytest.mark.parametrize(
    ("write_leak", "message"),
    [
        (write_identity_leak, "'8' is in both training and test"),
        (write_image_leak, "identical to the training image"),
        (write_duplicate_query, "its own copy"),
    ],
)
def test_validation_rejects_leak_at_every_entry_point(write_leak, message, run_directory, build_tiny_model, run_cli):
    write_leak()
    arguments = ("--weights", run_directory / "model.pth", "-t", "data")
    for command in (
        ["data", "check", "data"],
        build_short_train_command("-s", "data"),
        ["test", *arguments],
        ["report", *arguments],
    ):
        assert message in run_cli(*command, fails=True)
    haa_plugin.register_dataset("test_custom", "data")
    engine = build_engine(build_tiny_model("resnet18_global", 8), build_data_manager(".", sources="test_custom"))
    for call in (lambda: engine.run("log", max_epoch=1), lambda: engine.run("log", test_only=True), engine.test):
        with pytest.raises(HAAError, match=message):
            call()
    assert not list(Path().glob("**/metrics.json"))


def test_validation_rejects_identity_leak_between_datasets(run_cli):
    write_dataset("source", "{p}/{c}{k}.png", ("ann", "bob", "cy", "di", "ed", "flo"))
    write_dataset("target", "test/{p}/{c}{k}.png", ("ann", "bob", "cy", "zed"))
    assert "is in both training and test" in run_cli(
        *build_short_train_command("-s", "source", "-t", "target"), fails=True
    )


def test_validation_rejects_training_images_of_loaded_weights(run_directory, dataset_root, run_cli):
    write_dataset("source", "{p}/{c}{k}.png", ("ann", "bob", "cy", "di", "ed", "flo"))
    shutil.copytree(dataset_root / "drawn_people/train", "target/test")
    for command in (
        ["test", "--weights", run_directory / "model.pth", "-t", "target"],
        ["test", "--weights", run_directory / "last.pth", "-t", "target"],
        build_short_train_command("-s", "source", "-t", "target", "model.load_weights", run_directory / "model.pth"),
    ):
        assert "identical to one that these weights were trained on" in run_cli(*command, fails=True)


@pytest.mark.parametrize(
    ("duplicate_count", "published", "is_rejected"), [(1, True, False), (1, False, True), (2, True, True)]
)
def test_validation_allows_few_duplicates_in_published_dataset(duplicate_count, published, is_rejected):
    write_random_images(".", [f"{pid}_{camera}.png" for pid in range(100) for camera in "01"])
    query, gallery = ([ImageRecord(f"{pid}_{camera}.png", str(pid), camera) for pid in range(100)] for camera in "01")
    for pid in range(duplicate_count):
        shutil.copy(f"{pid}_0.png", f"{pid}_1.png")
    _, errors = validation.find_dataset_errors([], {"target": Splits([], query, gallery, published=published)})
    assert bool(errors) == is_rejected


@pytest.mark.real_data
def test_validation_accepts_market1501():
    splits = read_splits("market1501", os.environ["HAA_DATA"])
    _, errors = validation.find_dataset_errors(splits.train, {"market1501": splits})
    assert not errors
