import torch
from torch.utils.data import DataLoader
from torchreid.data.transforms import build_transforms

from helpers import open_dataset


def test_dataset_loads_in_spawned_worker(dataset_root):
    dataset = open_dataset("drawn_people", dataset_root, transform=build_transforms(32, 16)[1])
    (batch,) = DataLoader(dataset, 12, num_workers=1, multiprocessing_context="spawn")
    assert torch.equal(batch["img"][3], dataset[3]["img"])
