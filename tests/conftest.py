"""Fixtures shared by all tests. Everything runs on synthetic pedestrians, with no download."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import haa_plugin
from haa_plugin.cli import main
from haa_plugin.datasets.synthetic.dataset import generate_synthetic_dataset
from haa_plugin.datasets.synthetic.renderer import generate_synthetic_images
from haa_plugin.io.image import read_image, write_image
from helpers import TINY, as_batch, build_train_command

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    has_market = (Path(os.environ.get("HAA_DATA", "/nonexistent")) / "market1501").is_dir()
    for item in items:
        if "real_data" in item.keywords and not has_market:
            item.add_marker(pytest.mark.skip(reason="HAA_DATA does not contain Market-1501"))
        if "gpu" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no GPU"))


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HAA_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HAA_BACKEND", "torch")  # converting takes seconds, so only the tests of the backends do
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield


@pytest.fixture(autouse=True)
def _isolate_directory_and_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def dataset_root(tmp_path_factory):
    """A torchreid root with a small ``drawn_people``, and other synthetic pedestrians in Market-1501's layout."""
    root = tmp_path_factory.mktemp("root")
    generate_synthetic_dataset(root / "drawn_people", train=8, test=6, cameras=2, shots=3)
    generate_synthetic_dataset(root / "others", seed=1, train=6, test=6, cameras=2, shots=3)
    for split, directory_name in {
        "train": "bounding_box_train",
        "query": "query",
        "gallery": "bounding_box_test",
    }.items():
        directory = root / "market1501" / "Market-1501-v15.09.15" / directory_name
        directory.mkdir(parents=True)
        for path in (root / "others" / split).iterdir():
            image = read_image(path)
            write_image(directory / f"{path.stem.removeprefix('b_')}.jpg", image)
    return root


@pytest.fixture
def writable_dataset_root(dataset_root, tmp_path):
    """A copy that a test may modify."""
    return Path(shutil.copytree(dataset_root, tmp_path / "root"))


@pytest.fixture(scope="session")
def synthetic_images():
    return generate_synthetic_images(48, seed=99)


@pytest.fixture(scope="session")
def images(synthetic_images):
    return as_batch(synthetic_images.images[:4], (128, 64))


@pytest.fixture(scope="session")
def run_directory(dataset_root, tmp_path_factory):
    """The directory of a finished three-epoch run."""
    directory = tmp_path_factory.mktemp("run")
    assert main(list(map(str, build_train_command(dataset_root, directory)))) == 0
    return directory


@pytest.fixture
def build_tiny_model():
    """Builds any variant on a very small backbone."""
    return lambda name="haa_resnet18", *args, **options: haa_plugin.build_model(
        name, *args, pretrained=False, **{**TINY, **options}
    )


@pytest.fixture
def run_cli(capsys):
    """Runs the command in this process, asserts on its exit status and returns its output."""

    def call(*arguments, fails=False):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        output = "".join(capsys.readouterr())
        assert bool(status) == fails, output
        return output

    return call
