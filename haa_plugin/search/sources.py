"""Conversion of the arguments of ``add`` (files, directories, tables and arrays) to entry records."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from haa_plugin.errors import ErrorCollector, HAAError
from haa_plugin.io.files import hash_value
from haa_plugin.io.image import ImageLike, as_array
from haa_plugin.io.metadata import ImageMetadata, is_collection, validate_id
from haa_plugin.io.records import is_csv_file, read_image_records
from haa_plugin.search import recordings
from haa_plugin.search.entries import EntryRecord
from haa_plugin.search.file_status import UNKNOWN_STAT, validate_path


def to_iterable(images: Any) -> Iterable[Any]:
    """Wrap a single path or image in a list."""
    is_array = isinstance(images, np.ndarray) and images.ndim < 4 and images.dtype.kind not in "UO"
    is_single = is_array or isinstance(images, str | os.PathLike | Image.Image) or not isinstance(images, Iterable)
    return [images] if is_single else images


def broadcast_metadata(count: int, **arguments: Any) -> list[EntryRecord]:
    """Return ``count`` records without a path.

    Args:
        count: The number of images.
        **arguments: ``camera``, ``track``, ``time``, ``tags`` and ``recording``, each one value or ``count`` values.

    Raises:
        HAAError: If a value is malformed, or a sequence has another length.
    """
    sequences = {name: list(value) for name, value in arguments.items() if is_collection(value)}
    for name, values in sequences.items():
        if len(values) != count:
            raise HAAError(f"{name} must be one value or {count} values, one per image, got {len(values)}")
    if not sequences:
        return [_create_record(**arguments)] * count
    return [
        _create_record(**arguments | {name: values[index] for name, values in sequences.items()})
        for index in range(count)
    ]


def _create_record(recording: object = None, **metadata: Any) -> EntryRecord:
    return EntryRecord(
        "",
        None,
        ImageMetadata.from_arguments(**metadata),
        None if recording is None else validate_id(recording, "recording"),
    )


def read_sources(
    sources: Sequence[ImageLike], defaults: Sequence[EntryRecord], layout: str, session_id: str, errors: ErrorCollector
) -> tuple[list[EntryRecord], dict[str, np.ndarray]]:
    """List the entries of ``sources``, with their inferred recordings.

    Args:
        sources: Files, directories, tables and arrays.
        defaults: The metadata of each source. That of a path or a row takes precedence.
        layout: A pattern that extracts metadata from paths.
        session_id: Identifies the open gallery.
        errors: Receives a message for each unreadable directory.

    Returns:
        One record per path and box, and the pixels of the arrays by name.
    """
    records: list[EntryRecord] = []
    listed_indices: list[int] = []
    arrays = {}
    for index, (source, default) in enumerate(zip(sources, defaults, strict=True)):
        if not isinstance(source, str | os.PathLike):
            if layout:
                raise HAAError(f"layout applies to paths, but the image at index {index} is an array")
            pixels = as_array(source, f"the image at index {index}")
            name = _get_array_name(pixels, default)
            arrays[name] = pixels
            listed_indices.append(len(records))
            records.append(default._replace(path=name))
            continue
        file_records = [
            EntryRecord(
                image.path, image.box, default.metadata | image.metadata, default.recording, file_stat=UNKNOWN_STAT
            )
            for image in read_image_records(validate_path(source, "images"), layout, errors)
        ]
        if is_csv_file(source):
            records += recordings.assign_table_recordings(file_records, os.path.abspath(source))
        elif os.path.isdir(source):
            records += recordings.assign_directory_recordings(file_records)
        else:
            listed_indices.append(len(records))
            records += file_records
    listed_records = recordings.assign_call_recordings([records[index] for index in listed_indices], session_id)
    for index, record in zip(listed_indices, listed_records, strict=True):
        records[index] = record
    return list({(record.path, record.box): record for record in records}.values()), arrays


def _get_array_name(pixels: np.ndarray, record: EntryRecord) -> str:
    """Hash the pixels and the metadata, so that adding the same array again changes nothing."""
    fields = {name: getattr(record.metadata, name) for name in ("camera", "track", "time", "tags")}
    if record.recording is not None:
        fields["recording"] = record.recording
    return f"array:{hash_value([hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest(), fields])}"
