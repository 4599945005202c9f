from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import haa_plugin
from haa_plugin import Extractor
from haa_plugin.adaptation.self_training import SelfTrainingTask
from haa_plugin.datasets.synthetic.dataset import generate_synthetic_dataset
from haa_plugin.io.discovery import list_images
from haa_plugin.io.image import read_image, write_image
from helpers import are_state_dicts_equal, as_batch, read_state_dict, update_bn_statistics


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Unseen identities on two cameras, of which the second has a strong color cast."""
    directory = tmp_path_factory.mktemp("site")
    generate_synthetic_dataset(directory, seed=5, train=16, test=12, cameras=2, shots=4)
    for path in directory.rglob("*_c2_*"):
        write_image(path, (read_image(path) * [0.6, 0.8, 0.6] + [0, 0, 90]).astype(np.uint8))
    return directory


@pytest.fixture(scope="module")
def initial_weights(run_directory):
    return run_directory / "model.pth"


@pytest.fixture(scope="module")
def self_trained_weights(initial_weights, site, tmp_path_factory):
    path = tmp_path_factory.mktemp("adapted") / "model.pth"
    haa_plugin.adapt(site / "train", path, weights=initial_weights, epochs=2)
    return path


def compute_map(weights, site):
    splits = [list_images(site / split) for split in ("query", "gallery")]
    labels = [
        [path.stem.removeprefix("b_").split("_")[field] for path in paths] for field in (0, 1) for paths in splits
    ]
    return haa_plugin.evaluate(*map(Extractor(weights), splits), *labels).mAP


def test_quick_adaptation_removes_the_camera_direction(initial_weights, site, run_cli):
    output = run_cli("adapt", site / "train", "--weights", initial_weights, "--quick", "--out", "quick.pth")
    assert "128 images, 2 cameras and no tracks" in output
    extractor = Extractor(initial_weights, precision="fp32")
    camera_means = [extractor(sorted(site.glob(f"train/*_c{camera}_*"))).mean(0) for camera in (1, 2)]
    direction = F.normalize(camera_means[0] - camera_means[1], dim=0)
    assert (Extractor("quick.pth", precision="fp32")(list_images(site / "query")) @ direction).abs().max() < 0.02
    assert compute_map("quick.pth", site) > compute_map(initial_weights, site)


def test_adapt_rejects_an_existing_output(site, run_cli):
    Path("existing.pth").touch()
    assert "already exists" in run_cli("adapt", site / "train", "--out", "existing.pth", fails=True)


def test_adapt_rejects_too_few_images(self_trained_weights, site, run_cli):
    output = run_cli("adapt", site / "query", "--weights", self_trained_weights, "--out", "out.pth", fails=True)
    assert "requires at least 100" in output


def test_adapt_copies_an_in_domain_model(initial_weights, site, run_cli):
    batch = as_batch(list_images(site / "train"), (96, 32))
    haa_plugin.save_model(update_bn_statistics(haa_plugin.load_model(initial_weights), batch), "in_domain.pth")
    assert "unchanged" in run_cli("adapt", site / "train", "--weights", "in_domain.pth", "--out", "out.pth")
    assert Path("out.pth").read_bytes() == Path("in_domain.pth").read_bytes()


def test_self_training_resumes_bit_identically(initial_weights, self_trained_weights, site, run_cli, monkeypatch):
    command = ("adapt", site / "train", "--weights", initial_weights, "--epochs", 2, "--out", "resumed.pth")
    original_step = SelfTrainingTask.train_step

    def stop_in_second_epoch(task, batch):
        if Path("resumed.pth.unfinished/log.txt").exists():
            raise KeyboardInterrupt
        return original_step(task, batch)

    with monkeypatch.context() as patch:
        patch.setattr(SelfTrainingTask, "train_step", stop_in_second_epoch)
        assert "clusters" in run_cli(*command, fails=True)
    assert "Resuming" in run_cli(*command)
    assert are_state_dicts_equal(read_state_dict(self_trained_weights), read_state_dict("resumed.pth"))


def test_self_training_removes_its_work_directory(self_trained_weights):
    assert list(self_trained_weights.parent.iterdir()) == [self_trained_weights]


def test_self_training_updates_the_streams_but_not_the_localizer(initial_weights, self_trained_weights):
    initial = read_state_dict(initial_weights)
    adapted = read_state_dict(self_trained_weights)
    changed = {key.split(".")[0] for key in initial if not torch.equal(initial[key], adapted[key])}
    assert {"stream", "head_stream"} <= changed
    assert "localizer" not in changed


def test_self_training_images_are_rejected_as_a_test_set(self_trained_weights, site, run_cli):
    assert "trained on" in run_cli("test", "--weights", self_trained_weights, "-t", site / "train", fails=True)
