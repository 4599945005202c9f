"""Self-training on pseudo-labels, against a camera-aware memory of cluster centroids (CAP, Wang et al. 2021)."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from haa_plugin.adaptation.unlabeled_dataset import UnlabeledDataset, compute_group_means
from haa_plugin.adaptation.whitening import fit_camera_normalization
from haa_plugin.datasets.image_cache import ImageCache
from haa_plugin.errors import HAAError
from haa_plugin.layers import pixels
from haa_plugin.models.reid_model import ReIDModel
from haa_plugin.torchreid_compat.api import Checkpoint
from haa_plugin.training.tasks.base import Epoch, OptimizerStep, Task
from haa_plugin.transforms.degradations import RandomLowLight, RandomOcclusion, RandomPartialCrop
from haa_plugin.transforms.torchreid_batched import BatchedTorchreidTransforms
from haa_plugin.utils.precision import select_dtype

BATCH_SIZE = 48
LEARNING_RATE = 6e-5
FULL_LR_IMAGE_COUNT = 4000
"""With fewer images the learning rate falls in proportion, or the model would overfit their few identities."""
TEMPERATURE = 0.07
MEMORY_MOMENTUM = 0.7
_CLUSTER_STATE_KEY = "round"
"""Stored in checkpoints."""


class SelfTrainingTask(Task[tuple[Tensor, Tensor]]):
    """Recluster at each epoch, and train on the pseudo-labels.

    BatchNorm statistics stay frozen, since camera normalization already corrects the domain shift.

    Args:
        model: A model with camera normalization.
        dataset: The unlabeled images.
        image_cache: Their decoded pixels, on the training device.
    """

    warmup_fraction = 0.05
    cosine_decay = True

    def __init__(self, model: ReIDModel, dataset: UnlabeledDataset, image_cache: ImageCache) -> None:
        self.device = image_cache.device
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        learning_rate = LEARNING_RATE * min(1, len(dataset.paths) / FULL_LR_IMAGE_COUNT)
        optimizer = torch.optim.AdamW(parameters, learning_rate, weight_decay=0, fused=True)
        super().__init__(model, [optimizer], OptimizerStep(self.device, select_dtype("auto", self.device), clip_grad=5))
        self.model = model
        self.dataset = dataset
        self.image_cache = image_cache
        self.cluster_state: dict[str, Tensor] = {}
        """The fields of this epoch's ``Clusters``, and the (K, D) ``memory`` of their centroids."""

    def _update_clusters(self) -> None:
        features, clusters = fit_camera_normalization(self.model, self.dataset, self.device)
        if len(clusters.cameras) < 2:
            raise HAAError(
                f"self-training requires at least 2 clusters, got {len(clusters.cameras)}; "
                "add more images per identity, or use --quick (epochs=0)"
            )
        is_inlier = clusters.labels >= 0
        memory = F.normalize(compute_group_means(features[is_inlier], clusters.labels[is_inlier]))
        self._set_cluster_state(clusters._asdict() | {"memory": memory})

    def _set_cluster_state(self, values: Mapping[str, Tensor]) -> None:
        self.cluster_state = {name: value.to(self.device) for name, value in values.items()}

    def sample_batch_indices(self, rng: np.random.Generator) -> Tensor:
        if not self.cluster_state:
            self._update_clusters()
        indices = rng.permutation(np.flatnonzero(self.cluster_state["labels"].cpu() >= 0))
        step_count = max(1, len(indices) // BATCH_SIZE)
        return torch.from_numpy(indices[: step_count * BATCH_SIZE].reshape(step_count, -1))

    def begin_epoch(self, epoch: Epoch) -> str:
        self.model.eval()
        is_linked = (self.cluster_state["partners"] >= 0).sum(1) > 1
        return f"{len(is_linked)} clusters, {int(is_linked.sum())} of them linked to another camera"

    def iterate_batches(self, batch_indices: Tensor, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        mean, std = self.model.description.normalization
        transform = BatchedTorchreidTransforms(self.model.input_size, (0, 0, 0), (1, 1, 1), flip=0.5, translation=0.5)
        augmentations = (
            RandomOcclusion(0.3),
            RandomPartialCrop(0.15),
            RandomLowLight(0.1),
        )  # preserve the robustness to corrupted queries
        for indices, batch in zip(
            batch_indices.to(self.device), self.image_cache.iterate_batches(batch_indices), strict=True
        ):
            images = transform(batch, rng)
            for augmentation in augmentations:
                images = augmentation(images, rng)
            yield pixels.normalize_pixels(255 * images, mean, std), self.cluster_state["labels"][indices]

    def train_step(self, batch: tuple[Tensor, Tensor]) -> Mapping[str, Tensor]:
        """Minimize a softmax loss over each camera's clusters, for the cameras where the image has a positive."""
        images, labels = batch
        memory = self.cluster_state["memory"]
        with self.optimizer_step.autocast():
            features = self.model.compute_features(images)["feature"]
        logits = features @ memory.T / TEMPERATURE
        positives = self.cluster_state["partners"][labels]  # (N, cameras)
        has_positive = positives >= 0
        denominators = logits.new_zeros(positives.shape).index_add(1, self.cluster_state["cameras"], logits.exp())
        losses = denominators.clamp(min=1e-12).log() - logits.gather(1, positives.clamp(min=0))
        loss = (losses * has_positive).sum() / has_positive.sum()
        self.optimizer_step(self.optimizers[0], loss)
        batch_centroids = F.normalize(torch.zeros_like(memory).index_add_(0, labels, features.detach()))
        memory.copy_(F.normalize(MEMORY_MOMENTUM * memory + (1 - MEMORY_MOMENTUM) * batch_centroids))
        return {"loss": loss.detach()}

    def end_epoch(self, epoch: Epoch) -> None:
        self.cluster_state = {}

    def state_dict(self) -> dict[str, object]:
        return {_CLUSTER_STATE_KEY: self.cluster_state}

    def load_state_dict(self, checkpoint: Checkpoint) -> None:
        super().load_state_dict(checkpoint)
        self._set_cluster_state(checkpoint[_CLUSTER_STATE_KEY])
