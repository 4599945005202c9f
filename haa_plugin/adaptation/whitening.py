"""Training-free adaptation: fits a model's camera normalization and whitening to unlabeled images.

Each function takes a model that has a camera normalization layer (``centring``), and overwrites that layer.
"""

import torch
from torch import Tensor

from haa_plugin.adaptation.clustering import Clusters, assign_pseudo_labels, compute_within_identity_covariance
from haa_plugin.adaptation.unlabeled_dataset import UnlabeledDataset
from haa_plugin.inference.extractor import Extractor
from haa_plugin.models.reid_model import ReIDModel

IN_DOMAIN_MAX_COSINE = 0.1
"""The mean impostor cosine is near 0 on cameras like the training set's, and above this value on others."""
IN_DOMAIN_SAMPLE_COUNT = 256
MIN_SHRINKAGE = 1 / 400


def is_in_domain(model: ReIDModel, dataset: UnlabeledDataset, device: torch.device) -> bool:
    """Return whether ``dataset`` is in the model's domain, where pseudo-labels would only degrade the model."""
    assert model.centring
    model.centring.reset()
    paths = dataset.paths[:: 1 + len(dataset.paths) // IN_DOMAIN_SAMPLE_COUNT]
    mean_feature = Extractor(model, device, backend="torch")(paths).mean(0)
    return float(mean_feature.square().sum()) < IN_DOMAIN_MAX_COSINE  # the squared norm is the mean pairwise cosine


def fit_camera_normalization(
    model: ReIDModel, dataset: UnlabeledDataset, device: torch.device
) -> tuple[Tensor, Clusters]:
    """Fit the camera normalization, and return ``dataset``'s normalized (N, D) CPU features and pseudo-labels."""
    assert model.centring
    model.centring.reset()
    features = Extractor(model, device, backend="torch", progress=True)(dataset.paths)
    model.centring.fit(dataset.compute_camera_means(features))
    return model.centring(features.to(device)).cpu(), assign_pseudo_labels(features, dataset)


def adapt_without_training(model: ReIDModel, dataset: UnlabeledDataset, device: torch.device) -> None:
    """Fit the camera normalization, then a within-identity whitening, with more shrinkage for fewer clusters."""
    assert model.centring
    features, clusters = fit_camera_normalization(model, dataset, device)
    if cluster_count := len(clusters.cameras):
        covariance = compute_within_identity_covariance(features, clusters)
        model.centring.fit_whitening(covariance, shrinkage=max(2 / cluster_count, MIN_SHRINKAGE))
