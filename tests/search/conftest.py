"""Fixtures of the gallery tests."""

from pathlib import Path

import pytest
import torch

import haa_plugin
from haa_plugin import Extractor, Gallery
from haa_plugin.search import indexes, snapshot
from helpers import TINY, update_bn_statistics, write_random_images


@pytest.fixture(scope="session")
def weights_paths(tmp_path_factory):
    """Two untrained models, with features of different lengths."""
    torch.manual_seed(0)
    paths = [tmp_path_factory.mktemp("weights") / "model.pth" for _ in range(2)]
    for path, dim in zip(paths, (32, 16), strict=True):
        model = haa_plugin.build_model("resnet18_global", pretrained=False, **TINY | {"dim": dim})
        haa_plugin.save_model(update_bn_statistics(model, torch.randn(16, 3, 64, 32)), path)
    return paths


@pytest.fixture(scope="session")
def extractor(weights_paths):
    return Extractor(weights_paths[0], precision="fp32")


@pytest.fixture
def gallery(extractor):
    """An empty `g.db` with a model."""
    with Gallery("g.db", extractor) as gallery:
        yield gallery


@pytest.fixture
def image_paths():
    """Eight different images in `photos/`."""
    write_random_images("photos", [f"{index}.png" for index in range(8)])
    return sorted(Path("photos").absolute().iterdir())


@pytest.fixture
def build_gallery():
    """Creates `g.db` from features, named by their row indices."""

    def build_gallery(features, approximate=False, **metadata):
        gallery = Gallery("g.db", create=True, approximate=approximate)
        gallery.add_features(range(len(features)), features, fingerprint="x", **metadata)
        return gallery

    return build_gallery


@pytest.fixture
def small_approximate_index(monkeypatch):
    monkeypatch.setattr(snapshot, "MIN_APPROXIMATE_SIZE", 1000)
    monkeypatch.setattr(indexes.ApproximateIndex, "MIN_SHORTLIST_SIZE", 300)
