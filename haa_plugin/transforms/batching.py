"""Decoding of images into uint8 tensor batches, with torch's vectorized resize."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from torch import Tensor

from haa_plugin.io.image import ImageLike, iterate_arrays
from haa_plugin.layers import pixels
from haa_plugin.utils.constants import Size


def read_batches(images: Iterable[ImageLike], size: Size, batch_size: int, thread_count: int = 0) -> Iterator[Tensor]:
    """Decode and resize images on a thread pool.

    Args:
        images: Paths, PIL images or RGB arrays.
        size: The output (height, width).
        batch_size: The number of images per batch. The last batch may be smaller.
        thread_count: The number of decoding threads, or 0 for the default.

    Yields:
        Channels-last (N, 3, height, width) uint8 tensors on the CPU.

    Raises:
        HAAError: If an image is invalid. The message gives its path or index.
    """

    def shrink_image(image: np.ndarray) -> np.ndarray:
        """Downscale at once to bound memory. Upscaling is faster for a batch."""
        return resize_array(image, size) if image.size > 3 * size[0] * size[1] else image

    arrays = iterate_arrays(images, shrink_image, batch_size, thread_count)
    while batch := list(islice(arrays, batch_size)):
        if len({array.shape for array in batch}) > 1:
            batch = [resize_array(array, size) for array in batch]
        yield pixels.resize_batch(pixels.stack_images(batch), size)


def resize_array(image: np.ndarray, size: Size) -> np.ndarray:
    """Resize an (H, W, 3) uint8 ``image`` to ``size``, giving the same pixels as ``read_batches``."""
    return pixels.resize_batch(pixels.stack_images([image]), size)[0].permute(1, 2, 0).numpy()
