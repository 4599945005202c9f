"""Camera normalization: removes the feature components that encode the site and the camera."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from haa_plugin.utils.precision import disable_autocast

MAX_REMOVED_DIRECTIONS = 16
MAX_WHITENED_DIRECTIONS = 112


class CameraNormalization(nn.Module):
    """Subtract the site's mean feature, project out the directions in which camera means differ, and L2-normalize.

    Inference needs no camera label. Until it is fitted, the layer only L2-normalizes.

    Args:
        dim: D of the (N, D) features.
    """

    mean: Tensor
    directions: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("directions", torch.zeros(MAX_REMOVED_DIRECTIONS + MAX_WHITENED_DIRECTIONS, dim))

    def reset(self) -> None:
        """Discard the fitted mean and directions."""
        self.mean.zero_()
        self.directions.zero_()

    def fit(self, camera_means: Tensor) -> None:
        """Fit the mean and the removed directions to the (cameras, D) ``camera_means``."""
        self.reset()
        site_mean = camera_means.mean(0)
        self.mean.copy_(site_mean)
        count = min(MAX_REMOVED_DIRECTIONS, len(camera_means) - 1, len(self.mean) // 8)
        self.directions[:count] = torch.linalg.svd(camera_means - site_mean, full_matrices=False).Vh[:count]

    def fit_whitening(self, covariance: Tensor, shrinkage: float) -> None:
        """Add a whitening along the principal axes of ``covariance``.

        Args:
            covariance: The (D, D) within-identity covariance of this layer's outputs.
            shrinkage: The multiple of the trace that is added to each eigenvalue.
        """
        variances, axes = torch.linalg.eigh(covariance)
        variances = variances[-MAX_WHITENED_DIRECTIONS:]
        axes = axes[:, -MAX_WHITENED_DIRECTIONS:]
        scales = (1 + variances.clamp(min=0) / (shrinkage * covariance.trace() + 1e-12)).rsqrt()
        self.directions[-len(scales) :] = (axes * (1 - scales).sqrt()).T

    def forward(self, features: Tensor) -> Tensor:
        with disable_autocast(features):
            centered = features.float() - self.mean
            return F.normalize(centered - centered @ self.directions.T @ self.directions)
