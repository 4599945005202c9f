"""The metadata of all entries as in-memory arrays, which are updated incrementally."""

import json
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from haa_plugin.io.metadata import get_id_key
from haa_plugin.search.arrays import GrowableArray
from haa_plugin.search.entries import decode_id
from haa_plugin.search.storage import MAX_ID, Storage
from haa_plugin.search.tags import find_tag_values


class _NumericColumn:
    dtype: DTypeLike = np.float64

    def __init__(self, expression: str) -> None:
        self.expression = expression
        self.array = GrowableArray(self.dtype)

    def read(self, storage: Storage, min_id: int = 0, max_id: int = MAX_ID) -> np.ndarray:
        return self.encode(row[0] for row in storage.read_columns(self.expression, min_id, max_id))

    def encode(self, stored_values: Iterable[Any]) -> np.ndarray:
        return np.array(list(stored_values), self.dtype)


class CategoricalColumn(_NumericColumn):
    """A column of repeated values, as one code per entry.

    Args:
        expression: The SQL column.
        get_keys: Maps a stored value to the keys that select it.
    """

    dtype = np.int32

    def __init__(self, expression: str, get_keys: Callable[[Any], Iterable[str]]) -> None:
        super().__init__(expression)
        self._get_keys = get_keys
        self._codes: dict[Hashable, int] = {None: 0}
        self._codes_by_key: dict[str, list[int]] = {}

    def encode(self, stored_values: Iterable[Any]) -> np.ndarray:
        codes = self._codes
        return np.fromiter((codes[value] if value in codes else self._add(value) for value in stored_values), np.int32)

    def _add(self, stored_value: Hashable) -> int:
        code = self._codes[stored_value] = len(self._codes)
        for key in self._get_keys(stored_value):
            self._codes_by_key.setdefault(key, []).append(code)
        return code

    def compute_mask(self, keys: Iterable[str]) -> np.ndarray:
        """Return an (N,) mask of the entries that have one of ``keys``."""
        is_selected = np.zeros(len(self._codes), bool)
        for key in keys:
            is_selected[self._codes_by_key.get(key, [])] = True
        return is_selected.take(self.array.values)

    def list_keys(self) -> list[str]:
        return list(self._codes_by_key)


class Columns:
    """One row per entry, in id order. A column is read on first use, and a deleted entry's row is only marked.

    Call the methods inside a transaction of ``storage``.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._ids = GrowableArray(np.int64)
        self._is_present = GrowableArray(bool)
        self._columns: dict[Hashable, Any] = {}
        self.deleted_count = 0
        self.append_new_entries()

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def ids(self) -> np.ndarray:
        return self._ids.values

    @property
    def is_present(self) -> np.ndarray:
        return self._is_present.values

    @property
    def seconds(self) -> np.ndarray:
        """Each entry's time in Unix seconds, or NaN."""
        return self._load("seconds", lambda: _NumericColumn("seconds")).array.values

    def get_id_column(self, name: str) -> CategoricalColumn:
        """Return the ``camera``, ``track`` or ``recording`` column."""
        return self._load(name, lambda: CategoricalColumn(name, lambda value: [get_id_key(decode_id(value))]))

    def get_tag_column(self, name: str) -> CategoricalColumn:
        def get_keys(tags: str) -> Iterable[str]:
            return map(get_id_key, find_tag_values(json.loads(tags), name))

        return self._load(("tag", name), lambda: CategoricalColumn("tags", get_keys))

    def _load(self, key: Hashable, create_column: Callable[[], _NumericColumn]) -> Any:
        if key not in self._columns:
            column = create_column()
            values = column.array.allocate(len(self))
            values[:] = 0
            values[self.is_present] = column.read(self._storage)
            self._columns[key] = column
        return self._columns[key]

    def append_new_entries(self) -> np.ndarray:
        """Read the entries that were added since the previous call, and return their rows."""
        start = len(self)
        min_id = int(self.ids[-1]) + 1 if start else 0
        self._ids.extend(self._storage.read_ids(min_id))
        self._is_present.allocate(len(self) - start)[:] = True
        for column in self._columns.values():
            column.array.extend(column.read(self._storage, min_id))
        return np.arange(start, len(self))

    def update_entries(self, ids: list[int]) -> np.ndarray:
        """Read again the entries that were updated or deleted, and return their rows."""
        rows = np.unique(np.searchsorted(self.ids, ids))
        rows = rows[rows < len(self)]
        for row in rows[self.is_present[rows]].tolist():
            entry_id = int(self.ids[row])
            if list(self._storage.read_columns("id", entry_id, entry_id)):
                for column in self._columns.values():
                    column.array.values[row] = column.read(self._storage, entry_id, entry_id)[0]
            else:
                self.is_present[row] = False
                self.deleted_count += 1
        return rows
