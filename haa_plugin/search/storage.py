"""The SQL of a gallery. SQLite's transactions are what survive ``kill -9`` and a second writer."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np

from haa_plugin.errors import HAAError
from haa_plugin.io.metadata import Id
from haa_plugin.search import migration, schema
from haa_plugin.search.database import Database
from haa_plugin.search.entries import (
    Box,
    EntryRecord,
    Recording,
    TrackSpan,
    decode_box,
    decode_id,
    decode_metadata,
    encode_box,
    encode_id,
)
from haa_plugin.search.file_status import FileStat
from haa_plugin.search.tags import find_frame_number

MAX_ID = 2**63 - 1
_ENTRIES = "images LEFT JOIN sightings USING (id)"
_SELECT_RECORDS = (
    "SELECT path, box, camera, track, time, tags, recording, inferred_recording, size, mtime_ns, pixel_crc, "
    f"is_plausible, id, nullif(frame_index, -1) FROM {_ENTRIES}"
)
_METADATA_COLUMNS = "camera, track, time, tags, frame, recording, inferred_recording"
_PREFIX_CONDITION = "path = ?1 OR path >= ?2 AND path < ?3"


def is_database(path: Path) -> bool:
    """Return whether ``path`` starts with SQLite's header."""
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def _decode_record(row: Sequence[Any]) -> EntryRecord:
    metadata = decode_metadata(*row[2:6])
    path = os.fsdecode(row[0])
    return EntryRecord(path, decode_box(row[1]), metadata, decode_id(row[6]), row[7], FileStat(*row[8:10]), *row[10:])


def _encode_metadata(record: EntryRecord) -> tuple[object, ...]:
    """Return the values of ``_METADATA_COLUMNS``, followed by the time in Unix seconds and the id."""
    metadata = record.metadata
    return (
        encode_id(metadata.camera),
        encode_id(metadata.track),
        metadata.time and metadata.time.isoformat(),
        json.dumps(metadata.tags) if metadata.tags else None,
        find_frame_number(metadata.tags),
        encode_id(record.recording),
        record.inferred_recording,
        metadata.time and metadata.time.timestamp(),
        record.id,
    )


def _encode_file(record: EntryRecord) -> tuple[object, ...]:
    return os.fsencode(record.path), record.pixel_crc, *record.file_stat


def _encode_prefix(prefix: str) -> tuple[bytes, bytes, bytes]:
    """Return the parameters of ``_PREFIX_CONDITION``: a path, and the range of the paths below it."""
    directory = os.fsencode(os.path.join(prefix, ""))
    return os.fsencode(prefix), directory, directory[:-1] + bytes([directory[-1] + 1])


def _encode_feature(feature: np.ndarray) -> bytes:
    return feature.astype("<f4", copy=False).tobytes()


class Storage:
    """The entries and the ``meta`` values of one gallery file. Call the methods inside :meth:`open_transaction`.

    An id is the time of insertion in nanoseconds. Ids only increase and are never reused, even across copies of the
    file, so an index can cache by id.

    Args:
        path: The gallery file.
        create: Whether to create the file, or its tables, if missing.

    Raises:
        HAAError: If the file is missing, is not a gallery or has a newer format.
    """

    def __init__(self, path: Path, *, create: bool) -> None:
        if not (create or path.is_file()):
            raise HAAError(f"{path}: no such gallery")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.absolute_path = path.absolute()
        self.real_path = path.resolve()
        self.database = Database(path)
        self._connection_count = 0
        try:
            if create:
                self._create_tables()
            self._validate_format()
        except BaseException:
            self.database.close()
            raise

    def _create_tables(self) -> None:
        count_query = "SELECT count(*) FROM sqlite_master"
        if self.database.read_value(count_query):
            return
        with self.database.open_transaction(write=True):
            if self.database.read_value(count_query):  # another writer created them first
                return
            for table, columns in schema.TABLES.items():
                self.database.execute(f"CREATE TABLE {table} ({columns})")
            for statement in schema.FINAL_STATEMENTS:
                self.database.execute(statement)

    def _validate_format(self) -> None:
        version = self.database.read_value("PRAGMA user_version")
        if self.database.read_value("PRAGMA application_id") != schema.APPLICATION_ID or version < 1:
            raise HAAError(f"{self.path}: not a gallery")
        if version > schema.FORMAT_VERSION:
            raise HAAError(f"{self.path}: format version {version} needs a newer haa-plugin")
        self._shadowed_version = migration.migrate_gallery(self.database) if version < schema.FORMAT_VERSION else None
        self._connection_count += 1

    @contextmanager
    def open_transaction(self, *, write: bool = False) -> Iterator[None]:
        """Begin a transaction, or join the current one."""
        with self.database.acquire_connection():
            while True:
                with self.database.open_transaction(write=write):
                    if self._shadowed_version in (None, self.database.read_value("PRAGMA data_version")):
                        yield
                        return
                self.database.close()  # another process changed a file that temporary tables shadow
                self.database.connect()
                self._validate_format()

    def get_revision(self) -> tuple[int, int, int]:
        """Return a value that changes with every write by any connection."""
        data_version = self.database.read_value("PRAGMA data_version")
        return self._connection_count, data_version, self.database.connection.total_changes

    def read_changes(self, position: tuple[int, int] | None) -> tuple[list[int] | None, tuple[int, int]]:
        """Read the change log.

        Args:
            position: The position that the previous call returned, or ``None``.

        Returns:
            The ids of the entries deleted or updated since then, or ``None`` if the log is incomplete; and the
            current position.
        """
        last_sequence = self.database.read_value("SELECT coalesce(max(seq), 0) FROM sqlite_sequence")
        current_position = (self._connection_count, last_sequence)
        if position is None or position[0] != self._connection_count:
            return None, current_position
        ids = [row[0] for row in self.database.execute("SELECT id FROM changes WHERE sequence > ?", [position[1]])]
        return (ids if len(ids) == last_sequence - position[1] else None), current_position

    def clear_changes(self) -> None:
        """Empty the change log, which makes every reader reload the gallery."""
        self.database.execute("INSERT INTO changes (id) VALUES (0)")
        self.database.execute("DELETE FROM changes")

    def read_meta(self) -> dict[str, Any]:
        with self.open_transaction():
            return {key: json.loads(value) for key, value in self.database.execute("SELECT key, value FROM meta")}

    def update_meta(self, values: Mapping[str, object]) -> None:
        """Store ``values`` as JSON. ``None`` deletes a key."""
        for key, value in values.items():
            if value is None:
                self.database.execute("DELETE FROM meta WHERE key = ?", [key])
            else:
                self.database.execute("REPLACE INTO meta VALUES (?, ?)", (key, json.dumps(value)))

    def count_entries(self) -> int:
        with self.open_transaction():
            return self.database.read_value("SELECT count(*) FROM images")

    def read_columns(self, expression: str, min_id: int = 0, max_id: int = MAX_ID) -> Iterator[Any]:
        """Yield a row of the SQL ``expression`` for each entry in an inclusive id range, in id order."""
        query = f"SELECT {expression} FROM {_ENTRIES} WHERE id BETWEEN ? AND ? ORDER BY id"
        return self.database.execute(query, (min_id, max_id))

    def read_ids(self, min_id: int = 0) -> np.ndarray:
        rows = self.database.execute("SELECT id FROM images WHERE id >= ? ORDER BY id", [min_id])
        return np.fromiter((row[0] for row in rows), np.int64)

    def read_paths(self, *, files_only: bool = False) -> list[str]:
        """Return the distinct paths and names in id order."""
        rows = self.database.execute("SELECT path FROM images WHERE size NOT NULL OR NOT ? ORDER BY id", [files_only])
        return list(dict.fromkeys(os.fsdecode(row[0]) for row in rows))

    def read_records(self, ids: Iterable[int]) -> list[EntryRecord]:
        query = f"{_SELECT_RECORDS} WHERE id = ?"
        return [_decode_record(self.database.execute(query, [int(entry_id)]).fetchone()) for entry_id in ids]

    def find_records(self, path: str) -> list[EntryRecord]:
        """Return the entries of one file, one per box."""
        rows = self.database.execute(f"{_SELECT_RECORDS} WHERE path = ?", [os.fsencode(path)])
        return list(map(_decode_record, rows))

    def find_record(self, path: str, box: Box | None, frame_index: int | None) -> EntryRecord | None:
        """Return the entry with this key, if there is one."""
        query = f"{_SELECT_RECORDS} WHERE path = ? AND box = ? AND frame_index = coalesce(?, -1)"
        row = self.database.execute(query, (os.fsencode(path), encode_box(box), frame_index)).fetchone()
        return row and _decode_record(row)

    def find_video_records(self, recording: Id) -> list[EntryRecord]:
        """Return the entries that ``add_video`` stored for ``recording``."""
        query = f"{_SELECT_RECORDS} WHERE id IN (SELECT id FROM track_spans) AND recording = ?"
        return list(map(_decode_record, self.database.execute(query, [encode_id(recording)])))

    def find_identity_entries(self, identity_id: int) -> list[int]:
        """Return the ids of the entries that are linked to an identity."""
        rows = self.database.execute("SELECT id FROM identities WHERE identity_id = ?", [encode_id(identity_id)])
        return [row[0] for row in rows]

    def find_paths(self, prefix: str, limit: int = -1) -> dict[int, str]:
        """Return the path, by id, of at most ``limit`` entries at or below ``prefix``, using the index on paths."""
        query = f"SELECT id, path FROM images WHERE {_PREFIX_CONDITION} LIMIT ?4"
        rows = self.database.execute(query, (*_encode_prefix(prefix), limit))
        return {entry_id: os.fsdecode(path) for entry_id, path in rows}

    def read_feature_dim(self) -> int:
        """Return the length of the stored features, or 0 if there is none."""
        return self.database.read_value("SELECT coalesce((SELECT length(feature) / 4 FROM features LIMIT 1), 0)")

    def read_features(self, ids: Sequence[int] | np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Return the (N, D) float32 features of ``ids``, in ``out`` if it is given."""
        if out is None:
            out = np.empty((len(ids), self.read_feature_dim()), np.float32)
        execute = self.database.connection.execute
        for row, entry_id in zip(out, np.asarray(ids).tolist(), strict=True):
            row[:] = np.frombuffer(
                execute("SELECT feature FROM features WHERE id = ?", [entry_id]).fetchone()[0], "<f4"
            )
        return out

    def insert_entries(self, records: Sequence[EntryRecord], features: Iterable[np.ndarray]) -> None:
        """Insert entries that are not stored yet, with new ids."""
        next_id = self.database.read_value("SELECT coalesce(max(value + 0), 0) FROM meta WHERE key = 'next_id'")
        first_id = max(time.time_ns(), next_id)
        self.update_meta({"next_id": first_id + len(records)})
        for entry_id, (record, feature) in enumerate(zip(records, features, strict=True), first_id):
            self.database.execute(
                "INSERT INTO images (path, pixel_crc, size, mtime_ns, first_mtime_ns, box, is_plausible, id, "
                "frame_index) VALUES (?1, ?2, ?3, ?4, ?4, ?5, ?6, ?7, coalesce(?8, -1))",
                (
                    *_encode_file(record),
                    encode_box(record.box),
                    bool(record.is_plausible),
                    entry_id,
                    record.frame_index,
                ),
            )
            self.database.execute("INSERT INTO features VALUES (?, ?)", (entry_id, _encode_feature(feature)))
            self.database.execute(
                f"INSERT INTO sightings ({_METADATA_COLUMNS}, seconds, id) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*_encode_metadata(record)[:-1], entry_id),
            )

    def update_metadata(self, record: EntryRecord) -> None:
        """Store the metadata of an existing entry. An unchanged time keeps its instant, whatever the local zone is."""
        self.database.execute(
            f"UPDATE sightings SET ({_METADATA_COLUMNS}) = (?1, ?2, ?3, ?4, ?5, ?6, ?7), "
            "seconds = CASE WHEN time IS ?3 THEN seconds ELSE ?8 END WHERE id = ?9",
            _encode_metadata(record),
        )

    def update_file(self, record: EntryRecord) -> None:
        """Store the path, file status and pixel checksum of an existing entry."""
        self.database.execute(
            "UPDATE images SET (path, pixel_crc, size, mtime_ns) = (?, ?, ?, ?) WHERE id = ?",
            (*_encode_file(record), record.id),
        )

    def read_recordings(self) -> dict[Id, Recording]:
        """Return the recordings of ``add_video`` by name."""
        with self.open_transaction():
            rows = self.database.execute("SELECT name, properties FROM recordings").fetchall()
        return {cast(Id, decode_id(name)): Recording(**json.loads(properties)) for name, properties in rows}

    def read_recording_names(self) -> list[Id]:
        """Return the distinct recordings of all entries, including those of ``add``."""
        rows = self.database.execute("SELECT DISTINCT recording FROM sightings WHERE recording NOT NULL")
        return [cast(Id, decode_id(row[0])) for row in rows]

    def save_recording(self, name: Id, recording: Recording) -> None:
        self.database.execute(
            "REPLACE INTO recordings VALUES (?, ?)", (encode_id(name), json.dumps(recording._asdict()))
        )

    def save_track_span(self, entry_id: int, span: TrackSpan) -> None:
        """Store the span of an entry's track. Missing times keep their stored values, as in the entry's metadata."""
        self.database.execute(
            "INSERT INTO track_spans VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET first_frame = ?2, "
            "last_frame = ?3, start_seconds = coalesce(?4, start_seconds), end_seconds = coalesce(?5, end_seconds)",
            (entry_id, *span),
        )

    def read_thumbnail(self, entry_id: int) -> bytes | None:
        return self.database.read_value("SELECT (SELECT image FROM thumbnails WHERE id = ?)", [entry_id])

    def save_thumbnail(self, entry_id: int, content: bytes) -> None:
        self.database.execute("REPLACE INTO thumbnails VALUES (?, ?)", (entry_id, content))

    def delete_entries(self, ids: Sequence[int]) -> None:
        """Delete entries from all tables, and record that their bytes remain to be erased."""
        if ids:
            self.update_meta({"pending_erasure": time.time_ns()})
        self.database.connection.executemany("DELETE FROM images WHERE id = ?", zip(ids))

    def delete_unused_references(self) -> None:
        """Delete the roots and recordings that no entry belongs to."""
        roots = [root for root in self.read_meta().get("roots", ()) if self.find_paths(root, limit=1)]
        self.update_meta({"roots": roots or None})
        self.database.execute(
            "DELETE FROM recordings WHERE name NOT IN (SELECT recording FROM sightings WHERE recording NOT NULL)"
        )

    def read_ids_without_pending_feature(self) -> list[int]:
        query = "SELECT id FROM images WHERE id NOT IN (SELECT id FROM pending_features) ORDER BY id"
        return [row[0] for row in self.database.execute(query)]

    def insert_pending_features(self, entries: Iterable[tuple[EntryRecord, np.ndarray]]) -> None:
        """Stage the features of another model, skipping entries that were removed in the meantime."""
        rows = ((_encode_feature(feature), record.id) for record, feature in entries)
        self.database.connection.executemany(
            "REPLACE INTO pending_features SELECT id, ? FROM images WHERE id = ?", rows
        )

    def delete_pending_features(self) -> None:
        self.database.execute("DELETE FROM pending_features")

    def apply_pending_features(self) -> None:
        """Replace all features with the staged ones."""
        self.update_meta({"pending_erasure": time.time_ns()})
        self.database.execute("DELETE FROM features")
        self.database.execute("INSERT INTO features SELECT id, feature FROM pending_features")
        self.delete_pending_features()
        self.clear_changes()
