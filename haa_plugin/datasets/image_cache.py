"""A cache of decoded training images on the device, which streams from disk when they do not fit."""

import os
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from haa_plugin.transforms.batching import read_batches
from haa_plugin.utils.constants import Size
from haa_plugin.utils.threads import prefetch_batches

DECODING_BATCH_SIZE = 256
ASSUMED_MEMORY_BYTES = 8 * 2**30
"""For platforms without ``os.sysconf``."""


def get_memory_budget(device: torch.device) -> int:
    """Return a quarter of the memory of ``device`` in bytes. Host memory is divided among the local ranks."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory // 4
    total_bytes = ASSUMED_MEMORY_BYTES
    if hasattr(os, "sysconf"):
        total_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return total_bytes // 4 // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


class ImageCache:
    """Serves uint8 batches of images by index.

    Args:
        paths: The image files.
        shapes: The (height, width) of each file.
        size: The (height, width) to resize to. Images that all have one smaller size are not resized.
        device: The device of the cache and the batches.
        budget: The maximum size of the cache in bytes. Defaults to ``get_memory_budget(device)``.
        threads: The number of decoding threads, or 0 for the default.

    Attributes:
        pixels: The (len(paths), H, W, 3) uint8 cache, or ``None`` if the images exceed ``budget`` and are streamed.
    """

    def __init__(
        self,
        paths: Sequence[str],
        shapes: Iterable[Size],
        size: Size,
        device: torch.device,
        *,
        budget: int | None = None,
        threads: int = 0,
    ) -> None:
        self.paths = paths
        self.device = device
        self.thread_count = threads
        self.size = size
        (height, width), *other_shapes = set(shapes)
        if not other_shapes and height * width < size[0] * size[1]:
            self.size = (height, width)

        self.pixels = None
        if budget is None:
            budget = get_memory_budget(device)
        if 3 * len(paths) * self.size[0] * self.size[1] <= budget:
            self.pixels = torch.empty(len(paths), *self.size, 3, dtype=torch.uint8, device=device)
            batches = read_batches(paths, self.size, DECODING_BATCH_SIZE, self.thread_count)
            for destination, batch in zip(self.pixels.split(DECODING_BATCH_SIZE), batches, strict=True):
                destination.copy_(batch.permute(0, 2, 3, 1))

    def iterate_batches(self, indices: Tensor) -> Iterator[Tensor]:
        """Iterate over batches of images.

        Args:
            indices: (batch_count, N) indices into ``paths``.

        Yields:
            One (N, 3, H, W) uint8 batch on the device per row of ``indices``.
        """
        if self.pixels is not None:
            for batch_indices in indices.to(self.device):
                yield self.pixels[batch_indices].permute(0, 3, 1, 2)
            return
        paths = [self.paths[index] for index in indices.flatten().tolist()]
        for batch in prefetch_batches(read_batches(paths, self.size, indices.shape[1], self.thread_count)):
            yield batch.to(self.device, non_blocking=True)
