"""torchreid's training transforms, applied to a whole batch on its device."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torchvision import transforms as T

from haa_plugin.layers import boxes, pixels
from haa_plugin.torchreid_compat import api
from haa_plugin.transforms.crops import sample_boxes
from haa_plugin.utils import device
from haa_plugin.utils.constants import IMAGENET_MEAN, IMAGENET_STD, Size


@dataclass
class BatchedTorchreidTransforms:
    """A batched equivalent of a pipeline from torchreid's ``build_transforms``.

    Attributes:
        size: The output's height and width.
        mean: The normalization mean.
        std: The normalization standard deviation.
        flip: The probability of a horizontal flip.
        translation: The probability of torchreid's ``Random2DTranslation``.
        jitter: The brightness and contrast ranges, if any.
        erasing: torchreid's ``RandomErasing``, if any, whose parameters are used.
    """

    size: Size
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD
    flip: float = 0
    translation: float = 0
    jitter: T.ColorJitter | None = None
    erasing: Any = None

    @classmethod
    def from_torchreid(cls, transform: Any) -> Self | None:
        """Return the equivalent of torchreid's ``transform``, or ``None`` if it has an unsupported step or order."""
        supported_order = [
            T.Resize,
            T.RandomHorizontalFlip,
            api.transforms.Random2DTranslation,
            T.ColorJitter,
            T.ToTensor,
            T.Normalize,
            api.transforms.RandomErasing,
        ]
        pipeline = list(transform.transforms) if type(transform) is T.Compose else []
        steps = {type(step): step for step in pipeline}
        if [type(step) for step in pipeline] != [step_type for step_type in supported_order if step_type in steps]:
            return None
        resize, flip, translation, jitter, to_tensor, normalize, erasing = (
            steps.get(step_type) for step_type in supported_order
        )
        if not (resize and to_tensor and normalize) or isinstance(resize.size, int) or len(resize.size) != 2:
            return None
        size = (resize.size[0], resize.size[1])
        if resize.interpolation != T.InterpolationMode.BILINEAR or (
            translation and (translation.height, translation.width) != size
        ):
            return None
        if jitter and (jitter.saturation or jitter.hue):
            return None
        return cls(
            size,
            normalize.mean,
            normalize.std,
            flip.p if flip else 0,
            translation.p if translation else 0,
            jitter,
            erasing,
        )

    @property
    def is_deterministic(self) -> bool:
        """Whether it only resizes and normalizes."""
        return not (self.flip or self.translation or self.jitter or self.erasing)

    def __call__(self, batch: Tensor, rng: np.random.Generator) -> Tensor:
        """Augment an (N, 3, H, W) uint8 ``batch`` of any size to a normalized (N, 3, *size) float32 batch.

        All random parameters are drawn on the CPU, so nothing synchronizes with the device.
        """
        count = len(batch)
        to_device = partial(device.to_device, like=batch)
        if self.flip:
            batch = torch.where(to_device(rng.random((count, 1, 1, 1)) < self.flip), batch.flip(3), batch)
        batch = pixels.resize_batch(batch.contiguous(memory_format=torch.channels_last), self.size).float()
        if len(indices := np.flatnonzero(rng.random(count) < self.translation)):
            crop_boxes = sample_boxes(np.full((len(indices), 2), 1 / 1.125), rng)
            batch[to_device(indices)] = boxes.crop_images(batch[to_device(indices)], to_device(crop_boxes), self.size)
        if self.jitter:
            ranges = (factor_range or (1, 1) for factor_range in (self.jitter.brightness, self.jitter.contrast))
            brightness, contrast = (to_device(rng.uniform(low, high, (count, 1, 1, 1))) for low, high in ranges)
            batch = batch.mul_(brightness).clamp_(0, 255)
            mean_luma = (batch.mean((2, 3)) @ to_device(np.array([0.299, 0.587, 0.114])))[:, None, None, None]
            batch = batch.mul_(contrast).add_(mean_luma * (1 - contrast)).clamp_(0, 255)
        batch = pixels.normalize_pixels(batch, self.mean, self.std)
        if self.erasing:
            erased_mask = boxes.compute_coverage(to_device(self._sample_erased_boxes(count, rng)), self.size) > 0.5
            batch = torch.where(erased_mask, to_device(np.array(self.erasing.mean, float))[:, None, None], batch)
        return batch

    def _sample_erased_boxes(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Sample random erasing's (count, 4) boxes: the first of 100 attempts that fits, or an empty box."""
        image_size = np.array(self.size[::-1])
        erasing = self.erasing
        area = rng.uniform(erasing.sl, erasing.sh, (count, 100)) * image_size.prod()
        ratio = rng.uniform(erasing.r1, 1 / erasing.r1, (count, 100))
        box_sizes = np.sqrt(np.stack([area / ratio, area * ratio], 2)).round()
        fits = (box_sizes < image_size).all(2)
        is_erased = fits.any(1) & (rng.random(count) < erasing.probability)
        box_sizes = box_sizes[np.arange(count), fits.argmax(1)] * is_erased[:, None]
        top_left = np.floor(rng.random((count, 2)) * (image_size - box_sizes + 1))
        return np.hstack([top_left, top_left + box_sizes]) / np.tile(image_size, 2)
