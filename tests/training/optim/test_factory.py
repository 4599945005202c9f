"""The optimizers that a config describes."""

import copy

import pytest
import torch
from torch import nn

from haa_plugin.config.resolver import resolve_config
from haa_plugin.training.optim.factory import build_optimizer
from haa_plugin.training.optim.muon import Muon
from haa_plugin.training.optim.param_groups import fuse_optimizer
from haa_plugin.training.tasks.base import OptimizerStep
from helpers import are_state_dicts_equal, build_train_command, copy_state_dict, read_state_dict


def test_adamw_applies_layer_wise_decay(build_tiny_model):
    overrides = {"model.name": "haa_dinov2", "train.lr": 1, "haa.backbone_lr_mult": 0.1, "haa.layer_decay": 0.5}
    model = build_tiny_model("haa_dinov2", backbone="test_vit")
    optimizer = build_optimizer(resolve_config(None, overrides), model)
    rates = {
        parameter: (group["lr"], group["weight_decay"])
        for group in optimizer.param_groups
        for parameter in group["params"]
    }
    net = model.stream.backbone.net
    assert type(optimizer) is torch.optim.AdamW
    assert len(rates) == len(list(model.parameters()))
    assert rates[model.classifier.of_global[0].weight] == (1, 0.05)
    assert rates[net.norm.weight] == (0.1, 0)
    assert [rates[block.mlp.fc1.weight] for block in net.blocks] == [
        (0.1 / 2 ** (5 - index), 0.05) for index in range(6)
    ]
    assert rates[net.pos_embed] == (0.1 / 2**6, 0)


def test_gate_lr_applies_only_to_gate(dataset_root, run_cli):
    run_cli(*build_train_command(dataset_root, "out", "haa.gate_lr", 0.02))
    groups = torch.load("out/last.pth")["optimizer"]["param_groups"]
    assert [len(group["params"]) for group in groups if group["initial_lr"] == pytest.approx(0.02)] == [1]
    assert read_state_dict("out/model.pth")["fusion.gate.weight"].abs().max() > 0.003  # train.lr would reach 0.001


def test_muon_follows_polar_factor_and_matches_adamw_elsewhere():
    layers = nn.ModuleList(nn.Linear(24, 8) for _ in range(2))
    reference_layers = copy.deepcopy(layers)
    for parameter, reference in zip(layers.parameters(), reference_layers.parameters(), strict=True):
        parameter.grad = reference.grad = torch.randn_like(parameter)
    groups = [
        {"params": [layer.weight for layer in layers], "orthogonal": True},
        {"params": [layer.bias for layer in layers]},
    ]
    Muon(groups, lr=0.1, weight_decay=0.5).step()
    torch.optim.AdamW([layer.bias for layer in reference_layers], lr=0.1, weight_decay=0.5).step()
    for layer, reference in zip(layers, reference_layers, strict=True):
        left, _, right = torch.linalg.svd(reference.weight.grad, full_matrices=False)
        direction = (0.95 * reference.weight - layer.weight) / (0.1 * 0.2 * 24**0.5)
        assert (direction - left @ right).norm() < 0.06 * direction.norm()
        assert torch.equal(layer.bias, reference.bias)


def test_fused_optimizer_does_not_synchronize_in_fp16(monkeypatch):
    layer = nn.Linear(3, 1)
    initial_weights = copy_state_dict(layer)
    optimizer = torch.optim.Adam(layer.parameters())
    fuse_optimizer(optimizer)
    monkeypatch.setattr(torch.Tensor, "item", None)
    OptimizerStep(torch.device("cpu"), torch.float16)(optimizer, layer(torch.ones(3)).sum())
    assert not are_state_dicts_equal(initial_weights, copy_state_dict(layer))
