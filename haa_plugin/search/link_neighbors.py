"""Nearest neighbors among all tracklets: exact for a few thousand, and approximate beyond."""

from typing import NamedTuple

import numpy as np

from haa_plugin.search.arrays import compute_squared_norms

MAX_EXACT_SIZE = 5000
NEIGHBOR_COUNT = 6
CANDIDATE_COUNT = 16
PROJECTION_DIM = 128
SHARD_SIZE = 2048


class Neighbors(NamedTuple):
    """The (N, K) ``indices`` and cosine ``similarities`` of each row's nearest other rows, nearest first."""

    indices: np.ndarray
    similarities: np.ndarray


def normalize_rows(features: np.ndarray) -> np.ndarray:
    """Scale (N, D) features to unit length in place, and return them."""
    features /= np.sqrt(compute_squared_norms(features)).clip(min=1e-6)[:, None]
    return features


def sample_rows(row_count: int, sample_size: int) -> np.ndarray:
    """Return a reproducible, sorted sample of ``range(row_count)``."""
    return np.sort(np.random.default_rng(0).permutation(row_count)[:sample_size])


def find_neighbors(features: np.ndarray) -> Neighbors:
    """Find up to ``NEIGHBOR_COUNT`` neighbors of each of the (N, D) unit vectors in ``features``."""
    if len(features) <= MAX_EXACT_SIZE:
        similarities = features @ features.T
        np.fill_diagonal(similarities, -np.inf)
        candidates = np.broadcast_to(np.arange(len(features)), similarities.shape)
    else:
        candidates = _find_candidates(features)
        similarities = np.stack([features[rows] @ feature for rows, feature in zip(candidates, features, strict=True)])
    order = np.argsort(-similarities)[:, : min(NEIGHBOR_COUNT, len(features) - 1)]
    return Neighbors(np.take_along_axis(candidates, order, 1), np.take_along_axis(similarities, order, 1))


def _find_candidates(features: np.ndarray) -> np.ndarray:
    """Return (N, ``CANDIDATE_COUNT``) of each row's best matches in random shards, on the principal components."""
    sample = features[sample_rows(len(features), SHARD_SIZE)]
    components = np.linalg.eigh(sample.T @ sample).eigenvectors[:, -PROJECTION_DIM:]
    projected = normalize_rows(features @ components)
    shard_count = max(2 * CANDIDATE_COUNT, len(features) // SHARD_SIZE)
    shards = np.array_split(np.random.default_rng(0).permutation(len(features)), shard_count)
    shard_features = [projected[rows] for rows in shards]
    candidates = np.empty((len(features), shard_count), int)
    similarities = np.empty(candidates.shape, np.float32)
    for row_shard_index, rows in enumerate(shards):
        for column_shard_index, columns in enumerate(shards):
            tile = shard_features[row_shard_index] @ shard_features[column_shard_index].T
            if row_shard_index == column_shard_index:
                np.fill_diagonal(tile, -np.inf)
            best_indices = tile.argmax(1)
            candidates[rows, column_shard_index] = columns[best_indices]
            similarities[rows, column_shard_index] = tile[np.arange(len(rows)), best_indices]
    return np.take_along_axis(candidates, similarities.argsort(1)[:, -CANDIDATE_COUNT:], 1)
