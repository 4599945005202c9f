"""Changes that keep every entry: replacing a gallery's model, and following a moved directory."""

import os
from collections.abc import Collection, Iterator
from itertools import batched

import numpy as np
from tqdm import tqdm

from haa_plugin.errors import ErrorCollector, HAAError
from haa_plugin.inference.extractor import Extractor
from haa_plugin.io.files import PathLike
from haa_plugin.io.metadata import Id
from haa_plugin.search import crops, file_status, ingest, migration
from haa_plugin.search.entries import EntryRecord, is_same_image
from haa_plugin.search.model_binding import describe_model
from haa_plugin.search.storage import Storage

_MODEL_INDEPENDENT_KEYS = ("next_id", "next_identity_id", "roots", "pending_erasure")


def replace_features(storage: Storage, extractor: Extractor) -> int:
    """Embed all entries with ``extractor``, switch to those features in one transaction, and return their count.

    The new features are staged in the gallery, so an interrupted call resumes and a removal erases them too.

    Raises:
        HAAError: If an entry has neither an unchanged, readable file nor a thumbnail. The gallery keeps its model.
    """
    with storage.open_transaction(write=True):
        if storage.read_meta().get("pending_fingerprint") != extractor.fingerprint:
            storage.delete_pending_features()
            storage.update_meta({"pending_fingerprint": extractor.fingerprint})
    while True:  # other writers may add entries in the meantime
        with storage.open_transaction(write=True):
            _validate_pending_model(storage, extractor)
            records = storage.read_records(storage.read_ids_without_pending_feature())
            if not records:
                _replace_model(storage, extractor)
                return storage.count_entries()
        _validate_files(storage, records)
        _store_pending_features(storage, extractor, records)


def _validate_pending_model(storage: Storage, extractor: Extractor) -> None:
    if storage.read_meta().get("pending_fingerprint") != extractor.fingerprint:
        raise HAAError(f"{storage.path}: another process reindexed it at the same time")


def _validate_files(storage: Storage, records: list[EntryRecord]) -> None:
    with storage.open_transaction():
        lost_records = [
            record
            for record in records
            if (record.file_stat.size is None or not file_status.read_file_stat(record.path))
            and not storage.read_thumbnail(record.id)
        ]
    if lost_records:
        raise HAAError(
            f"{storage.path}: {len(lost_records)} entries have no file to embed, such as {lost_records[0].path}. "
            "The gallery keeps its model; restore the files or remove these entries"
        )


def _iterate_crops(storage: Storage, records: list[EntryRecord]) -> Iterator[tuple[EntryRecord, np.ndarray]]:
    """Yield the crop of each record from its file or else its thumbnail, and finally raise if any has neither."""
    pending_records = {record.id: record for record in records}
    errors = ErrorCollector()
    for record, crop in crops.iterate_file_crops(records, errors):
        del pending_records[record.id]
        yield record, crop
    lost_paths = set()
    for record in pending_records.values():
        if (thumbnail := crops.read_thumbnail(storage, record)) is None:
            lost_paths.add(record.path)
        else:
            yield record, thumbnail
    if lost_paths:
        raise HAAError(
            "\n".join(message for message in errors if message.partition(": ")[0] in lost_paths) or errors[0]
        )


def _store_pending_features(storage: Storage, extractor: Extractor, records: list[EntryRecord]) -> None:
    inputs = ((record, extractor.read.resize_image(crop)) for record, crop in _iterate_crops(storage, records))
    with tqdm(total=len(records), desc="reindexing", leave=False, disable=None) as progress_bar:
        for chunk in batched(inputs, ingest.COMMIT_INTERVAL):
            features = extractor.compute_features([pixels for _, pixels in chunk])
            with storage.open_transaction(write=True):
                _validate_pending_model(storage, extractor)
                storage.insert_pending_features(zip((record for record, _ in chunk), features, strict=True))
            progress_bar.update(len(chunk))


def _replace_model(storage: Storage, extractor: Extractor) -> None:
    meta = storage.read_meta()
    values: dict[str, object] = {key: None for key in meta if key not in _MODEL_INDEPENDENT_KEYS}
    if extractor.fingerprint in migration.get_fingerprints(meta):
        values.pop("calibration", None)  # it still applies
    storage.apply_pending_features()
    if dim := storage.read_feature_dim():
        values |= {**describe_model(extractor), "fingerprint": extractor.fingerprint, "dim": dim}
    storage.update_meta(values)


def move_directory(storage: Storage, old_directory: PathLike, new_directory: PathLike) -> int:
    """Replace the prefix ``old_directory`` of paths with ``new_directory``, and return the number of entries.

    Raises:
        HAAError: If no entry is in ``old_directory``, or none of their files is in ``new_directory``, or a new path
            belongs to an entry of another image.
    """
    old_prefix = os.path.abspath(file_status.validate_path(old_directory, "old_directory"))
    new_prefix = os.path.abspath(file_status.validate_path(new_directory, "new_directory"))

    def get_new_path(path: str) -> str:
        return os.path.normpath(os.path.join(new_prefix, os.path.relpath(path, old_prefix)))

    with storage.open_transaction(write=True):
        records = storage.read_records(storage.find_paths(old_prefix))
        if not records:
            raise HAAError(f"{storage.path}: has no entry in {old_directory}")
        if not any(os.path.exists(get_new_path(record.path)) for record in records):
            raise HAAError(f"{new_directory}: contains none of the {len(records)} images of {old_directory}")
        recordings = storage.read_recordings()
        for record in records:
            _move_entry(storage, record._replace(path=get_new_path(record.path)), recordings)
        for name, recording in recordings.items():
            paths = (recording.video_path, recording.tracks_path)
            moved_paths = {path: get_new_path(path) for path in file_status.filter_by_prefix(paths, [old_prefix])}
            video_path, tracks_path = (moved_paths.get(path, path) for path in paths)
            storage.save_recording(name, recording._replace(video_path=video_path, tracks_path=tracks_path))
        roots = storage.read_meta().get("roots", [])
        moved_roots = map(get_new_path, file_status.filter_by_prefix(roots, [old_prefix]))
        storage.update_meta({"roots": sorted({*roots, *moved_roots, new_prefix})})
        storage.delete_unused_references()
    return len(records)


def _move_entry(storage: Storage, record: EntryRecord, recording_names: Collection[Id]) -> None:
    """Store the new path of ``record``, merging an entry that was already added under that path."""
    duplicate = storage.find_record(*record.key)
    if duplicate and duplicate.id != record.id:
        feature, duplicate_feature = storage.read_features([record.id, duplicate.id])
        if not is_same_image(record, feature, duplicate, duplicate_feature):
            raise HAAError(f"{record.path}: is already in {storage.path} with another image; nothing was moved")
        if thumbnail := storage.read_thumbnail(duplicate.id):
            storage.save_thumbnail(record.id, thumbnail)
        if record.recording in recording_names:  # the duplicate of a video got another name, because this one was taken
            duplicate = duplicate._replace(recording=None)
        record = record.merge(duplicate)._replace(file_stat=duplicate.file_stat, pixel_crc=duplicate.pixel_crc)
        storage.delete_entries([duplicate.id])
        storage.update_metadata(record)
    storage.update_file(record)
