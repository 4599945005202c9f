"""Selection of a gallery's entries by camera, track, recording, time and tags."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Self

import numpy as np

from haa_plugin.errors import format_unknown_choice
from haa_plugin.io.metadata import Id, Tags, get_id_key, is_collection, validate_id, validate_tags
from haa_plugin.search.columns import CategoricalColumn, Columns
from haa_plugin.utils.timestamps import TimestampLike, parse_duration, parse_timestamp

Ids = Id | Iterable[Id]


@dataclass(frozen=True)
class EntryFilter:
    """A conjunction of conditions. An entry that lacks a camera, a time or a tag fails the condition on it."""

    id_keys: dict[str, set[str]] = field(default_factory=dict)
    """The accepted keys of ``camera``, ``track`` and ``recording``."""
    tag_keys: dict[str, str] = field(default_factory=dict)
    since: float | None = None
    until: float | None = None
    expiry: float | None = None
    """Like ``until``, but an entry without a time is tested by when it was added."""
    excluded_ids: tuple[int, ...] = ()

    @classmethod
    def from_arguments(
        cls,
        *,
        camera: Ids | None = None,
        track: Ids | None = None,
        recording: Ids | None = None,
        since: TimestampLike | None = None,
        until: TimestampLike | None = None,
        tags: Tags | None = None,
        older_than: timedelta | str | None = None,
    ) -> Self:
        """Parse the filter keywords of :class:`Gallery`.

        Raises:
            HAAError: If a value is malformed.
        """
        id_keys = {}
        for name, ids in (("camera", camera), ("track", track), ("recording", recording)):
            if ids is not None:
                values = ids if is_collection(ids) else [ids]
                id_keys[name] = {get_id_key(validate_id(value, name)) for value in values}  # type: ignore[union-attr]
        return cls(
            id_keys,
            {} if tags is None else {name: get_id_key(value) for name, value in validate_tags(tags).items()},
            None if since is None else parse_timestamp(since).timestamp(),
            None if until is None else parse_timestamp(until).timestamp(),
            None if older_than is None else time.time() - parse_duration(older_than).total_seconds(),
        )

    def __bool__(self) -> bool:
        return self != EntryFilter()

    def compute_mask(self, columns: Columns) -> np.ndarray:
        """Return an (N,) mask of the rows of ``columns`` that satisfy all conditions."""
        mask = columns.is_present.copy()
        for _, column, keys in self._iterate_categories(columns):
            mask &= column.compute_mask(keys)
        if self.excluded_ids:
            mask &= ~np.isin(columns.ids, self.excluded_ids)
        if self.since is not None:
            mask &= columns.seconds >= self.since
        if self.until is not None:
            mask &= columns.seconds < self.until
        if self.expiry is not None:
            mask &= np.where(np.isnan(columns.seconds), columns.ids / 1e9, columns.seconds) < self.expiry
        return mask

    def describe_unknown_values(self, columns: Columns) -> list[str]:
        """Return a message for each camera, track, recording or tag of this filter that no entry has."""
        messages = []
        for name, column, keys in self._iterate_categories(columns):
            stored_keys = column.list_keys()
            if not stored_keys:
                messages.append(f"no entry has a {name}")
                continue
            messages += [format_unknown_choice(name, key, stored_keys) for key in sorted(keys.difference(stored_keys))]
        return messages

    def _iterate_categories(self, columns: Columns) -> Iterator[tuple[str, CategoricalColumn, set[str]]]:
        for name, keys in self.id_keys.items():
            yield name, columns.get_id_column(name), keys
        for name, key in self.tag_keys.items():
            yield f"{name!r} tag", columns.get_tag_column(name), {key}
