"""What the re-identification trainer needs of its training and evaluation data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from haa_plugin.datasets.samples import Splits
from haa_plugin.datasets.validation import ImageDigest
from haa_plugin.evaluation.feature_cache import FeatureCache
from haa_plugin.inference.extractor import Extractor
from haa_plugin.models.base import Model
from haa_plugin.training.batches import TrainingBatches


class DataModule(ABC):
    """The sources and targets of a run, with their sampler and transforms."""

    @property
    @abstractmethod
    def input_size(self) -> tuple[int, int]:
        """The height and width that images are resized to."""

    @abstractmethod
    def set_input_format(self, model: Model) -> None:
        """Record in ``model`` the input size and normalization that it is about to be trained with."""

    @abstractmethod
    def get_targets(self) -> dict[str, Splits]:
        """Return the evaluation datasets by name. A single-shot dataset has all its gallery trials."""

    @abstractmethod
    def validate(self, training_image_hashes: Sequence[int] = ()) -> dict[str, ImageDigest]:
        """Run the checks of ``haa data check`` across all sources and targets.

        Args:
            training_image_hashes: The images that the model or its teacher was already trained on.

        Returns:
            The digest of every image, by path.

        Raises:
            HAAError: If an image is unreadable, a target cannot be evaluated, or test data leaks into training.
        """

    @abstractmethod
    def build_batches(self, device: torch.device) -> TrainingBatches:
        """Return the source of training batches on ``device``."""

    @abstractmethod
    def describe(self, batches: TrainingBatches, image_digests: Mapping[str, ImageDigest]) -> dict[str, object]:
        """Return plain values that identify the training data, and that do not change when its directories move."""

    @abstractmethod
    def build_feature_cache(
        self, extractor: Extractor, extract_features: Callable[[Tensor], Tensor] | None, *, flip: bool
    ) -> FeatureCache:
        """Return the features of the targets' images, computed on demand.

        Args:
            extractor: Runs the model. It also reads the files, unless the test transforms are customized.
            extract_features: Replaces the model: from a normalized (N, 3, H, W) batch to (N, D) features.
            flip: Whether each image's feature is averaged with that of its mirror image.
        """
