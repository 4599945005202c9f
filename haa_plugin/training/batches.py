"""Training batches: from the image cache where that is equivalent, and otherwise from the user's data loader."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from haa_plugin import distributed
from haa_plugin.datasets.image_cache import ImageCache
from haa_plugin.datasets.samples import get_paths
from haa_plugin.datasets.validation import ImageDigest
from haa_plugin.errors import HAAError
from haa_plugin.io.metadata import ImageRecord
from haa_plugin.layers import pixels
from haa_plugin.transforms.torchreid_batched import BatchedTorchreidTransforms
from haa_plugin.utils.threads import get_thread_count

_LOADER_OPTIONS = ("num_workers", "collate_fn", "pin_memory", "worker_init_fn", "multiprocessing_context")


class Batch(NamedTuple):
    """One training batch.

    Attributes:
        images: (N, 3, H, W), normalized.
        pids: (N,) identity labels.
        cameras: (N,) camera labels.
        indices: (N,) indices into the training set.
        in_black: (N,) clothing labels, if the model has a clothing gate.
    """

    images: Tensor
    pids: Tensor
    cameras: Tensor
    indices: Tensor
    in_black: Tensor | None = None


def load_images(loader: DataLoader, batch_indices: list[list[int]]) -> Iterator[Tensor]:
    """Yield the (N, 3, H, W) images that ``loader`` would give for each list of indices."""
    options = {name: getattr(loader, name) for name in _LOADER_OPTIONS}
    if loader.num_workers and not loader.multiprocessing_context and sys.platform == "linux":
        # Python's default would run the user's script again, and import torch in every worker of every epoch.
        options["multiprocessing_context"] = "fork"
    for batch in DataLoader(loader.dataset, batch_sampler=batch_indices, **options):
        yield torch.cat(batch["img"]) if isinstance(batch["img"], list) else batch["img"]


class TrainingBatches:
    """The batches that a loader's sampler selects. Under ``torchrun`` each rank takes its slice of every batch.

    Args:
        loader: The training loader. Its dataset's ``data`` lists ``(path, pid, camid, ...)`` records.
        samples: The same records as samples.
        transforms: The batched equivalent of the loader's transforms, or None to read through the loader.
        device: The device of the batches.

    Raises:
        HAAError: If the batch size cannot be filled, or cannot be divided among the ranks.
    """

    def __init__(
        self,
        loader: DataLoader,
        samples: Sequence[ImageRecord],
        transforms: BatchedTorchreidTransforms | None,
        device: torch.device,
    ) -> None:
        self.loader = loader
        self.samples = list(samples)
        self.transforms = transforms
        self.device = device
        self.batch_size = cast(int, loader.batch_size)
        self.instance_count: int | None = getattr(loader.sampler, "num_instances", None)
        labels = [record[1:3] for record in cast(Any, loader.dataset).data]
        self.pids, self.cameras = torch.tensor(labels, device=device).unbind(1)
        self.in_black: Tensor | None = None
        self._image_cache: ImageCache | None = None

        world_size = distributed.get_world_size()
        divisor = (self.instance_count or 1) * world_size
        if world_size > 1 and self.batch_size % divisor:
            raise HAAError(
                f"the batch size is the total of {world_size} processes and must be a multiple of {divisor}, "
                f"got {self.batch_size}"
            )
        if self.batch_size < 2 * world_size or not len(self.sample_batch_indices()):
            raise HAAError(
                f"{len(samples)} training images cannot fill a batch of {self.batch_size}, with at least 2 per process"
            )

    def load_image_cache(self, image_digests: Mapping[str, ImageDigest]) -> str:
        """Fill the image cache if it can be used, and return a description of how images are loaded."""
        if not self.transforms:
            return "torchreid's own loader, because the dataset or its transforms are customized"
        paths = get_paths(self.samples)
        shapes = (image_digests[path].shape for path in paths)
        thread_count = self.loader.num_workers
        self._image_cache = ImageCache(paths, shapes, self.transforms.size, self.device, threads=thread_count)
        storage = "streaming" if self._image_cache.pixels is None else f"images cached on {self.device.type}"
        return f"fast loader, {storage}, decoded on {thread_count or get_thread_count()} threads"

    def sample_batch_indices(self) -> Tensor:
        """Return this rank's (steps, batch size) indices for one epoch. Samplers use the global generators."""
        rows = [list(map(int, row)) for row in self.loader.batch_sampler or () if len(row) == self.batch_size]
        all_indices = torch.tensor(rows, dtype=torch.long).view(-1, self.batch_size)
        return all_indices.chunk(distributed.get_world_size(), 1)[distributed.get_rank()]

    def iterate_batches(
        self, batch_indices: Tensor, rng: np.random.Generator, *, low_resolution: bool = False
    ) -> Iterator[Batch]:
        """Yield one batch per row of ``batch_indices``. ``low_resolution`` scales each side by 2/3."""
        image_batches = self._iterate_images(batch_indices, rng, low_resolution)
        for row, images in zip(batch_indices.to(self.device), image_batches, strict=True):
            indices = row.repeat(len(images) // len(row))  # k_tfm gives several copies of each image
            in_black = None if self.in_black is None else self.in_black[indices]
            yield Batch(images, self.pids[indices], self.cameras[indices], indices, in_black)

    def _iterate_images(
        self, batch_indices: Tensor, rng: np.random.Generator, low_resolution: bool
    ) -> Iterator[Tensor]:
        if self._image_cache and self.transforms:
            transforms = self.transforms
            if low_resolution:
                transforms = replace(transforms, size=pixels.get_reduced_size(transforms.size))
            for images in self._image_cache.iterate_batches(batch_indices):
                yield transforms(images, rng)
            return
        for images in load_images(self.loader, batch_indices.tolist()):
            images = images.to(self.device, non_blocking=True)
            yield pixels.resize_batch(images, pixels.get_reduced_size(images.shape[2:])) if low_resolution else images
