"""Reading batches through a user's data loader."""

import sys

import pytest
import torch
from torch.utils.data import DataLoader
from torchreid.data.transforms import build_transforms

from haa_plugin.training.batches import load_images
from helpers import open_dataset


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_load_images_accepts_unpicklable_transform_in_workers(dataset_root):
    dataset = open_dataset("drawn_people", dataset_root, transform=lambda image: build_transforms(32, 16)[1](image))
    (images,) = load_images(DataLoader(dataset, num_workers=1), [[5, 3]])
    assert torch.equal(images[1], dataset[3]["img"])
