import os

import numpy as np
import pytest

from haa_plugin.datasets.registry import read_splits
from haa_plugin.io.image import read_image
from haa_plugin.layers import pixels
from helpers import open_dataset


@pytest.mark.parametrize("condition", ["dusk", "upper", "cut", "occluded"])
def test_query_corruption_is_deterministic_and_keeps_gallery(condition, dataset_root, writable_dataset_root):
    clean = read_splits("market1501", dataset_root)
    corrupted = read_splits(f"market1501_{condition}", dataset_root)
    relocated = read_splits(f"market1501_{condition}", writable_dataset_root)
    assert (corrupted.train, corrupted.gallery) == (clean.train, clean.gallery)
    for original, query, relocated_query in zip(clean.query, corrupted.query, relocated.query, strict=True):
        assert (query.pid, query.camera) == (original.pid, original.camera)
        assert not np.array_equal(read_image(query.path), read_image(original.path))
        assert np.array_equal(read_image(query.path), read_image(relocated_query.path))


def test_dark_protocol_is_deterministic_and_keeps_training_split(dataset_root, writable_dataset_root):
    dark = read_splits("market1501_dark", dataset_root)
    relocated = read_splits("market1501_dark", writable_dataset_root)
    assert dark.train == read_splits("market1501", dataset_root).train
    assert np.array_equal(read_image(dark.gallery[0].path), read_image(relocated.gallery[0].path))


def test_crop_protocol_images_match_their_boxes(dataset_root):
    names = ("market1501", "cropmarket1501_s25_o50", "cropmarket1501_s25_o50_true")
    for original, crop, aligned in zip(*(read_splits(name, dataset_root).query for name in names), strict=True):
        x1, y1, x2, y2 = (np.array(crop.crop) * [64, 128, 64, 128]).round().astype(int)
        assert np.array_equal(read_image(crop.path), read_image(original.path)[y1:y2, x1:x2])
        expected = np.full((128, 64, 3), pixels.MEAN_COLOR)
        expected[y1:y2, x1:x2] = read_image(crop.path)
        assert np.array_equal(read_image(aligned.path), expected)


@pytest.mark.real_data
@pytest.mark.parametrize(("name", "identity_count"), [("market1501_black", 109), ("market1501_white", 208)])
def test_color_protocol_selects_market1501_queries(name, identity_count):
    subset = open_dataset(name, os.environ["HAA_DATA"])
    market1501 = open_dataset("market1501", os.environ["HAA_DATA"])
    assert len({record[1] for record in subset.query}) == identity_count
    assert set(subset.gallery) == set(market1501.gallery)
    assert set(subset.query) < set(market1501.query)
    assert len(subset.train) == 12936
