import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from haa_plugin.datasets.registry import read_splits
from haa_plugin.io.image import read_image
from haa_plugin.transforms import corruptions

RNGS = st.builds(np.random.RandomState, st.integers(0, 9999))
COORDINATE_IMAGES = st.builds(
    lambda height, width: np.dstack([*np.mgrid[:height, :width], np.full((height, width), 255)]).astype(np.uint8),
    st.integers(60, 200),
    st.integers(40, 100),
)


def read_images(samples):
    return np.stack([read_image(sample.path) for sample in samples]).astype(float)


@given(COORDINATE_IMAGES, RNGS)
def test_upper_body_crop_keeps_40_to_60_percent(image, rng):
    cropped = corruptions.crop_upper_body(image, rng)
    assert np.array_equal(cropped, image[: len(cropped)])
    assert 0.39 < len(cropped) / len(image) < 0.61


@given(COORDINATE_IMAGES, RNGS)
def test_edge_crop_removes_20_to_40_percent_along_one_axis(image, rng):
    cropped = corruptions.crop_random_edge(image, rng)
    top, left = map(int, cropped[0, 0, :2])
    height, width = cropped.shape[:2]
    assert np.array_equal(cropped, image[top : top + height, left : left + width])
    assert 0.59 < cropped.size / image.size < 0.83
    assert height == image.shape[0] or width == image.shape[1]


@given(COORDINATE_IMAGES, RNGS)
def test_occluder_covers_30_to_50_percent_and_never_the_top(image, rng):
    is_covered = (corruptions.add_occluder(image, rng) != image).any(2)
    assert 0.28 < is_covered.mean() < 0.52
    assert is_covered[-1].any()
    assert not is_covered[0].all()


def test_dark_dataset_follows_the_sensor_model(dataset_root):
    original = read_images(read_splits("market1501", dataset_root).gallery) / 255
    dark = read_images(read_splits("market1501_dark", dataset_root).gallery) / 255
    is_bright = original > 0.5
    electrons = 5000 * dark[is_bright] ** 2.2
    expected = 150 * original[is_bright] ** 2.2
    assert electrons.mean() == pytest.approx(expected.mean(), rel=0.01)
    assert ((electrons - expected) / np.sqrt(expected + 4)).std() == pytest.approx(1, abs=0.05)


def test_dark_dataset_keeps_the_training_split(dataset_root):
    assert read_splits("market1501_dark", dataset_root).train == read_splits("market1501", dataset_root).train


@pytest.mark.parametrize("name", ["market1501_dark", "market1501_night"])
def test_low_light_noise_is_independent_of_the_root(name, dataset_root, writable_dataset_root):
    original, copied = (read_images(read_splits(name, root).query) for root in (dataset_root, writable_dataset_root))
    assert np.array_equal(original, copied)


def test_night_dataset_is_warm_and_differs_from_dark(dataset_root):
    names = ("market1501", "market1501_night", "market1501_dark")
    day, night, dark = (read_images(read_splits(name, dataset_root).query) for name in names)
    red, green, blue = night.mean((0, 1, 2)) / day.mean((0, 1, 2))
    assert 0.4 > red > green > blue > 0.1
    assert np.abs(night - dark).mean() > 3
