"""Conversion of user input to the normalized batches that a model takes."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import batched
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
from PIL import Image
from tqdm import tqdm

from haa_plugin.errors import HAAError
from haa_plugin.io.image import ImageLike, iterate_arrays, resize_image
from haa_plugin.models.config import ModelConfig
from haa_plugin.utils.threads import prefetch_batches

if TYPE_CHECKING:
    import torch
    from torch import Tensor

type Images = ImageLike | Iterable[ImageLike] | Tensor


def is_tensor(value: object) -> TypeGuard[Tensor]:
    """Return whether ``value`` is a torch tensor, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


@dataclass(frozen=True)
class BatchReader:
    """Decodes, resizes and normalizes images for a model.

    Attributes:
        model_config: Provides the input size and the normalization.
        batch_size: The maximum number of images per batch.
        device: The device of the torch backend, whose inputs torch resizes and normalizes. ``None`` for the other
            backends, whose inputs Pillow and NumPy prepare. The two differ only by rounding.
        show_progress: Whether to show a progress bar on a terminal.
        is_input_size_known: If false, the input size is only a default, and a tensor input keeps its own size.
    """

    model_config: ModelConfig
    batch_size: int
    device: torch.device | None = None
    show_progress: bool = False
    is_input_size_known: bool = True

    def __call__(self, images: Images) -> Iterator[Tensor]:
        """Read images as tensors.

        Args:
            images: One image, an iterable of images, or a normalized (N, 3, H, W) or (3, H, W) tensor.

        Returns:
            Normalized (N, 3, H, W) float32 batches on the device.

        Raises:
            HAAError: If an image is invalid or a tensor is not normalized.
        """
        import torch

        from haa_plugin.layers import pixels
        from haa_plugin.transforms.batching import read_batches

        size = self.model_config.input_size
        if isinstance(images, torch.Tensor):
            self._validate_tensor(images)
            if not self.is_input_size_known:
                size = (images.shape[-2], images.shape[-1])
            chunks = images.detach().reshape(-1, *images.shape[-3:]).split(self.batch_size)
            device = self.device or "cpu"
            return (pixels.resize_batch(chunk.to(device, torch.float32), size) for chunk in chunks if len(chunk))
        if self.device is None:
            return map(torch.from_numpy, self.read_arrays(images))
        batches = read_batches(self._iterate_images(images), size, self.batch_size)
        if self.device.type == "cuda":
            batches = prefetch_batches(batch.pin_memory() for batch in batches)
        mean, std = self.model_config.normalization
        return (pixels.normalize_pixels(batch.to(self.device, non_blocking=True), mean, std) for batch in batches)

    def read_arrays(self, images: Images) -> Iterator[np.ndarray]:
        """Read images as NumPy arrays, for a backend other than torch.

        Args:
            images: One image, an iterable of images, or a normalized (N, 3, H, W) or (3, H, W) tensor.

        Yields:
            Normalized (N, 3, H, W) float32 batches.

        Raises:
            HAAError: If an image is invalid or a tensor is not normalized.
        """
        if is_tensor(images):
            yield from (batch.numpy() for batch in self(images))
            return
        offset, scale = np.array(self.model_config.normalization, np.float32)[:, :, None, None] * 255
        arrays = iterate_arrays(self._iterate_images(images), self.resize_image, self.batch_size)
        for batch_arrays in batched(arrays, self.batch_size):
            batch = np.stack(batch_arrays).transpose(0, 3, 1, 2).astype(np.float32, order="C")
            batch -= offset
            batch /= scale
            yield batch

    def resize_image(self, image: np.ndarray) -> np.ndarray:
        """Resize an (H, W, 3) uint8 ``image`` to the input size. The result has the same feature as ``image``."""
        if self.device is None:
            return resize_image(image, self.model_config.input_size)
        from haa_plugin.transforms.batching import resize_array

        return resize_array(image, self.model_config.input_size)

    def _iterate_images(self, images: Images) -> Iterable[ImageLike]:
        is_single_array = isinstance(images, np.ndarray) and images.ndim in (0, 2, 3)
        if is_single_array or isinstance(images, str | os.PathLike | Image.Image) or not isinstance(images, Iterable):
            images = [images]  # type: ignore[list-item]
        if self.show_progress:
            images = tqdm(images, "features", leave=False, disable=None)
        return images  # type: ignore[return-value]

    def _validate_tensor(self, images: Tensor) -> None:
        has_image_shape = images.ndim in (3, 4) and images.shape[-3] == 3 and 0 not in images.shape[-2:]
        if not has_image_shape or not images.is_floating_point():
            raise HAAError(
                f"a tensor must be a normalized (N, 3, H, W) batch, got {tuple(images.shape)} {images.dtype}"
            )
        if not images.numel():
            return
        mean, std = np.array(self.model_config.normalization)
        black_level = (-mean / std).min()
        white_level = ((1 - mean) / std).max()
        minimum, maximum = (value.item() for value in images.detach().aminmax())
        # Raw pixels are never negative, and a normalized image without negative values has a maximum above 1.
        is_byte_range = minimum >= -0.01 and maximum > 1.1 * white_level
        is_unit_range = minimum >= -0.01 and black_level < 0 and 0 < maximum <= 1.01
        is_bounded = max(-minimum, maximum) <= 8 * max(-black_level, white_level)  # false for NaN
        if is_byte_range or is_unit_range or not is_bounded:
            raise HAAError(
                f"the tensor is not normalized: its values range from {minimum:.3g} to {maximum:.3g}. "
                f"Pass (pixel / 255 - {mean.tolist()}) / {std.tolist()}, or uint8 arrays"
            )
