"""An adapter that presents torchreid's video data manager as an image data manager."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Sampler

from haa_plugin.datasets.tracklets import expand_to_frames
from haa_plugin.errors import HAAError, require_choice
from haa_plugin.torchreid_compat import api
from haa_plugin.torchreid_compat.datasets import ImageDataset


class FrameSampler(Sampler[int]):
    """Yields ``seq_len`` frame indices for each tracklet that a video loader samples.

    Args:
        video_loader: torchreid's training loader.
        tracklet_lengths: The number of frames of each tracklet, whose frames have consecutive indices.
    """

    def __init__(self, video_loader: Any, tracklet_lengths: Sequence[int]) -> None:
        self.batch_sampler = video_loader.batch_sampler
        self.tracklet_lengths = tracklet_lengths
        self.start_indices = np.cumsum([0, *tracklet_lengths])
        self.tracklets_per_batch = video_loader.batch_size
        self.frame_count = video_loader.dataset.seq_len
        self.sample_method = video_loader.dataset.sample_method
        self.num_instances = getattr(video_loader.sampler, "num_instances", 1) * self.frame_count

    def __len__(self) -> int:
        return len(self.batch_sampler) * self.tracklets_per_batch * self.frame_count

    def __iter__(self) -> Iterator[int]:
        for index in chain.from_iterable(self.batch_sampler):
            length = self.tracklet_lengths[index]
            if self.sample_method == "random":
                offsets = np.sort(np.random.choice(length, self.frame_count, replace=length < self.frame_count))
            else:  # the frames are already evenly spaced, and the last one pads a short tracklet
                offsets = np.arange(self.frame_count).clip(max=length - 1)
            yield from (self.start_indices[index] + offsets).tolist()


class FrameManager:
    """A data manager that loads the frames of tracklets. Test frames are evenly spaced, so scores are deterministic.

    Args:
        video_manager: torchreid's ``VideoDataManager``.

    Raises:
        HAAError: If its ``sample_method`` is unsupported, or one of its datasets overrides ``__getitem__``.
    """

    def __init__(self, video_manager: api.DataManager) -> None:
        self.sources = video_manager.sources
        self.targets = video_manager.targets
        self.height = video_manager.height
        self.width = video_manager.width
        self.num_train_pids = video_manager.num_train_pids
        self.transform_te = video_manager.transform_te
        video_loader: Any = video_manager.train_loader
        frame_count = video_loader.dataset.seq_len
        sample_method = video_loader.dataset.sample_method
        require_choice("sample_method for training", sample_method, ("evenly", "random"))
        tracklets = _get_frame_records(video_loader.dataset, "train", frame_count if sample_method == "evenly" else 0)
        sampler = FrameSampler(video_loader, list(map(len, tracklets)))
        self.train_loader = _build_frame_loader(
            video_loader, tracklets, sampler=sampler, batch_size=video_loader.batch_size * frame_count
        )
        self.test_loader = {
            name: {
                split: _build_frame_loader(loader, _get_frame_records(loader.dataset, split, frame_count))
                for split, loader in loaders.items()
            }
            for name, loaders in video_manager.test_loader.items()
        }


def _get_frame_records(dataset: Any, split: str, max_frames: int) -> list[list[api.Record]]:
    if type(dataset).__getitem__ is not api.VideoDataset.__getitem__:
        raise HAAError(f"HAAEngine reads frames itself, and would never call {type(dataset).__name__}.__getitem__")
    return expand_to_frames(dataset.data, split, max_frames)


def _build_frame_loader(video_loader: Any, tracklets: list[list[api.Record]], **arguments: Any) -> DataLoader:
    records = list(chain.from_iterable(tracklets))
    dataset = ImageDataset(records, records, records, transform=video_loader.dataset.transform, verbose=False)
    return DataLoader(dataset, num_workers=video_loader.num_workers, pin_memory=video_loader.pin_memory, **arguments)
