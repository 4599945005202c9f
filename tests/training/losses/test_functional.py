import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torchreid.losses import CrossEntropyLoss, TripletLoss

from haa_plugin.training.losses.functional import affinity_loss, box_loss, circle_loss, identity_loss, triplet_loss

PIDS = torch.arange(4).repeat(3)


def test_triplet_loss_matches_torchreid():
    heads = list(torch.randn(3, 12, 7))
    expected = np.mean([TripletLoss(1.2)(features, PIDS) for features in heads])
    assert triplet_loss(heads, PIDS, 1.2).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("pids", [[0, 0, 1, 1], [0, 0, 0, 0]])
def test_triplet_loss_is_finite_on_large_duplicates(dtype, pids):
    features = torch.full((4, 2048), 300.0, dtype=dtype, requires_grad=True)
    loss = triplet_loss([features], torch.tensor(pids), 1.2)
    loss.backward()
    assert loss.isfinite()
    assert features.grad.isfinite().all()


def test_identity_loss_matches_torchreid():
    heads = list(torch.randn(3, 12, 7))
    expected = np.mean([CrossEntropyLoss(7, use_gpu=False)(logits, PIDS) for logits in heads])
    assert identity_loss(heads, PIDS).item() == pytest.approx(expected, rel=1e-5)


def test_box_loss_matches_equation_10():
    assert box_loss(torch.ones(3, 4), torch.full((3, 4), 0.5)) == 3 * 4 * 0.25 / (2 * 3)


@given(st.integers(0, 99), st.lists(st.integers(0, 3), min_size=2, max_size=9))
def test_circle_loss_matches_the_paper(seed, pids):
    features = torch.randn(len(pids), 5, generator=torch.Generator().manual_seed(seed), requires_grad=True)
    expected = 0
    for anchor, anchor_pid in enumerate(pids):
        pairs = list(zip(pids, torch.cosine_similarity(features[anchor], features, 1).tolist(), strict=True))
        del pairs[anchor]
        positive = sum(math.exp(-32 * max(1.25 - s, 0) * (s - 0.75)) for pid, s in pairs if pid == anchor_pid)
        negative = sum(math.exp(32 * max(s + 0.25, 0) * (s - 0.25)) for pid, s in pairs if pid != anchor_pid)
        expected += math.log1p(positive * negative) / len(pids)
    loss = circle_loss(features, torch.tensor(pids))
    loss.backward()
    assert loss.item() == pytest.approx(expected, rel=1e-3, abs=1e-4)
    assert features.grad.isfinite().all()


def test_affinity_loss_matches_the_kl_divergence():
    student = F.normalize(torch.randn(5, 4))
    teacher = F.normalize(torch.randn(5, 9))
    total = 0
    for anchor in range(5):
        others = [index for index in range(5) if index != anchor]
        student_probs = (student[others] @ student[anchor] / 0.1).softmax(0)
        teacher_probs = (teacher[others] @ teacher[anchor] / 0.1).softmax(0)
        total += (teacher_probs * (teacher_probs / student_probs).log()).sum().item()
    assert affinity_loss(student, teacher).item() == pytest.approx(total / 5, rel=1e-4)
