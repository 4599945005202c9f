"""k-reciprocal re-ranking (Zhong et al. 2017) on sparse matrices: torchreid's result without its N x N arrays."""

import warnings
from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from haa_plugin.metrics import distances

TILE_SIZE = 2048
"""The side of the square distance tiles in the nearest-neighbor search."""
JACCARD_CHUNK_SIZE = 128
"""The number of rows whose Jaccard distances are computed at once."""


def iterate_reranked_blocks(
    query: Tensor, gallery: Tensor, k1: int = 20, k2: int = 6, original_weight: float = 0.3
) -> Iterator[Tensor]:
    """Yield consecutive row blocks of the re-ranked (Q, G) distance matrix.

    Args:
        query: (Q, D) features.
        gallery: (G, D) features.
        k1: The size of the k-reciprocal neighborhood.
        k2: The number of neighbors in the local query expansion.
        original_weight: The weight of the original distance (lambda). The Jaccard distance has the remainder.
    """
    encodings, max_distances = _encode_neighborhoods(torch.cat([query, gallery]), k1, k2)
    inverted_index = encodings[len(query) :].T.tocsr()
    jaccard_weight = 1 - original_weight
    start = 0
    for block in distances.iterate_distance_blocks(query, gallery):
        # Start from a Jaccard distance of 1, then subtract the similarity of the few pairs that share a neighbor.
        block.div_(max_distances[start : start + len(block), None]).square_().mul_(original_weight).add_(jaccard_weight)
        for chunk in block.split(JACCARD_CHUNK_SIZE):
            overlap = _compute_intersections(encodings[start : start + len(chunk)], inverted_index).tocoo()
            rows = torch.from_numpy(overlap.row).to(block.device).long()
            columns = torch.from_numpy(overlap.col).to(block.device).long()
            chunk[rows, columns] -= torch.from_numpy(jaccard_weight * overlap.data / (2 - overlap.data)).to(block)
            start += len(chunk)
        yield block


def build_jaccard_graph(features: Tensor, radius: float, k1: int, k2: int) -> sparse.csr_array:
    """Compute the Jaccard distances between k-reciprocal neighborhoods, for clustering.

    Args:
        features: (N, D) features.
        radius: The maximum distance that is stored.
        k1: The size of the k-reciprocal neighborhood.
        k2: The number of neighbors in the local query expansion.

    Returns:
        A sparse (N, N) distance matrix. Stored distances are at least 1e-6, so that none is an explicit zero.
    """
    encodings, _ = _encode_neighborhoods(features, k1, k2)
    inverted_index = encodings.T.tocsr()
    blocks = []
    for start in range(0, len(features), JACCARD_CHUNK_SIZE):
        block = _compute_intersections(encodings[start : start + JACCARD_CHUNK_SIZE], inverted_index)
        block.data = (1 - block.data / (2 - block.data)).clip(min=1e-6)
        block.data[block.data > radius] = 0
        block.eliminate_zeros()
        blocks.append(block)
    return sparse.vstack(blocks, "csr")


def _encode_neighborhoods(features: Tensor, k1: int, k2: int) -> tuple[sparse.csr_array, Tensor]:
    """Return the (N, N) k-reciprocal encodings, whose rows sum to 1, and each row's (N,) maximum distance."""
    norms = distances.compute_squared_norms(features)
    neighbors, max_distances = _find_nearest_neighbors(features, norms, min(max(k1 + 1, k2), len(features)))
    membership = _expand_reciprocal_sets(neighbors, k1)
    rows, columns = membership.nonzero()
    relative_distances = _compute_pair_distances(features, norms, membership) / max_distances.cpu().numpy()[rows]
    encodings = sparse.csr_array((np.exp(-np.square(relative_distances)), (rows, columns)), membership.shape)
    encodings = sparse.diags_array(1 / encodings.sum(1).clip(min=1e-12)) @ encodings
    expanded = _build_adjacency(neighbors[:, :k2]) @ encodings / min(k2, neighbors.shape[1])
    return expanded.astype(np.float32), max_distances


def _find_nearest_neighbors(features: Tensor, norms: Tensor, k: int) -> tuple[np.ndarray, Tensor]:
    """Return each row's (N, k) nearest rows, itself first, and its (N,) maximum distance.

    The distance matrix is symmetric, so only the tiles of its upper triangle are computed.
    """
    count = len(features)
    neighbor_distances = features.new_full((count, k), torch.inf)
    neighbors = torch.zeros(count, k, dtype=torch.long, device=features.device)
    max_distances = features.new_full((count,), 1e-12)

    def merge_tile(rows: slice, tile: Tensor, first_column: int) -> None:
        values, indices = tile.topk(min(k, tile.shape[1]), largest=False)
        values = torch.cat([neighbor_distances[rows], values], 1)
        indices = torch.cat([neighbors[rows], indices + first_column], 1)
        neighbor_distances[rows], selected = values.topk(k, largest=False)
        neighbors[rows] = indices.gather(1, selected)

    for top in range(0, count, TILE_SIZE):
        rows = slice(top, top + TILE_SIZE)
        for left in range(top, count, TILE_SIZE):
            columns = slice(left, left + TILE_SIZE)
            tile = distances.compute_squared_distances(features[rows], features[columns], norms[columns])
            max_distances[rows] = max_distances[rows].maximum(tile.amax(1))
            max_distances[columns] = max_distances[columns].maximum(tile.amax(0))
            if top == left:
                tile.fill_diagonal_(-torch.inf)
            else:
                merge_tile(columns, tile.T.contiguous(), top)
            merge_tile(rows, tile, left)
    return neighbors.cpu().numpy(), max_distances


def _build_adjacency(neighbors: np.ndarray) -> sparse.csr_array:
    count, k = neighbors.shape
    row_starts = np.arange(count + 1) * k
    return sparse.csr_array((np.ones(neighbors.size, np.float32), neighbors.flatten(), row_starts), (count, count))


def _build_reciprocal_adjacency(neighbors: np.ndarray, k: int) -> sparse.csr_array:
    adjacency = _build_adjacency(neighbors[:, : k + 1])
    return adjacency.multiply(adjacency.T).tocsr()


def _expand_reciprocal_sets(neighbors: np.ndarray, k1: int) -> sparse.csr_array:
    """Add to each k1-reciprocal set the k1/2-reciprocal sets of its members that overlap it by more than 2/3."""
    full_sets = _build_reciprocal_adjacency(neighbors, k1)
    half_sets = _build_reciprocal_adjacency(neighbors, round(k1 / 2))
    overlap = (full_sets @ half_sets.T).multiply(full_sets).tocsr()
    overlap.data = (overlap.data > 2 / 3 * np.diff(half_sets.indptr)[overlap.indices]).astype(np.float32)
    membership = (full_sets + overlap @ half_sets).tocsr()
    membership.eliminate_zeros()
    membership.sort_indices()
    return membership


def _compute_pair_distances(features: Tensor, norms: Tensor, pairs: sparse.csr_array) -> np.ndarray:
    """Compute the squared distance at each stored position of ``pairs``."""
    rows, columns = (torch.from_numpy(index).to(features.device).long() for index in pairs.nonzero())
    with warnings.catch_warnings(action="ignore"):  # "sparse CSR support is in beta"
        row_starts = torch.from_numpy(pairs.indptr).to(columns)
        pattern = torch.sparse_csr_tensor(row_starts, columns, norms[rows] + norms[columns], pairs.shape)
        return torch.sparse.sampled_addmm(pattern, features, features.T, alpha=-2).values().cpu().numpy()


def _compute_intersections(queries: sparse.csr_array, inverted_index: sparse.csr_array) -> sparse.csr_array:
    """Sum the element-wise minima between each query's encoding and each gallery encoding."""
    minima = inverted_index[queries.indices]  # for each stored weight, the gallery rows with the same neighbor
    np.minimum(minima.data, np.repeat(queries.data, np.diff(minima.indptr)), out=minima.data)
    row_summation = sparse.csr_array((np.ones_like(queries.data), np.arange(queries.nnz), queries.indptr))
    return row_summation @ minima
