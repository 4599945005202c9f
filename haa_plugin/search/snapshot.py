"""The in-memory state of a gallery, which follows the file incrementally."""

import numpy as np

from haa_plugin.search.columns import Columns
from haa_plugin.search.indexes import ApproximateIndex, ExactIndex
from haa_plugin.search.storage import Storage
from haa_plugin.search.tracklet_index import TrackletIndex

MIN_APPROXIMATE_SIZE = 20_000
"""A smaller gallery is searched exactly even if approximation is allowed."""
MAX_DELETED_FRACTION = 0.25
"""Above this fraction of deleted rows, the gallery is reloaded without them."""


class Snapshot:
    """The columns and indexes of a gallery, each built on first use. Call the methods inside a transaction.

    Args:
        storage: The gallery.
        approximate: Whether a large gallery is searched through FAISS.
    """

    def __init__(self, storage: Storage, approximate: bool) -> None:
        self.storage = storage
        self.approximate = approximate
        self._revision: object = None
        self._log_position: tuple[int, int] | None = None
        self._image_index: ExactIndex | ApproximateIndex | None = None
        self._tracklet_index: TrackletIndex | None = None
        self._trained_size = 0
        self._cohort_ids = np.empty(0, np.int64)

    @property
    def entry_count(self) -> int:
        return len(self.columns) - self.columns.deleted_count

    @property
    def is_approximate(self) -> bool:
        return self.approximate and self.entry_count >= MIN_APPROXIMATE_SIZE

    def refresh(self) -> None:
        """Apply the writes of all connections since the previous call, in time proportional to their number."""
        revision = self.storage.get_revision()
        if revision == self._revision:
            return
        changed_ids, log_position = self.storage.read_changes(self._log_position)
        self._revision = self._log_position = None  # an interrupted update is followed by a reload
        if changed_ids is None:
            self._reset()
        else:
            self._apply_changes(changed_ids)
        self._revision = revision
        self._log_position = log_position

    def _reset(self) -> None:
        self._image_index = self._tracklet_index = None
        self._cohort_ids = self._cohort_ids[:0]
        self.columns = Columns(self.storage)

    def _apply_changes(self, changed_ids: list[int]) -> None:
        changed_rows = self.columns.update_entries(changed_ids)
        new_rows = self.columns.append_new_entries()
        if self.columns.deleted_count > MAX_DELETED_FRACTION * len(self.columns):
            self._reset()
        if isinstance(self._image_index, ApproximateIndex):
            is_outdated = not self.is_approximate or self.entry_count > 2 * self._trained_size
        else:
            is_outdated = self.is_approximate
        if is_outdated:
            self._image_index = None
        if self._image_index is not None:
            self._image_index.append_entries(self.storage, self.columns.ids[new_rows])
        if self._tracklet_index is not None:
            self._tracklet_index.update_rows(np.concatenate([changed_rows, new_rows]))

    def load_image_index(self, *, save: bool = True) -> ExactIndex | ApproximateIndex:
        """Return the index of a non-empty gallery. Building it can renumber the rows of ``columns``.

        Args:
            save: Whether to write the cache file of a newly built approximate index.
        """
        if self._image_index is None:
            if self.columns.deleted_count:
                self._reset()
            index: ExactIndex | ApproximateIndex
            if self.is_approximate:
                index = ApproximateIndex(self.storage, self.columns.ids)
                if save and not index.is_cached:
                    index.save(self.storage)
            else:
                index = ExactIndex(self.storage.read_meta()["dim"])
                index.append_entries(self.storage, self.columns.ids)
            self._image_index = index
            self._trained_size = self.entry_count
        return self._image_index

    def read_cohort(self, rows: np.ndarray) -> np.ndarray:
        """Return the (M, D) features of a sample of ``rows``, which successive searches usually repeat."""
        if isinstance(self._image_index, ExactIndex):
            return self._image_index.get_features(rows)
        ids = self.columns.ids[rows]
        if not np.array_equal(ids, self._cohort_ids):
            self._cohort = self.storage.read_features(ids)
            self._cohort_ids = ids
        return self._cohort

    def load_tracklet_index(self) -> TrackletIndex:
        """Return the tracklet index of a non-empty gallery."""
        if self._tracklet_index is None:
            self._tracklet_index = TrackletIndex(self.storage, self.columns, self.storage.read_meta()["dim"])
        return self._tracklet_index
