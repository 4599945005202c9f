"""An exact index of pooled tracklet features, which regroups only the tracks that changed."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from haa_plugin.inference.pooling import pool_features
from haa_plugin.search import tracklets
from haa_plugin.search.arrays import GrowableArray
from haa_plugin.search.columns import Columns
from haa_plugin.search.indexes import ExactIndex
from haa_plugin.search.storage import Storage
from haa_plugin.search.tracklets import TrackKey, TrackMember

POOLING_CHUNK_SIZE = 256


class TrackletIndex:
    """One slot per tracklet. Call the methods inside a transaction of ``storage``.

    Attributes:
        index: The pooled feature of each slot.
        rows_by_slot: The rows of ``columns`` in each occupied slot.
    """

    def __init__(self, storage: Storage, columns: Columns, dim: int) -> None:
        self._storage = storage
        self._columns = columns
        self.index = ExactIndex(dim)
        self.rows_by_slot: dict[int, np.ndarray] = {}
        self._slots = GrowableArray(np.int64)
        self._free_slots: list[int] = []
        self._keys: dict[int, TrackKey] = {}
        self._tracks: dict[TrackKey, dict[int, TrackMember]] = defaultdict(dict)
        self._slots.allocate(len(columns))[:] = -1
        rows = np.flatnonzero(columns.is_present).tolist()
        self._add_members(map(TrackMember.from_columns, rows, storage.read_columns(tracklets.SQL_COLUMNS)), set())

    def compute_mask(self, entry_mask: np.ndarray | None) -> np.ndarray | None:
        """Return a mask of the slots that contain an entry of ``entry_mask``, or ``None`` for all slots."""
        if entry_mask is None and not self._free_slots:
            return None
        mask = np.zeros(len(self.index), bool)
        mask[self._slots.values[self._columns.is_present if entry_mask is None else entry_mask]] = True
        return mask

    def update_rows(self, rows: np.ndarray) -> None:
        """Regroup the tracks of ``rows``, which were added, updated or deleted."""
        self._slots.allocate(len(self._columns) - len(self._slots))[:] = -1
        changed_keys = set()
        members = []
        for row in rows.tolist():
            self._release_slot(row)
            if key := self._keys.pop(row, None):
                del self._tracks[key][row]
                changed_keys.add(key)
            entry_id = int(self._columns.ids[row])
            for values in self._storage.read_columns(tracklets.SQL_COLUMNS, entry_id, entry_id):
                members.append(TrackMember.from_columns(row, values))
        self._add_members(members, changed_keys)

    def _release_slot(self, row: int) -> None:
        if (slot := int(self._slots.values[row])) >= 0:
            self._slots.values[self.rows_by_slot.pop(slot)] = -1
            self._free_slots.append(slot)

    def _add_members(self, members: Iterable[TrackMember], changed_keys: set[TrackKey]) -> None:
        groups = []
        for member in members:
            if member.key is None:
                groups.append([member.row])
            else:
                self._keys[member.row] = member.key
                self._tracks[member.key][member.row] = member
                changed_keys.add(member.key)
        for key in changed_keys:
            for row in self._tracks[key]:
                self._release_slot(row)
            if track := sorted(self._tracks[key].values()):
                groups += [sorted(member.row for member in tracklet) for tracklet in tracklets.split_track(track)]
        groups.sort()
        for start in range(0, len(groups), POOLING_CHUNK_SIZE):
            self._add_tracklets(groups[start : start + POOLING_CHUNK_SIZE])

    def _add_tracklets(self, groups: list[list[int]]) -> None:
        slots = []
        for rows in groups:
            slot = self._free_slots.pop() if self._free_slots else len(self.rows_by_slot)
            self.rows_by_slot[slot] = np.array(rows)
            slots.append(slot)
        all_rows = np.concatenate(groups)
        group_indices = np.repeat(np.arange(len(groups)), list(map(len, groups)))
        self._slots.values[all_rows] = np.array(slots)[group_indices]
        features = self._storage.read_features(self._columns.ids[all_rows])
        self.index.set_features(np.array(slots), pool_features(features, group_indices))
