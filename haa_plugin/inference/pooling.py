"""Pooling of frame features into tracklet features."""

import numpy as np

REWEIGHTING_ITERATIONS = 2
MIN_WEIGHT = 0.05
CHUNK_ELEMENT_COUNT = 2**16
"""Groups are pooled in chunks of about this many values, so that the temporaries stay in the CPU cache."""


def pool_features(features: np.ndarray, group_ids: np.ndarray | None = None) -> np.ndarray:
    """Compute a robust mean of each group of features.

    Each feature is weighted by its cosine similarity to the rest of its group, so that an outlier, such as a frame of
    another identity, contributes little.

    Args:
        features: (N, D) floating-point features, with N >= 1.
        group_ids: (N,) integers that cover 0 to G - 1. By default, all features form one group.

    Returns:
        (G, D) features. The norm of each is the mean norm of its group.
    """
    if group_ids is None:
        return _pool_equal_groups(features[None])
    order = np.argsort(group_ids, kind="stable")
    group_sizes = np.bincount(group_ids)
    group_starts = np.cumsum(group_sizes) - group_sizes
    pooled_features = np.zeros((len(group_sizes), features.shape[1]), features.dtype)
    for group_size in np.unique(group_sizes[group_sizes > 0]):
        groups = np.flatnonzero(group_sizes == group_size)
        chunk_size = max(1, CHUNK_ELEMENT_COUNT // (group_size * features.shape[1]))
        for start in range(0, len(groups), chunk_size):
            chunk = groups[start : start + chunk_size]
            row_indices = order[group_starts[chunk, None] + np.arange(group_size)]
            pooled_features[chunk] = _pool_equal_groups(features[row_indices])
    return pooled_features


def _pool_equal_groups(features: np.ndarray) -> np.ndarray:
    """Pool (G, group_size, D) features to (G, D)."""
    norms = _compute_norms(features)
    directions = features / np.maximum(norms, 1e-12)
    weighted = directions
    for _ in range(REWEIGHTING_ITERATIONS):
        leave_one_out_sums = weighted.sum(1, keepdims=True) - weighted
        dot_products = np.vecdot(directions, leave_one_out_sums)[..., None]
        cosines = dot_products / np.maximum(_compute_norms(leave_one_out_sums), 1e-4)
        weighted = directions * np.maximum(cosines, MIN_WEIGHT)
    sums = weighted.sum(1)
    return sums * (norms.mean(1) / np.maximum(_compute_norms(sums), 1e-12))


def _compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(vectors, vectors))[..., None]
