"""The built-in batch augmentations."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from haa_plugin.transforms.augmentation import AUGMENTATIONS

SHAPE = (200, 3, 64, 32)


def apply_augmentation(name, images, share=1, seed=0):
    torch.manual_seed(seed)
    return AUGMENTATIONS.build({"name": name, "share": share})(images, np.random.default_rng(seed))


@pytest.mark.parametrize("name", ["darkness", "colour", "blur", "framing", "cut", "occlusion"])
@settings(max_examples=15)
@given(st.integers(0, 99), st.integers(8, 40))
def test_augmentation_changes_only_selected_images_deterministically(name, seed, height):
    images = torch.rand(16, 3, height, 9, generator=torch.Generator().manual_seed(seed))
    original = images.clone()
    augmented = apply_augmentation(name, images, 0.5, seed)
    assert torch.equal(images, original)
    assert torch.equal(augmented, apply_augmentation(name, images, 0.5, seed))
    assert 0 <= augmented.min() <= augmented.max() <= 1 + 1e-6
    assert (augmented != images).flatten(1).any(1).tolist() == (np.random.default_rng(seed).random(16) < 0.5).tolist()


def test_low_light_darkens_its_fraction_of_images():
    gray = torch.full((400, 3, 16, 8), 0.5)
    dimmed = apply_augmentation("low_light", gray, 0.25)
    is_changed = (dimmed != gray).flatten(1).any(1)
    gains = dimmed[is_changed].mean((1, 2, 3)) / 0.5
    assert 80 < is_changed.sum() < 120
    assert 0.11 < gains.min() < 0.15
    assert 0.45 < gains.max() < 0.52


def test_darkness_spans_documented_gains():
    gains = apply_augmentation("darkness", torch.ones(SHAPE)).mean((1, 2, 3))
    assert 0.06 < gains.min() < 0.1
    assert 0.5 < gains.max() < 0.7


def test_cut_keeps_upper_body_in_half_of_images():
    ramp = torch.linspace(0, 1, 64)[:, None].expand(SHAPE)
    top, bottom = apply_augmentation("cut", ramp)[:, 0, [0, -1], 0].unbind(1)
    assert (bottom - top).min() > 0.27
    assert 0.4 < ((top < 0.07) & (bottom < 0.85)).float().mean() < 0.65


def test_blur_removes_high_frequencies():
    noise = torch.rand(8, 3, 64, 32)
    assert apply_augmentation("blur", noise).std() < 0.6 * noise.std()


def test_color_shift_preserves_hue():
    red = torch.tensor([0.7, 0.2, 0.2])[:, None, None].expand(200, 3, 4, 4)
    assert (apply_augmentation("colour", red).argmax(1) == 0).all()


def test_occlusion_covers_part_of_each_image():
    images = (torch.arange(200) >= 100).float()[:, None, None, None].expand(SHAPE)
    covered_fractions = ((apply_augmentation("occlusion", images) - images).abs() > 0.1).float().mean((1, 2, 3))
    assert 0.2 < covered_fractions.mean() < 0.4
    assert covered_fractions.max() < 0.75
