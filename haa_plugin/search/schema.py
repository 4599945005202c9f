"""The tables of the current gallery format. ``docs/search.md`` describes each column."""

FORMAT_VERSION = 3
APPLICATION_ID = 0x48414147  # "HAAG"
MAX_CHANGE_COUNT = 10_000
"""The length of the change log. A reader that is further behind reloads the gallery."""

_ENTRY_ID = "id INTEGER PRIMARY KEY REFERENCES images ON DELETE CASCADE"
TABLES = {
    "meta": "key TEXT PRIMARY KEY, value TEXT NOT NULL",
    "images": (
        "id INTEGER PRIMARY KEY, path BLOB NOT NULL, size INTEGER, mtime_ns INTEGER, first_mtime_ns INTEGER, "
        "pixel_crc INTEGER, box TEXT NOT NULL DEFAULT '', frame_index INTEGER NOT NULL DEFAULT -1, "
        "is_plausible INTEGER NOT NULL DEFAULT 1, UNIQUE (path, box, frame_index)"
    ),
    "features": f"{_ENTRY_ID}, feature BLOB NOT NULL",
    "sightings": (
        f"{_ENTRY_ID}, camera, track, time TEXT, seconds REAL, tags TEXT, frame INTEGER, recording, "
        "inferred_recording TEXT"
    ),
    "recordings": "name PRIMARY KEY NOT NULL, properties TEXT NOT NULL",
    "track_spans": (
        f"{_ENTRY_ID}, first_frame INTEGER NOT NULL, last_frame INTEGER NOT NULL, start_seconds REAL, end_seconds REAL"
    ),
    "thumbnails": f"{_ENTRY_ID}, image BLOB NOT NULL",
    "identities": f"{_ENTRY_ID}, identity_id INTEGER NOT NULL",
    "link_constraints": (
        "first_id INTEGER NOT NULL REFERENCES images ON DELETE CASCADE, "
        "second_id INTEGER NOT NULL REFERENCES images ON DELETE CASCADE, is_same INTEGER NOT NULL, "
        "PRIMARY KEY (first_id, second_id), UNIQUE (second_id, first_id)"
    ),
    "pending_features": f"{_ENTRY_ID}, feature BLOB NOT NULL",
    "changes": "sequence INTEGER PRIMARY KEY AUTOINCREMENT, id INTEGER NOT NULL",
}
FINAL_STATEMENTS = (
    "CREATE TRIGGER log_deletion AFTER DELETE ON images BEGIN INSERT INTO changes (id) VALUES (old.id); END",
    "CREATE TRIGGER log_update AFTER UPDATE ON sightings BEGIN INSERT INTO changes (id) VALUES (old.id); END",
    "CREATE TRIGGER truncate_log AFTER INSERT ON changes "
    f"BEGIN DELETE FROM changes WHERE sequence <= new.sequence - {MAX_CHANGE_COUNT}; END",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
"""Executed after the tables are created, by a new gallery and by a migration."""
