"""The re-identification task: stages, warm-up, frozen layers, compilation and the GPU's branches."""

import copy
import re

import pytest
import torch
import torchreid
from fake_cuda import emulate_cuda

import haa_plugin
from haa_plugin import HAAEngine, HAAError
from haa_plugin.training.runs import RunDirectory
from haa_plugin.training.tasks import reid
from helpers import (
    are_state_dicts_equal,
    build_data_manager,
    build_engine,
    build_train_command,
    copy_state_dict,
    read_state_dict,
)

ONE_EPOCH = ("train.max_epoch", 1, "haa.precision", "fp32", "train.print_freq", 1, "data.height", 48, "data.width", 16)


@pytest.mark.parametrize(("name", "module_name"), [("haa_resnet18", "fusion.gate"), ("pmn_pcb", "join")])
def test_fusion_trains_only_in_joint_stage(name, module_name, dataset_root, build_tiny_model, monkeypatch):
    model = build_tiny_model(name, 8)
    module = model.get_submodule(module_name)
    states = [copy_state_dict(module)]
    monkeypatch.setattr(RunDirectory, "save", lambda *_, **__: states.append(copy_state_dict(module)))
    build_engine(model, build_data_manager(dataset_root), apart=0.5).run("log", max_epoch=2)
    assert are_state_dicts_equal(states[0], states[1])
    assert not are_state_dicts_equal(states[0], states[2])


def test_warmup_multiplies_scheduler_learning_rates(dataset_root, build_tiny_model):
    model = build_tiny_model("resnet18_global", 8)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    learning_rates = []
    optimizer.register_step_pre_hook(lambda *_: learning_rates.append(optimizer.param_groups[0]["lr"]))
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    manager = build_data_manager(dataset_root, train_sampler="RandomSampler", batch_size_train=24, height=32, width=16)
    HAAEngine(manager, model, optimizer, scheduler=scheduler, warmup=1 / 3, precision="fp32").run("log", max_epoch=3)
    assert learning_rates == pytest.approx([0.001, 0.051, 0.1, 0.1, 0.05, 0.05])


def test_fixbase_epochs_match_torchreid(dataset_root, run_cli, monkeypatch):
    command = build_train_command(
        dataset_root, "out", *ONE_EPOCH, "train.max_epoch", 2, "train.fixbase_epoch", 1, "haa.device", "cpu"
    )
    run_cli(*command)

    def apply_torchreid_rule(task, epoch_index):
        torchreid.engine.Engine.two_stepped_transfer_learning(None, epoch_index, 1, ["classifier"], task.model)

    monkeypatch.setattr(reid.ReIDTask, "_apply_fixbase_epochs", apply_torchreid_rule)
    run_cli(*command, "data.save_dir", "expected")
    assert are_state_dicts_equal(read_state_dict("out/model.pth"), read_state_dict("expected/model.pth"))


@pytest.mark.parametrize(
    ("k_tfm", "options"), [(1, {}), (2, {}), (1, {"working_size": (96, 48)})], ids=["cache", "loader", "working_size"]
)
def test_progressive_resizing_shrinks_only_first_epochs(k_tfm, options, dataset_root, build_tiny_model):
    model = build_tiny_model("resnet18_global", 8, **options)
    engine = build_engine(
        model, build_data_manager(dataset_root, width=48, k_tfm=k_tfm, batch_size_train=32), small_first=1
    )
    sizes = {}
    model.stream.register_forward_pre_hook(
        lambda module, inputs: sizes.update({engine.epoch: inputs[0].shape[2:]} if module.training else {})
    )
    engine.run("log", max_epoch=2)
    assert sizes == {0: (64, 32), 1: (96, 48)}
    assert haa_plugin.load_model("log/model.pth").input_size == (96, 48)


def test_frozen_blocks_are_unchanged_and_stop_backward_pass(dataset_root, build_tiny_model):
    model = build_tiny_model("dinov2_global", 8, backbone="test_vit")
    net = model.stream.backbone.net
    initial_weights = copy_state_dict(net)
    blocks_with_gradient = set()
    for block in net.blocks:
        block.register_forward_hook(
            lambda block, _, output: blocks_with_gradient.add(block) if output.requires_grad else None
        )
    engine = HAAEngine(build_data_manager(dataset_root), model, torch.optim.AdamW(model.parameters()), frozen_blocks=2)
    engine.run("log", max_epoch=1)
    changed_names = {name for name, value in net.named_parameters() if not value.cpu().equal(initial_weights[name])}
    assert changed_names == {name for name in initial_weights if re.match(r"blocks\.[2-9]|norm", name)}
    assert blocks_with_gradient == set(net.blocks[2:])


@pytest.mark.parametrize(("backbone", "message"), [("test_resnet", "a ViT"), ("test_vit", r"frozen_blocks.*\b6\b")])
def test_frozen_blocks_must_exist(backbone, message, dataset_root, build_tiny_model):
    model = build_tiny_model("dinov2_global", 8, backbone=backbone)
    with pytest.raises(HAAError, match=message):
        build_engine(model, build_data_manager(dataset_root), frozen_blocks=7).run("log", max_epoch=1)


def test_fake_cuda_rejects_mixed_devices():
    with emulate_cuda(), pytest.raises(RuntimeError, match="mixes devices"):
        torch.ones(2).cuda() + torch.ones(2)


@pytest.mark.parametrize(
    "extra",
    [
        ("haa.brighten", True, "haa.augmentations", "[darkness,colour,blur,framing,cut,occlusion]", "haa.clip_grad", 1),
        ("haa.alignment", "joints", "haa.hallucinate", True, "haa.localizer", "joints", "haa.fusion", "visibility"),
    ],
)
def test_gpu_steps_mix_no_devices_and_do_not_synchronize(extra, dataset_root, run_cli):
    with emulate_cuda() as synchronizations:
        assert "Training on 1 x cuda" in run_cli(*build_train_command(dataset_root, "out", *ONE_EPOCH, *extra))
    assert max(synchronizations.values()) == 1, synchronizations  # once in an epoch of three steps


def test_compiled_step_has_eager_gradients_in_mixed_precision(dataset_root, build_tiny_model, monkeypatch):
    monkeypatch.setattr(
        torch, "compile", lambda module, compile=torch.compile, **_: compile(module, backend="aot_eager")
    )
    manager = build_data_manager(dataset_root, batch_size_train=32, height=32, width=16)
    initial_model = build_tiny_model("resnet18_global", 8, "triplet")
    gradients = []
    for mode in ("never", "always"):
        model = copy.deepcopy(initial_model)
        build_engine(model, manager, compile=mode, precision="bf16", weight_circle=1).run(mode, max_epoch=1)
        gradients.append(model.classifier["of_global"][0].weight.grad)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-6)


@pytest.fixture
def engine_arguments(dataset_root, build_tiny_model, monkeypatch):
    """Return a model and a data manager, with a compiler whose backend fails."""

    def raise_error(*_):
        raise RuntimeError("no compiler here")

    def compile_and_fail(module, compile=torch.compile, **_):
        return lambda *_: compile(lambda tensor: tensor + 1, backend=raise_error)(torch.ones(1))

    monkeypatch.setattr(torch, "compile", compile_and_fail)
    return build_tiny_model("resnet18_global", 8), build_data_manager(dataset_root, height=32, width=16)


def test_compiler_failure_is_error_when_requested(engine_arguments):
    with pytest.raises(HAAError, match="cannot compile"):
        build_engine(*engine_arguments, compile="always").run("log", max_epoch=1)


def test_compiler_failure_falls_back_in_auto_mode(engine_arguments, monkeypatch, capsys):
    monkeypatch.setattr(reid, "should_compile", lambda *_: True)
    build_engine(*engine_arguments).run("log", max_epoch=1)
    assert "continues in eager mode" in capsys.readouterr().out


def test_user_compiled_model_records_input_size(build_tiny_model, images):
    model = build_tiny_model("resnet18_global", 8).train()
    torch.compile(model, backend="eager")(images)[0].sum().backward()
    assert model.input_size == (128, 64)
