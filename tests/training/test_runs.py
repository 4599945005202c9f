"""A run's directory is never overwritten or left corrupt."""

import errno
import os
import shutil
import threading
from pathlib import Path

import pytest
import torch

from haa_plugin.io.files import lock_directory
from haa_plugin.training.runs import RunDirectory
from helpers import are_state_dicts_equal, build_data_manager, build_engine, build_train_command, read_state_dict


def test_run_with_other_settings_changes_no_file(run_directory, dataset_root, run_cli):
    directory = Path(shutil.copytree(run_directory, "copy"))
    contents = {path: path.read_bytes() for path in directory.iterdir()}
    output = run_cli(*build_train_command(dataset_root, directory, "train.lr", 0.1), fails=True)
    assert "train.lr was 0.0004, now 0.1" in output
    assert contents == {path: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("name", "message"),
    [("model.pth", "holds a different run"), ("metrics.json", "metrics.json, which this run did not write")],
)
def test_run_rejects_results_of_other_run(name, message, run_directory, dataset_root, run_cli):
    Path("out").mkdir()
    shutil.copy(run_directory / name, "out")
    assert message in run_cli(*build_train_command(dataset_root, "out", "train.seed", 2), fails=True)


def test_run_does_not_overwrite_user_config(dataset_root, run_cli):
    Path("out").mkdir()
    Path("out/config.yaml").write_text("# my notes")
    assert "a file that it did not write" in run_cli(*build_train_command(dataset_root, "out"), fails=True)


def test_run_rejects_locked_directory(dataset_root, run_cli):
    with lock_directory(Path("out")):
        assert "another run is writing" in run_cli(*build_train_command(dataset_root, "out"), fails=True)


def test_full_disk_keeps_last_checkpoint(run_directory, dataset_root, run_cli, monkeypatch):
    def sync_or_fail(descriptor):
        if Path("out/last.pth").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    command = build_train_command(dataset_root, "out")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync_or_fail)
        assert "last.pth: cannot write (No space left on device)" in run_cli(*command, fails=True)
    assert not list(Path("out").glob(".*.tmp"))
    assert "Resuming after epoch 1" in run_cli(*command)
    if not torch.cuda.is_available():
        assert are_state_dicts_equal(read_state_dict("out/model.pth"), read_state_dict(run_directory / "model.pth"))


def test_training_continues_while_checkpoint_is_written(dataset_root, build_tiny_model, monkeypatch):
    model = build_tiny_model("resnet18_global", 8)
    steps = threading.Semaphore(0)
    observations = {}
    model.stream.register_forward_hook(lambda *_: steps.release() if model.training else None)

    def write_slowly(directory, state_dict, state, write=RunDirectory._write_checkpoint):
        if state["epoch"] == 1:
            weight = state_dict["stream.backbone.net.conv1.0.weight"]
            initial_weight = weight.clone()
            observations["all steps ran"] = all(steps.acquire(timeout=20) for _ in range(4))  # two per epoch
            observations["copy is unchanged"] = torch.equal(initial_weight, weight)
        write(directory, state_dict, state)

    monkeypatch.setattr(RunDirectory, "_write_checkpoint", write_slowly)
    manager = build_data_manager(dataset_root, train_sampler="RandomSampler", batch_size_train=24)
    build_engine(model, manager).run("log", max_epoch=2)
    assert observations == {"all steps ran": True, "copy is unchanged": True}
