"""Hard identity mining."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import haa_plugin
from haa_plugin.training.samplers.hard_identity_mining import find_nearest_identities, mine_hard_batches
from helpers import build_data_manager, build_engine


@given(st.lists(st.integers(0, 11), min_size=1, max_size=10), st.integers(1, 4), st.integers(1, 15), st.integers(0, 9))
def test_mining_preserves_every_identity_group(identities, instance_count, hard_negative_count, seed):
    pids = torch.tensor(identities * 3).repeat_interleave(instance_count)
    batch_indices = torch.arange(len(pids)).view(-1, 3 * instance_count)
    mined = mine_hard_batches(
        batch_indices,
        pids,
        torch.rand(12, 12).argsort()[:, :5],
        instance_count=instance_count,
        hard_negative_count=hard_negative_count,
        rng=np.random.default_rng(seed),
    )
    assert mined.shape == batch_indices.shape
    assert sorted(mined.view(-1, instance_count).tolist()) == batch_indices.view(-1, instance_count).tolist()


def test_mining_batches_identities_with_similar_classifiers(dataset_root, build_tiny_model):
    model = build_tiny_model("resnet18_global", 8)
    pair_ids = torch.tensor([0, 1, 2, 3, 2, 0, 3, 1])
    model.classifier.of_global[0].weight.data += torch.eye(4, 32)[pair_ids] * torch.arange(1, 9)[:, None]
    batches = []

    class RecordingLoss(haa_plugin.Loss):
        def forward(self, outputs, batch):
            batches.append(batch.pids)
            return outputs.feature.sum() * 0

    manager = build_data_manager(dataset_root, batch_size_train=8, height=32, width=16)
    build_engine(model, manager, lookalikes=1, losses=[RecordingLoss()]).run("log", max_epoch=2)
    assert [(len(pids.unique()), len(pair_ids[pids].unique())) for pids in batches] == [(2, 1)] * 8


def test_mining_requires_identity_sampler(dataset_root, build_tiny_model):
    manager = build_data_manager(dataset_root, train_sampler="RandomSampler")
    with pytest.raises(haa_plugin.HAAError, match="needs a RandomIdentitySampler"):
        build_engine(build_tiny_model("resnet18_global", 8), manager, lookalikes=1).run("log", max_epoch=1)


@pytest.mark.parametrize(
    ("name", "backbone"), [("haa_resnet18", "test_resnet"), ("mgn", "resnet18"), ("pmn_pcb", "test_resnet")]
)
def test_nearest_identities_start_with_identity_itself(name, backbone, build_tiny_model):
    nearest = find_nearest_identities(build_tiny_model(name, 8, backbone=backbone))
    assert nearest.shape == (8, 8)
    assert nearest[:, 0].tolist() == list(range(8))
