"""The base class and the registry of batch augmentations."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from torch import Tensor

from haa_plugin.utils.device import to_device
from haa_plugin.utils.registry import ClassRegistry
from haa_plugin.utils.validation import Probability, validate_arguments

AUGMENTATIONS: ClassRegistry["Augmentation"] = ClassRegistry("augmentation", ["haa_plugin.transforms.degradations"])


class Augmentation(ABC):
    """Transforms a random subset of each training batch, on its device. A subclass implements :meth:`apply`.

    Defining a subclass registers it for configs: ``class MotionBlur(Augmentation)`` as ``motion_blur``, unless it is
    defined as ``class MotionBlur(Augmentation, name="other")``. A built-in name raises ``HAAError``.

    Args:
        share: The probability that an image is transformed.
    """

    config_name: ClassVar[str]

    def __init_subclass__(cls, name: str | None = None, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        cls.config_name = AUGMENTATIONS.register(cls, name)

    @validate_arguments
    def __init__(self, share: Probability = 0.5) -> None:
        self.share = share

    @abstractmethod
    def apply(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        """Transform every image.

        Args:
            images: (N, 3, H, W) RGB images in [0, 1].
            rng: A random generator. A run resumes exactly if all randomness comes from it or from torch.

        Returns:
            Images of the same shape and range.
        """

    def __call__(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        """Return the (N, 3, H, W) ``images`` with each one transformed with probability ``share``."""
        selected_indices = np.flatnonzero(rng.random(len(images)) < self.share)
        if not len(selected_indices):
            return images
        indices = to_device(selected_indices, images)
        return images.index_copy(0, indices, self._apply_to_subset(images, indices, rng))

    def _apply_to_subset(self, batch: Tensor, indices: Tensor, rng: np.random.Generator) -> Tensor:
        return self.apply(batch[indices], rng)
