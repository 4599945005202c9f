"""The distances of all pairs of labeled features, and the subgroups in which impostors are nearest."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from haa_plugin.errors import HAAError
from haa_plugin.utils.labels import encode_labels

MAX_IMAGES = 4000
"""Larger sets are subsampled to this size, evenly over the identities."""
IMAGES_PER_ROUND = 4
"""Subsampling takes this many images of each identity in turn, so that each keeps genuine pairs."""
SUBGROUP_FRACTION = 0.25


@dataclass(frozen=True, eq=False)
class Pairs:
    """All pairs of N labeled features.

    Attributes:
        distances: (N, N) Euclidean distances.
        pids: (N,) identity indices from 0.
        camera_ids: (N,) camera indices from 0.
    """

    distances: np.ndarray
    pids: np.ndarray
    camera_ids: np.ndarray

    @property
    def identity_count(self) -> int:
        return int(self.pids.max()) + 1

    @cached_property
    def is_impostor(self) -> np.ndarray:
        return self.pids[:, None] != self.pids

    @cached_property
    def is_same_camera(self) -> np.ndarray:
        return self.camera_ids[:, None] == self.camera_ids

    @cached_property
    def is_genuine(self) -> np.ndarray:
        """(N, N) mask of genuine pairs: across cameras, if any identity was seen by two."""
        is_genuine = ~self.is_impostor
        np.fill_diagonal(is_genuine, False)
        is_cross_camera = is_genuine & ~self.is_same_camera
        return is_cross_camera if is_cross_camera.any() else is_genuine

    @cached_property
    def genuine_distances(self) -> np.ndarray:
        """Each genuine pair's distance, in ascending order."""
        return np.sort(self.distances[np.triu(self.is_genuine)])

    @cached_property
    def impostor_distances(self) -> np.ndarray:
        """Each impostor pair's distance, in ascending order."""
        return np.sort(self.distances[np.triu(self.is_impostor)])

    @cached_property
    def is_in_densest_subgroup(self) -> np.ndarray:
        """(N,) mask of the quarter of the identities that are most alike, such as those in black."""
        order = self.pids.argsort(kind="stable")
        image_counts = np.bincount(self.pids)
        starts = image_counts.cumsum() - image_counts
        row_sums = np.add.reduceat(self.distances[order], starts)
        mean_distances = np.add.reduceat(row_sums[:, order], starts, axis=1) / np.outer(image_counts, image_counts)
        np.fill_diagonal(mean_distances, np.inf)
        size = max(1, round(SUBGROUP_FRACTION * self.identity_count))
        center = np.partition(mean_distances, size - 1)[:, :size].sum(1).argmin()
        return np.isin(self.pids, mean_distances[center].argsort()[:size])


def to_array(values: Any) -> np.ndarray:
    """Convert a sequence, an array or a tensor on any device to an array, without importing torch."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    return np.asarray(values)


def validate_features(values: Any) -> np.ndarray:
    """Return `values` as (N, D) float32 features.

    Raises:
        HAAError: If they are not a non-empty matrix of finite values.
    """
    features = to_array(values).astype(np.float32, copy=False)
    if features.ndim != 2 or not features.size:
        raise HAAError(f"features must be a non-empty (N, D) matrix, got shape {features.shape}")
    if invalid_count := int((~np.isfinite(features).all(1)).sum()):
        raise HAAError(f"features must be finite, got NaN or infinity in {invalid_count} of {len(features)} rows")
    return features


def encode_column(labels: Any, row_count: int, name: str) -> np.ndarray:
    """Encode one label per feature as indices from 0; None gives zeros.

    Raises:
        HAAError: If there are not `row_count` labels.
    """
    if labels is None:
        return np.zeros(row_count, int)
    array = to_array(labels).reshape(-1)
    if len(array) != row_count:
        raise HAAError(f"{name} must have one label for each of the {row_count} features, got {len(array)}")
    return encode_labels(array.astype(str), sort=True).codes


def compute_pairwise_distances(features: np.ndarray) -> np.ndarray:
    """Return the (N, N) Euclidean distances between (N, D) features."""
    # Far from the origin, |a|^2 + |b|^2 - 2ab cancels to noise. Moving the origin changes no distance.
    centered = features - features.mean(0)
    squared = centered @ centered.T
    squared_norms = squared.diagonal().copy()
    squared *= -2
    squared += squared_norms[:, None]
    squared += squared_norms
    return np.sqrt(squared.clip(min=1e-12, out=squared), out=squared)


def compute_pairs(features: Any, pids: Any, cams: Any = None) -> Pairs:
    """Compute the distances of all pairs, among at most `MAX_IMAGES` rows.

    Args:
        features: (N, D) array or tensor.
        pids: (N,) identity labels of any type.
        cams: (N,) camera labels, or None for one camera.

    Returns:
        The distances with their encoded labels.

    Raises:
        HAAError: If a feature is not finite, or the lengths differ.
    """
    features = validate_features(features)
    pids = encode_column(pids, len(features), "pids")
    camera_ids = encode_column(cams, len(features), "cams")
    indices = np.arange(len(features))
    if len(indices) > MAX_IMAGES:
        shuffled = np.random.default_rng(0).permutation(indices)
        order = shuffled[pids[shuffled].argsort(kind="stable")]
        rounds = (indices - pids[order].searchsorted(pids[order])) // IMAGES_PER_ROUND
        indices = order[rounds.argsort(kind="stable")[:MAX_IMAGES]]
        features = features[indices]
    pids = np.unique(pids[indices], return_inverse=True)[1]
    return Pairs(compute_pairwise_distances(features), pids, camera_ids[indices])
