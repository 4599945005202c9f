import random

import numpy as np
import pytest
import torch
from PIL import Image
from torchreid.data.transforms import build_transforms

from haa_plugin.layers import pixels
from haa_plugin.transforms.torchreid_batched import BatchedTorchreidTransforms


@pytest.mark.parametrize("size", [(384, 128), (64, 32)])
def test_batched_resize_matches_torchreid(size, synthetic_images):
    transform = build_transforms(*size)[1]
    image = synthetic_images.images[0]
    actual = BatchedTorchreidTransforms.from_torchreid(transform)(
        pixels.stack_images([image]), np.random.default_rng(0)
    )[0]
    assert (actual - transform(Image.fromarray(image))).abs().max() < 2.1 / 255 / 0.224


@pytest.mark.parametrize("name", ["random_flip", "random_crop", "color_jitter", "random_erase"])
def test_batched_augmentation_has_torchreids_distribution(name, synthetic_images):
    random.seed(0)
    transform = build_transforms(64, 32, [name])[0]
    image = synthetic_images.images[1]
    expected = torch.stack([transform(Image.fromarray(image)) for _ in range(1200)])
    actual = BatchedTorchreidTransforms.from_torchreid(transform)(
        pixels.stack_images([image] * 1200), np.random.default_rng(0)
    )
    tolerance = 0.12 * expected.std(0).mean()
    assert (actual.mean(0) - expected.mean(0)).abs().mean() < tolerance
    assert (actual.std(0) - expected.std(0)).abs().mean() < tolerance


def test_batched_transforms_decline_an_unsupported_step():
    assert BatchedTorchreidTransforms.from_torchreid(build_transforms(64, 32, ["random_patch"])[0]) is None


def test_batched_transforms_decline_another_order():
    transform = build_transforms(64, 32, ["random_flip"])[0]
    transform.transforms.reverse()
    assert BatchedTorchreidTransforms.from_torchreid(transform) is None
