"""Incremental ingestion of images and features into a gallery."""

import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from haa_plugin.errors import ErrorCollector, HAAError
from haa_plugin.io.files import PathLike
from haa_plugin.io.image import ImageLike
from haa_plugin.search import embedding, file_status, recordings, sources
from haa_plugin.search.entries import EntryRecord, group_by_path, is_same_image
from haa_plugin.search.model_binding import ModelBinding
from haa_plugin.search.storage import Storage

COMMIT_INTERVAL = 256
"""The number of entries that a killed process can lose."""


class Added(NamedTuple):
    """The number of entries that were stored, and the number that were already there."""

    added: int
    unchanged: int


def iterate_chunks(records: Iterable[EntryRecord]) -> Iterator[list[EntryRecord]]:
    """Yield about ``COMMIT_INTERVAL`` records at a time, with all boxes of a file in one chunk."""
    chunk: list[EntryRecord] = []
    for file_records in group_by_path(records).values():
        chunk += file_records
        if len(chunk) >= COMMIT_INTERVAL:
            yield chunk
            chunk = []
    if chunk:
        yield chunk


class Ingestor:
    """Adds entries to ``storage`` with the model of ``binding``. Its lifetime is one live session."""

    def __init__(self, storage: Storage, binding: ModelBinding) -> None:
        self._storage = storage
        self._binding = binding
        self._session_id = uuid.uuid4().hex

    def add_images(
        self, images: Sequence[ImageLike], layout: str, excluded_paths: Iterable[PathLike], **metadata: Any
    ) -> Added:
        """Implement :meth:`Gallery.add`."""
        defaults = sources.broadcast_metadata(len(images), **metadata)
        with ErrorCollector() as errors:
            records, arrays = sources.read_sources(images, defaults, layout, self._session_id, errors)
            excluded = set(file_status.filter_by_prefix((record.path for record in records), excluded_paths, "without"))
            records = [record for record in records if record.path not in excluded]
            pending_records = [record for chunk in iterate_chunks(records) for record in self._skip_unchanged(chunk)]
            added_count = 0
            is_silent = None if len(pending_records) > len(arrays) else True
            with tqdm(total=len(pending_records), desc="indexing", leave=False, disable=is_silent) as progress_bar:
                for chunk in iterate_chunks(pending_records):
                    added_count += self._embed_and_store(chunk, arrays, errors)
                    progress_bar.update(len(chunk))
            self._binding.save_model_source()
            self._save_roots([image for image in images if isinstance(image, str | os.PathLike)], records)
        return Added(added_count, len(records) - added_count)

    def add_features(self, names: Sequence[str], features: np.ndarray, fingerprint: str, **metadata: Any) -> None:
        """Implement :meth:`Gallery.add_features`."""
        if len(names) != len(features):
            raise HAAError(f"names must have one item per feature: expected {len(features)}, got {len(names)}")
        if not fingerprint:
            raise HAAError(f"fingerprint must be a non-empty string, got {fingerprint!r}")
        defaults = sources.broadcast_metadata(len(names), **metadata)
        records = [
            default._replace(path=file_status.validate_path(str(name), "each of names"))
            for name, default in zip(names, defaults, strict=True)
        ]
        records = recordings.assign_call_recordings(records, self._session_id)
        self._binding.resolve_fingerprint(str(fingerprint))
        if records:
            self._store_entries(list(zip(records, features, strict=True)), str(fingerprint))

    def _skip_unchanged(self, records: list[EntryRecord]) -> list[EntryRecord]:
        """Update the metadata of the ``records`` whose features are current, and return the others."""
        groups = group_by_path(records)
        with self._storage.open_transaction():
            stored_groups = {path: self._storage.find_records(path) for path in groups}
        pending_records = []
        updates = []
        for path, group in groups.items():
            stored_by_box = {stored.box: stored for stored in stored_groups[path]}
            if all(_is_current(stored_by_box.get(record.box), record) for record in group):
                updates += [item for item in group if stored_by_box[item.box].merge(item) != stored_by_box[item.box]]
            else:
                pending_records += group
        if updates:
            with self._storage.open_transaction(write=True):
                for update in updates:
                    for stored in self._storage.find_records(update.path):
                        if stored.box == update.box:
                            self._storage.update_metadata(stored.merge(update))
        return pending_records

    def _embed_and_store(
        self, records: list[EntryRecord], arrays: dict[str, np.ndarray], errors: ErrorCollector
    ) -> int:
        extractor = self._binding.load_extractor()
        entries = embedding.embed_files(extractor, [record for record in records if record.path not in arrays], errors)
        if array_records := [record for record in records if record.path in arrays]:
            features, are_plausible = embedding.embed_images(extractor, [arrays[item.path] for item in array_records])
            for record, feature, is_plausible in zip(array_records, features, are_plausible, strict=True):
                entries.append((record._replace(is_plausible=is_plausible), feature))
        return self._store_entries(entries, extractor.fingerprint) if entries else 0

    def _store_entries(self, entries: list[tuple[EntryRecord, np.ndarray]], fingerprint: str) -> int:
        """Store records and features in one transaction, and return how many are new."""
        groups: dict[str, dict[object, tuple[EntryRecord, np.ndarray]]] = {}
        for record, feature in entries:
            groups.setdefault(record.path, {})[record.box] = (record, feature)
        new_entries = []
        with self._storage.open_transaction(write=True):
            self._binding.bind_model(fingerprint, len(entries[0][1]))
            for path, group in groups.items():
                stored_by_box = self._delete_stale_entries(
                    path, *next(iter(group.values())), has_boxes=None not in group
                )
                for record, feature in group.values():
                    if stored := stored_by_box.get(record.box):
                        self._storage.update_metadata(stored.merge(record))
                    else:
                        new_entries.append((record, feature))
            self._storage.insert_entries([record for record, _ in new_entries], [row for _, row in new_entries])
        return len(new_entries)

    def _delete_stale_entries(
        self, path: str, current: EntryRecord, feature: np.ndarray, *, has_boxes: bool
    ) -> dict[object, EntryRecord]:
        """Delete the entries of ``path`` that describe another image, and return the others by box.

        A file that is added with boxes is a frame, so an entry for the entire file is deleted too.
        """
        valid_records: dict[object, EntryRecord] = {}
        for stored in self._storage.find_records(path):
            stored_feature = self._storage.read_features([stored.id])[0]
            if current.file_stat.size is None:
                is_valid = stored.file_stat.size is None and np.array_equal(stored_feature, feature)
            else:
                is_valid = is_same_image(stored, stored_feature, current, feature)
            if is_valid and (stored.box or not has_boxes):
                self._storage.update_file(stored._replace(file_stat=current.file_stat, pixel_crc=current.pixel_crc))
                valid_records[stored.box] = stored
            else:
                self._storage.delete_entries([stored.id])
        return valid_records

    def _save_roots(self, source_paths: list[PathLike], records: list[EntryRecord]) -> None:
        """Record the directories that ``prune`` treats as units."""
        roots = file_status.find_roots(source_paths, (record.path for record in records))
        if roots and not roots.issubset(self._storage.read_meta().get("roots", ())):
            with self._storage.open_transaction(write=True):
                roots.update(self._storage.read_meta().get("roots", ()))
                self._storage.update_meta({"roots": sorted(roots)})
                self._storage.delete_unused_references()


def _is_current(stored: EntryRecord | None, record: EntryRecord) -> bool:
    is_array = record.file_stat.size is None
    return stored is not None and (is_array or stored.file_stat == file_status.read_file_stat(record.path))
