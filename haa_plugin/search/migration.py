"""Migration of galleries of formats 1 and 2, and of their fingerprints. No other module refers to those formats."""

import os
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from haa_plugin.checkpoint.fingerprint import Fingerprint
from haa_plugin.search import recordings, schema
from haa_plugin.search.database import Database, DatabaseError
from haa_plugin.search.entries import EntryRecord, decode_metadata
from haa_plugin.search.file_status import FileStat
from haa_plugin.search.tags import find_frame_number

_UNCHANGED_TABLES = ("meta", "features")


def migrate_gallery(database: Database) -> int | None:
    """Migrate a gallery to the current format in one transaction.

    If the file cannot be written, temporary tables shadow its tables instead, and the connection becomes read-only.

    Returns:
        ``None`` if the file was migrated, or else the ``data_version`` that the temporary tables reflect.
    """
    with database.acquire_connection():
        database.execute("PRAGMA foreign_keys = OFF")  # dropping the old table must not cascade to the features
        try:
            _migrate_file(database)
        except DatabaseError:
            return _create_temporary_tables(database)
        database.execute("PRAGMA foreign_keys = ON")
        return None


def _migrate_file(database: Database) -> None:
    with database.open_transaction(write=True):
        version = database.read_value("PRAGMA user_version")
        if version >= schema.FORMAT_VERSION:  # another process migrated it first
            return
        old_tables = ("images", "sightings")[:version]
        database.execute("PRAGMA legacy_alter_table = ON")  # `features` must keep referring to `images`
        for table in old_tables:
            database.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
        _copy_tables(database, version, source_prefix="old_", target_schema="main")
        for table in old_tables:
            database.execute(f"DROP TABLE old_{table}")
        for statement in schema.FINAL_STATEMENTS:
            database.execute(statement)
        # Earlier removals left data in unused space, in side files and in `meta`.
        database.execute("REPLACE INTO meta VALUES ('pending_erasure', '1')")


def _create_temporary_tables(database: Database) -> int:
    with database.open_transaction():
        version = database.read_value("PRAGMA user_version")
        if version < schema.FORMAT_VERSION:
            _copy_tables(database, version, source_prefix="main.", target_schema="temp")
        data_version = database.read_value("PRAGMA data_version")
    database.execute("PRAGMA query_only = ON")
    return data_version


def _copy_tables(database: Database, version: int, source_prefix: str, target_schema: str) -> None:
    for table, columns in schema.TABLES.items():
        if table not in _UNCHANGED_TABLES:
            database.execute(f"CREATE TABLE {target_schema}.{table} ({columns})")
    database.execute(
        "INSERT INTO images (id, path, size, mtime_ns, first_mtime_ns) "
        f"SELECT id, path, size, mtime_ns, mtime_ns FROM {source_prefix}images"
    )
    if version == 1:
        database.execute("INSERT INTO sightings (id) SELECT id FROM images")
        return
    columns = "id, camera, track, time, seconds, tags"
    database.execute(
        f"INSERT INTO sightings ({columns}) SELECT {columns} FROM images LEFT JOIN {source_prefix}sightings USING (id)"
    )
    updates = [
        (record.inferred_recording, find_frame_number(record.metadata.tags), record.id)
        for record in _infer_recordings(database)
        if record.inferred_recording or record.metadata.tags
    ]
    database.connection.executemany("UPDATE sightings SET inferred_recording = ?, frame = ? WHERE id = ?", updates)


def _infer_recordings(database: Database) -> Iterator[EntryRecord]:
    """Recover the ``add`` calls: format 2 gave consecutive ids to the entries of one call, starting from the clock."""
    rows = database.execute(
        "SELECT id, path, size, mtime_ns, camera, track, time, tags FROM images JOIN sightings USING (id) ORDER BY id"
    )
    for (_, is_file), batch in groupby(enumerate(rows), _get_batch_key):
        records = [
            EntryRecord(os.fsdecode(row[1]), None, decode_metadata(*row[4:]), file_stat=FileStat(*row[2:4]), id=row[0])
            for _, row in batch
        ]
        if is_file:
            yield from recordings.assign_directory_recordings(records)
        else:
            yield from recordings.assign_call_recordings(records, session_id="migrated")


def _get_batch_key(numbered_row: tuple[int, Any]) -> tuple[int, bool]:
    index, (entry_id, _, size, *_) = numbered_row
    return entry_id - index, size is not None


def get_fingerprints(meta: Mapping[str, Any]) -> list[str]:
    """Return the fingerprints of the gallery's model, newest first: none for a new gallery, two after a rebinding."""
    return [meta[key] for key in ("current_fingerprint", "fingerprint") if key in meta]


def get_fingerprint_update(meta: Mapping[str, Any], fingerprint: Fingerprint) -> dict[str, str]:
    """Return the ``meta`` values that bind a gallery of format 1 to its model's current fingerprint.

    That happens only once, because several models can share one fingerprint of format 1.
    """
    stored = get_fingerprints(meta)
    if len(stored) == 1 and stored[0] != fingerprint.value and fingerprint.matches(stored[0]):
        return {"current_fingerprint": fingerprint.value}
    return {}
