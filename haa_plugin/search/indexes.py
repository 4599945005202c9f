"""Nearest-neighbor indexes. They return candidate rows, whose distances the search then computes exactly."""

import importlib
from typing import Any

import numpy as np

from haa_plugin.errors import HAAError
from haa_plugin.search import index_cache
from haa_plugin.search.arrays import GrowableArray, compute_squared_norms
from haa_plugin.search.storage import Storage

MAX_BLOCK_SIZE = 2**25
"""The number of distances in memory at once."""
GATHER_CHUNK_SIZE = 128
"""Filtered rows are copied in chunks that fit the CPU cache."""


class ExactIndex:
    """All features in one (N, D) matrix."""

    def __init__(self, dim: int) -> None:
        self._features = GrowableArray(np.float32, (dim,))
        self._squared_norms = GrowableArray(np.float32)

    def __len__(self) -> int:
        return len(self._features)

    def append_entries(self, storage: Storage, ids: np.ndarray) -> None:
        features = storage.read_features(ids, out=self._features.allocate(len(ids)))
        self._squared_norms.extend(compute_squared_norms(features))

    def get_features(self, rows: np.ndarray) -> np.ndarray:
        return self._features.values[rows]

    def set_features(self, rows: np.ndarray, features: np.ndarray) -> None:
        """Overwrite or append ``rows``."""
        new_row_count = max(0, int(rows.max()) + 1 - len(self))
        self._features.allocate(new_row_count)
        self._squared_norms.allocate(new_row_count)
        self._features.values[rows] = features
        self._squared_norms.values[rows] = compute_squared_norms(features)

    def find_nearest(self, queries: np.ndarray, count: int, mask: np.ndarray | None) -> np.ndarray:
        """Return the (Q, count) nearest rows to (Q, D) ``queries``, unordered, among at least ``count`` in ``mask``."""
        squared_norms = self._squared_norms.values
        selected_rows = None
        if mask is not None and 4 * np.count_nonzero(mask) < len(mask):  # few enough to repay gathering them
            selected_rows = np.flatnonzero(mask)
            squared_norms = squared_norms[selected_rows]
        elif mask is not None:
            squared_norms = np.where(mask, squared_norms, np.inf)
        nearest_rows = []
        block_size = max(128, MAX_BLOCK_SIZE // len(squared_norms))
        for start in range(0, len(queries), block_size):
            scores = self._compute_products(-2 * queries[start : start + block_size], selected_rows)
            scores += squared_norms
            nearest_rows += [row.argpartition(count - 1)[:count].copy() for row in scores]
        return np.stack(nearest_rows) if selected_rows is None else selected_rows[np.stack(nearest_rows)]

    def _compute_products(self, queries: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        if rows is None:
            return queries @ self._features.values.T
        chunks = (rows[start : start + GATHER_CHUNK_SIZE] for start in range(0, len(rows), GATHER_CHUNK_SIZE))
        return np.concatenate([queries @ self.get_features(chunk).T for chunk in chunks], axis=1)


class ApproximateIndex:
    """A FAISS scan of one bit per dimension (RaBitQ), whose nearest entries are compared again at int8.

    Both stages are loaded from the cache file if it is intact, and updated by id.

    Args:
        storage: The gallery, inside a transaction.
        ids: The ids of all its entries, ascending.

    Raises:
        HAAError: If FAISS is not installed.
    """

    FACTORY_STRINGS = ("IDMap,RaBitQfs", "IDMap,SQ8")
    MIN_SHORTLIST_SIZE = 4000
    CHUNK_SIZE = 2**15

    def __init__(self, storage: Storage, ids: np.ndarray) -> None:
        try:
            self._faiss: Any = importlib.import_module("faiss")
        except ImportError as error:
            raise HAAError("approximate search needs FAISS: install haa-plugin with its [faiss] extra") from error
        self._stages = index_cache.read_indexes(self._faiss, storage, len(self.FACTORY_STRINGS))
        cached_ids = self._faiss.vector_to_array(self._stages[0].id_map) if self._stages else ids[:0]
        keep_mask = np.isin(cached_ids, ids, assume_unique=True)
        keep_count = int(keep_mask.sum())
        self.is_cached = np.array_equal(cached_ids, ids)
        if 2 * keep_count < len(ids) or not np.array_equal(cached_ids[keep_mask], ids[:keep_count]):
            self._train(storage.read_features(ids[:: 1 + len(ids) // self.CHUNK_SIZE]))
            keep_count = 0
        elif not keep_mask.all():
            for stage in self._stages:
                stage.remove_ids(cached_ids[~keep_mask])
        self.append_entries(storage, ids[keep_count:])

    def _train(self, sample: np.ndarray) -> None:
        self._stages = [self._faiss.index_factory(sample.shape[1], string) for string in self.FACTORY_STRINGS]
        self._stages[0].train(sample)
        # The int8 stage stores each dimension's range. Exact extremes would be values of entries, and outlive them.
        step = float(sample.std(0).mean()) / 4 or 1.0
        bounds = np.stack([np.floor(sample.min(0) / step), np.ceil(sample.max(0) / step)])
        self._stages[1].train(step * bounds)

    def append_entries(self, storage: Storage, ids: np.ndarray) -> None:
        for start in range(0, len(ids), self.CHUNK_SIZE):
            chunk_ids = ids[start : start + self.CHUNK_SIZE]
            features = storage.read_features(chunk_ids)
            for stage in self._stages:
                stage.add_with_ids(features, chunk_ids)
        self._index = self._faiss.IndexRefine(*(stage.index for stage in self._stages))  # returns rows, not ids

    def save(self, storage: Storage) -> None:
        """Write the cache file, inside the transaction in which the index was created."""
        index_cache.write_indexes(self._faiss, storage, self._stages)
        self.is_cached = True

    def find_nearest(self, queries: np.ndarray, count: int, mask: np.ndarray | None) -> np.ndarray:
        """Return (Q, 2 * count) candidate rows in ``mask`` for (Q, D) ``queries``, padded with -1."""
        candidate_count = 2 * count
        scan_parameters = self._faiss.SearchParameters()
        if mask is not None:
            bitmap = np.packbits(mask, bitorder="little")
            scan_parameters = self._faiss.SearchParameters(sel=self._faiss.IDSelectorBitmap(bitmap))
        parameters = self._faiss.IndexRefineSearchParameters(
            k_factor=max(4, self.MIN_SHORTLIST_SIZE / candidate_count), base_index_params=scan_parameters
        )
        return self._index.search(queries, candidate_count, params=parameters)[1]
