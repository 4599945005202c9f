"""The training loop: resuming, extending, divergence, fp16 and several processes."""

import math
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import haa_plugin
from haa_plugin import HAAError
from haa_plugin.training.runs import RunDirectory
from helpers import (
    HAA,
    are_state_dicts_equal,
    build_data_manager,
    build_engine,
    build_train_command,
    copy_state_dict,
    read_metrics,
    read_state_dict,
    run_subprocess,
)

EXTENDED_COSINE = np.array([(1 + math.cos(math.pi * epoch / 6)) / 2 for epoch in (3, 4, 5)])


def read_learning_rates(directory):
    return [point.value for point in EventAccumulator(directory).Reload().Scalars("Train/lr")]


def test_killed_run_resumes_bit_identically(dataset_root, run_cli):
    command = list(map(str, build_train_command(dataset_root, "killed", "train.max_epoch", 5, "haa.device", "cpu")))
    process = subprocess.Popen([*HAA, *command], stdout=subprocess.DEVNULL)
    while not Path("killed/last.pth").exists() and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -9
    assert not Path("killed/model.pth").exists()
    assert "Resuming after epoch" in run_cli(*command)
    run_cli(*command, "data.save_dir", "uninterrupted")
    assert are_state_dicts_equal(read_state_dict("killed/model.pth"), read_state_dict("uninterrupted/model.pth"))
    assert read_metrics("killed") == read_metrics("uninterrupted")


@pytest.mark.parametrize(
    "extra",
    [["haa.low_light", 0.5, "haa.lookalikes", 1], ["data.k_tfm", 2, "data.workers", 0]],
    ids=["cache", "loader"],
)
def test_mid_epoch_checkpoint_resumes_bit_identically(extra, dataset_root, run_cli, monkeypatch):
    overrides = ("train.max_epoch", 2, "haa.device", "cpu", "data.height", 48, "data.width", 16, *extra)
    command = build_train_command(dataset_root, "resumed", *overrides)

    def save_and_interrupt(directory, state_dict, save=RunDirectory.save, **state):
        save(directory, state_dict, **state)
        if (state["epoch"], state["step"]) == (1, 1):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RunDirectory, "save", save_and_interrupt)
        run_cli(*command, "haa.checkpoint_minutes", 1e-9, fails=True)
    assert "Resuming after step 1 of epoch 2" in run_cli(*command)
    run_cli(*command, "data.save_dir", "uninterrupted")
    assert are_state_dicts_equal(read_state_dict("resumed/model.pth"), read_state_dict("uninterrupted/model.pth"))
    assert torch.load("resumed/model.pth")["history"] == torch.load("uninterrupted/model.pth")["history"]


def test_finished_run_extends_along_longer_schedule(run_directory, dataset_root, run_cli):
    shutil.copytree(run_directory, "out", ignore=shutil.ignore_patterns("events*"))
    output = run_cli(*build_train_command(dataset_root, "out", "train.max_epoch", 6))
    assert "epoch 3/6" not in output
    assert "(separate)" not in output
    assert "epoch 4/6 (joint)" in output
    assert Path("out/model-epoch3.pth").read_bytes() == (run_directory / "model.pth").read_bytes()
    assert len(torch.load("out/model.pth")["history"]) == 6
    assert read_learning_rates("out") == pytest.approx(0.0004 * EXTENDED_COSINE)


def test_finished_run_cannot_be_shortened(run_directory, dataset_root, run_cli):
    shutil.copytree(run_directory, "out")
    assert "max_epoch was 3, now 2" in run_cli(
        *build_train_command(dataset_root, "out", "train.max_epoch", 2), fails=True
    )


def test_resume_in_other_directory_uses_new_learning_rate(run_directory, dataset_root, run_cli):
    overrides = ("train.max_epoch", 6, "train.lr", 0.0001, "model.resume", run_directory / "last.pth")
    run_cli(*build_train_command(dataset_root, "out", *overrides))
    assert read_learning_rates("out") == pytest.approx(0.0001 * EXTENDED_COSINE)


def test_non_finite_loss_stops_run_and_keeps_checkpoint(dataset_root, build_tiny_model):
    model = build_tiny_model("resnet18_global", 8)
    engine = build_engine(model, build_data_manager(dataset_root))
    model.stream.register_forward_pre_hook(lambda _, inputs: inputs[0] * torch.nan if engine.epoch else None)
    with pytest.raises(HAAError, match=r"not finite in epoch 2.*last\.pth is the last good"):
        engine.run("log", max_epoch=3)
    assert all(value.isfinite().all() for value in read_state_dict("log/last.pth").values())


@pytest.fixture
def single_step_manager(dataset_root):
    return build_data_manager(dataset_root, height=32, width=16, batch_size_train=32)


def test_single_fp16_step_updates_weights(single_step_manager, build_tiny_model):
    model = build_tiny_model("resnet18_global", 8)
    initial_weights = copy_state_dict(model.classifier)
    build_engine(model, single_step_manager, precision="fp16").run("log", max_epoch=1)
    assert not are_state_dicts_equal(initial_weights, copy_state_dict(model.classifier))


def test_fp16_overflow_at_every_scale_is_reported(single_step_manager, build_tiny_model):
    class OverflowLoss(haa_plugin.Loss):
        def forward(self, outputs, batch):
            return 1e30 * outputs.feature[:, 0].sum()

    engine = build_engine(
        build_tiny_model("resnet18_global", 8), single_step_manager, precision="fp16", losses=[OverflowLoss()]
    )
    with pytest.raises(HAAError, match="overflow in fp16"):
        engine.run("log", max_epoch=1)


def test_two_processes_resume_and_evaluate_like_one(dataset_root, run_cli):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    torchrun += ["--standalone", "--local-addr", "127.0.0.1"]
    command = build_train_command(
        dataset_root, "out", "haa.device", "cpu", "train.fixbase_epoch", 1, "haa.precision", "fp32"
    )
    output = run_subprocess(*torchrun, Path(__file__).parents[1] / "interrupted.py", *command)
    assert "ranks agree" in output
    assert output.count("Resuming after epoch 2") == 1
    assert "Training on 2 x cpu" in output
    run_cli("test", "--config-file", "out/config.yaml", "data.save_dir", "single", "--weights", "out/model.pth")
    assert read_metrics("single")["drawn_people"] == pytest.approx(read_metrics("out")["drawn_people"])
