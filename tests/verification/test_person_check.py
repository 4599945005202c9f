"""The model-free check of person crops."""

import cv2
import numpy as np
import pytest

from haa_plugin.transforms import corruptions
from haa_plugin.verification.person_check import is_plausible_crop


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda image, _: image,
        corruptions.darken_image,
        corruptions.simulate_night,
        corruptions.crop_upper_body,
        corruptions.crop_random_edge,
    ],
)
def test_is_plausible_crop_accepts_pedestrians(synthetic_images, corrupt):
    rng = np.random.RandomState(0)
    assert all(is_plausible_crop(corrupt(np.asarray(image), rng)) for image in synthetic_images.images)


@pytest.mark.parametrize(("level", "noise"), [(0, 0), (3, 2), (128, 0), (128, 10), (128, 60), (253, 2)])
def test_is_plausible_crop_rejects_flat_and_noise(level, noise):
    image = np.random.default_rng(0).normal(level, noise, (128, 64, 3)).clip(0, 255).astype(np.uint8)
    assert not is_plausible_crop(image)


def test_is_plausible_crop_rejects_smooth_shading():
    assert not is_plausible_crop(np.broadcast_to(np.arange(60, 188, dtype=np.uint8)[:, None, None], (128, 64, 3)))


@pytest.mark.parametrize("size", [(1280, 720), (640, 480), (352, 288), (200, 64)])
def test_is_plausible_crop_rejects_landscape_frames(synthetic_images, size):
    assert not is_plausible_crop(cv2.resize(np.asarray(synthetic_images.images[0]), size))


def test_is_plausible_crop_accepts_large_portrait_crop(synthetic_images):
    assert is_plausible_crop(cv2.resize(np.asarray(synthetic_images.images[0]), (640, 1280)))


def test_is_plausible_crop_rejects_single_pixel():
    assert not is_plausible_crop(np.zeros((1, 1, 3), np.uint8))
