"""The cache of decoded training images."""

import torch

from haa_plugin.datasets.image_cache import ImageCache
from haa_plugin.io.discovery import list_images


def test_image_cache_streams_same_batches_when_over_budget(dataset_root):
    paths = [str(path) for path in list_images(dataset_root / "drawn_people/train")]
    indices = torch.randperm(48).view(4, 12)
    cached = ImageCache(paths, [(128, 64)], (96, 32), torch.device("cpu"))
    streamed = ImageCache(paths, [(128, 64)], (96, 32), torch.device("cpu"), budget=0)
    assert cached.pixels is not None
    assert streamed.pixels is None
    assert torch.equal(
        torch.stack(list(cached.iterate_batches(indices))), torch.stack(list(streamed.iterate_batches(indices)))
    )
