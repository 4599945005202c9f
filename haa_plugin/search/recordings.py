"""Inference of each entry's recording from how it was added. Track ids are unique only within a recording."""

import os
from collections.abc import Sequence
from functools import lru_cache

from haa_plugin.io.discovery import IMAGE_EXTENSIONS
from haa_plugin.io.files import hash_value
from haa_plugin.io.metadata import Id, get_id_key
from haa_plugin.search.entries import TABLE_ORIGIN, EntryRecord
from haa_plugin.utils.ids import is_placeholder_id


@lru_cache(4096)
def get_track_key(track: Id | None) -> str | None:
    """Return a key that is equal for 7 and ``"007"``, or ``None`` for a missing, negative or placeholder id."""
    if track is None:
        return None
    key = get_id_key(track)
    is_negative = key.startswith("-") and key[1:].replace(".", "", 1).isdecimal()
    return None if is_negative or is_placeholder_id(key) else key


def _has_repeated_track(records: Sequence[EntryRecord]) -> bool:
    """Return whether two ``records`` share a camera and a track, which the detections of one frame never do."""
    keys = [(record.metadata.camera, get_track_key(record.metadata.track)) for record in records]
    tracked_keys = [key for key in keys if key[1] is not None]
    return len(set(tracked_keys)) < len(tracked_keys)


def assign_directory_recordings(records: Sequence[EntryRecord]) -> list[EntryRecord]:
    """Assign recordings to the files that were found in a directory, independently of the call that adds them."""
    return _assign_recordings(records, "directory", None)


def assign_table_recordings(records: Sequence[EntryRecord], table_path: str) -> list[EntryRecord]:
    """Assign recordings to a table's rows. Appending continues them, and overwriting the table starts new ones."""
    return _assign_recordings(records, TABLE_ORIGIN, [table_path, records and records[0].path])


def assign_call_recordings(records: Sequence[EntryRecord], session_id: str) -> list[EntryRecord]:
    """Assign recordings to the files, arrays or features that one call lists.

    A call with several images of one track is a complete recording. Any other call is a frame of a live session.
    """
    if _has_repeated_track(records):
        return _assign_recordings(records, "batch", records[0].path)
    return _assign_recordings(records, "session", session_id)


def _assign_recordings(records: Sequence[EntryRecord], origin: str, origin_id: object) -> list[EntryRecord]:
    """Infer one recording per directory of the origin. It is a hash, so it retains no path of a removed entry."""
    recordings: dict[str, str] = {}
    results = []
    for record in records:
        if record.metadata.track is not None:
            is_file = record.file_stat.size is not None or os.path.splitext(record.path)[1].lower() in IMAGE_EXTENSIONS
            directory = os.path.dirname(record.path) if is_file else ""
            if directory not in recordings:
                recordings[directory] = f"{origin}:{hash_value([origin_id, directory])}"
            record = record._replace(inferred_recording=recordings[directory])
        results.append(record)
    return results
