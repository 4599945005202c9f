"""Average-linkage clustering with cannot-link constraints, in blocks whose distance matrices fit in memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet, fcluster, linkage
from scipy.spatial.distance import squareform

from haa_plugin.search.link_constraints import Intervals
from haa_plugin.search.link_neighbors import Neighbors
from haa_plugin.search.link_scores import ScoreModel

MAX_EXACT_SIZE = 5000
"""Up to this many clusters are linked in one block, which is exact."""
BLOCK_SIZE = 1500
MAX_ROUND_COUNT = 3
MAX_SCORE = 4.0
"""An upper bound of scores, which converts them to non-negative distances."""
CONFLICT_DISTANCE = 1e12
"""One such pair keeps the mean distance of two clusters above any threshold, for clusters of any size in a block."""


@dataclass(frozen=True)
class Constraints:
    """The pairs of N tracklets that must be in different clusters.

    Attributes:
        intervals: The cameras and times.
        different_pairs: (P, 2) indices.
        is_exclusive: (N,) mask. Two initial clusters that contain such tracklets are never merged.
        is_linkable: (N,) mask. A cluster without such a tracklet is merged with none.
    """

    intervals: Intervals
    different_pairs: np.ndarray
    is_exclusive: np.ndarray
    is_linkable: np.ndarray

    def build_mask(self, labels: np.ndarray, block: np.ndarray) -> np.ndarray:
        """Return the (B, B) mask of conflicts between the clusters in the sorted ``block``, for (N,) ``labels``."""
        is_member = np.isin(labels, block)
        indices = block.searchsorted(labels)
        rows = np.flatnonzero(is_member)
        mask = np.zeros((len(block), len(block)), bool)
        for first, second in self.intervals.iterate_conflicts(rows):
            mask[indices[rows[first]], indices[rows[second]]] = True
        pairs = indices[self.different_pairs[is_member[self.different_pairs].all(1)]]
        mask[pairs[:, 0], pairs[:, 1]] = True
        exclusive_indices = np.unique(indices[is_member & self.is_exclusive])
        mask[np.ix_(exclusive_indices, exclusive_indices)] = True
        mask[~np.isin(block, labels[self.is_linkable])] = True
        return mask | mask.T


def merge_clusters(model: ScoreModel, labels: np.ndarray, constraints: Constraints, threshold: float) -> np.ndarray:
    """Merge clusters while their mean score exceeds ``threshold`` and no constraint separates them.

    Args:
        model: The scores of N tracklets.
        labels: (N,) initial clusters, which are never split.
        constraints: The cannot-link constraints.
        threshold: A score.

    Returns:
        (N,) labels from 0.
    """
    labels = np.unique(labels, return_inverse=True)[1]
    for _ in range(MAX_ROUND_COUNT):  # a later round merges the clusters that block boundaries separated
        sizes = np.bincount(labels)
        weights = (1 / sizes[labels]).astype(np.float32)
        averaging = sparse.csr_array((weights, (labels, np.arange(len(labels)))))
        offsets = averaging @ model.offsets
        merged_labels = np.arange(len(sizes))
        for block in _iterate_blocks(labels, model.neighbors):
            features = averaging[block] @ model.features
            distances = MAX_SCORE - (features @ features.T - offsets[block] - offsets[block, None])
            distances[constraints.build_mask(labels, block)] = CONFLICT_DISTANCE
            tree = linkage(squareform(distances, checks=False), "average")
            _, first_indices, block_labels = np.unique(
                fcluster(tree, MAX_SCORE - threshold, "distance"), return_index=True, return_inverse=True
            )
            merged_labels[block] = block[first_indices[block_labels]]
        labels = np.unique(merged_labels, return_inverse=True)[1][labels]
        if len(sizes) <= MAX_EXACT_SIZE or labels.max() + 1 > 0.99 * len(sizes):
            break
    return labels


def _iterate_blocks(labels: np.ndarray, neighbors: Neighbors) -> Iterator[np.ndarray]:
    """Partition the clusters by Kruskal's algorithm on the neighbor graph, with a limit on a component's size."""
    cluster_count = labels.max() + 1
    if cluster_count <= MAX_EXACT_SIZE:
        if cluster_count > 1:
            yield np.arange(cluster_count)
        return
    edges = np.stack([labels.repeat(neighbors.indices.shape[1]), labels[neighbors.indices.ravel()]])
    edges = edges[:, np.argsort(-neighbors.similarities.ravel())]
    components = DisjointSet(range(cluster_count))
    for first, second in zip(*edges[:, edges[0] != edges[1]].tolist(), strict=True):
        if components.subset_size(first) + components.subset_size(second) <= BLOCK_SIZE:
            components.merge(first, second)
    block: list[int] = []
    for component in components.subsets():
        if len(block) + len(component) > BLOCK_SIZE:
            if len(block) > 1:
                yield np.sort(block)
            block = []
        block += component
    if len(block) > 1:
        yield np.sort(block)
