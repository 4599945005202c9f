"""A cache of features by image path, so that datasets that share images extract them once."""

import math
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import IO, Self

import numpy as np
import torch
from torch import Tensor

from haa_plugin import distributed
from haa_plugin.evaluation.scoring import FeatureFunction
from haa_plugin.inference.extractor import Extractor
from haa_plugin.inference.pooling import pool_features

CHUNK_SIZE = 4096
"""The approximate number of images whose features one process holds in memory during extraction."""


def extract_branch_features(
    read_batches: Callable[[Sequence[str]], Iterable[Tensor]],
    run_model: Callable[[Iterable[Tensor]], dict[str, Tensor]],
    paths: Sequence[str],
    *,
    flip: bool,
) -> dict[str, Tensor]:
    """Extract the features of image files.

    Args:
        read_batches: Maps paths to (N, 3, H, W) batches.
        run_model: Maps batches to CPU features by branch name.
        paths: The image files.
        flip: Whether to pool each image's feature with that of its horizontal flip.

    Returns:
        (len(paths), D) features by branch name.
    """
    branches = run_model(read_batches(paths))
    if not flip:
        return branches
    flipped_branches = run_model(batch.flip(3) for batch in read_batches(paths))
    image_ids = np.tile(np.arange(len(paths)), 2)
    return {
        name: torch.from_numpy(pool_features(torch.cat([features, flipped_branches[name]]).numpy(), image_ids))
        for name, features in branches.items()
    }


class FeatureCache:
    """Extract each path's features once, and store them in temporary files.

    A branch is in memory only while it is used. Under ``torchrun``, the ranks share the extraction.

    Args:
        extract: Maps paths to features by branch name.
        batch_size: The batch size of ``extract``.
    """

    def __init__(self, extract: FeatureFunction, batch_size: int = 1) -> None:
        self.extract = extract
        self.batch_size = batch_size
        self.row_indices: dict[str, int] = {}
        self.files: dict[str, IO[bytes]] = {}

    @classmethod
    def from_extractor(cls, extractor: Extractor, *, flip: bool = False) -> Self:
        """Create a cache over ``extractor``. ``flip`` pools each feature with that of the flipped image."""
        return cls(partial(extract_branch_features, extractor.read, extractor.run, flip=flip), extractor.batch_size)

    def __call__(self, paths: Sequence[str]) -> Mapping[str, Tensor]:
        """Return a lazy mapping from branch name to (len(paths), D) features."""
        new_paths = [path for path in dict.fromkeys(paths) if path not in self.row_indices]
        world_size = distributed.get_world_size()
        # Shards hold complete batches, so that an image's batch and rounding do not depend on the world size.
        batch_count = math.ceil(min(len(new_paths), CHUNK_SIZE * world_size) / (self.batch_size * world_size))
        shard_size = max(1, batch_count) * self.batch_size
        for start in range(0, len(new_paths), shard_size * world_size):
            shard_start = start + distributed.get_rank() * shard_size
            shard = new_paths[shard_start : shard_start + shard_size]
            for shard_paths, branches in distributed.all_gather_object((shard, self.extract(shard) if shard else {})):
                self._append(shard_paths, branches)
        return _LazyBranches(self, [self.row_indices[path] for path in paths])

    def _append(self, paths: Sequence[str], branches: Mapping[str, Tensor]) -> None:
        self.row_indices |= {path: index for index, path in enumerate(paths, len(self.row_indices))}
        for name, features in branches.items():
            if name not in self.files:
                self.files[name] = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self.files[name].close)
            self.files[name].seek(0, os.SEEK_END)
            self.files[name].write(features.float().contiguous().numpy().data)
            self.files[name].flush()


class _LazyBranches(Mapping[str, Tensor]):
    def __init__(self, cache: FeatureCache, row_indices: list[int]) -> None:
        self.cache = cache
        self.row_indices = row_indices

    def __getitem__(self, name: str) -> Tensor:
        stored = np.memmap(self.cache.files[name], np.float32, "r").reshape(len(self.cache.row_indices), -1)
        return torch.from_numpy(np.asarray(stored)[self.row_indices])

    def __iter__(self) -> Iterator[str]:
        return iter(self.cache.files)

    def __len__(self) -> int:
        return len(self.cache.files)
