"""The input and output files of ``haa link``: travel times, labels, the identity table and MOTChallenge tracks."""

import io
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

import numpy as np

from haa_plugin.errors import HAAError
from haa_plugin.io.csv import read_table, write_table
from haa_plugin.io.files import PathLike, write_bytes
from haa_plugin.io.metadata import Id, get_id_key
from haa_plugin.io.tracks import Tracks
from haa_plugin.search.entries import Recording
from haa_plugin.search.recordings import get_track_key
from haa_plugin.search.tags import find_tag_values
from haa_plugin.search.tracklet_table import Tracklet
from haa_plugin.search.video_ingest import read_recording_tracks
from haa_plugin.utils.ids import is_missing_track

COLUMNS = (
    "identity_id", "name", "camera", "track", "recording", "start_time", "end_time", "first_frame", "last_frame",
    "entry_count",
)  # fmt: skip


def read_travel_times(path: PathLike) -> dict[tuple[Id, Id], float]:
    """Read a CSV file with the columns ``from``, ``to`` and ``seconds``.

    Raises:
        HAAError: If a row is malformed, or a pair of cameras has two times.
    """
    travel_times: dict[tuple[Id, Id], float] = {}
    for row in read_table(path, ("from", "to", "seconds")):
        cameras = (get_id_key(row["from"]), get_id_key(row["to"]))
        if not all(cameras) or cameras[0] == cameras[1]:
            raise row.create_error(f"from and to must be two cameras, got {row['from']!r} and {row['to']!r}")
        if (seconds := row.get_number("seconds")) < 0:
            raise row.create_error(f"seconds must be >= 0, got {seconds:g}")
        if travel_times.setdefault(cameras, seconds) != seconds:
            raise row.create_error(f"{cameras[0]} to {cameras[1]} was listed earlier with another time")
    return travel_times


def read_labels(path: PathLike, tracklets: Sequence[Tracklet]) -> list[str | None]:
    """Return each tracklet's true identity, or ``None``, from a CSV file.

    Args:
        path: Has the columns ``track`` and ``person``, and ``camera`` or ``recording`` as far as they are needed.
        tracklets: The gallery's tracklets.

    Raises:
        HAAError: If a row selects no tracklet or several, or contradicts an earlier row.
    """
    rows = read_table(path, ("track", "person"))
    columns = [column for column in ("camera", "recording", "track") if column in rows[0].headers]
    indices_by_key = defaultdict(list)
    for index, tracklet in enumerate(tracklets):
        values = (getattr(tracklet, column) for column in columns)
        indices_by_key[tuple("" if value is None else get_id_key(value) for value in values)].append(index)
    pids: list[str | None] = [None] * len(tracklets)
    for row in rows:
        if (pid := _parse_pid(row["person"])) is None:
            continue
        indices = indices_by_key[tuple(get_id_key(row[column]) for column in columns)]
        if len(indices) != 1:
            selector = ", ".join(f"{column} {row[column]!r}" for column in columns)
            hint = "; add a camera or recording column" if indices else ""
            raise row.create_error(f"{selector} must select one tracklet, got {len(indices)}{hint}")
        if pids[indices[0]] not in (None, pid):
            raise row.create_error(f"{tracklets[indices[0]].name} was listed earlier as another person")
        pids[indices[0]] = pid
    return pids


def get_tag_labels(tracklets: Sequence[Tracklet]) -> list[str | None]:
    """Return each tracklet's ``person`` tag, which a CSV column or a layout field of that name sets, or ``None``."""
    tag_values = (find_tag_values(tracklet.entry.tags, "person") for tracklet in tracklets)
    return [_parse_pid(str(values[0])) if values else None for values in tag_values]


def _parse_pid(text: str) -> str | None:
    return get_id_key(text) if text and not is_missing_track(text) else None


def write_identities(path: PathLike, tracklets: Sequence[Tracklet]) -> None:
    """Write a CSV file with the ``COLUMNS`` of each tracklet, by identity."""
    rows = (
        [_format_cell(getattr(tracklet, column)) for column in COLUMNS]
        for tracklet in sorted(tracklets, key=lambda tracklet: tracklet.identity_id)
    )
    write_table(path, COLUMNS, rows)


def _format_cell(value: object) -> object:
    return value.isoformat(timespec="milliseconds") if isinstance(value, datetime) else value


def get_track_paths(directory: Path, recordings: dict[Id, Recording]) -> dict[Id, Path]:
    """Return the output file of each recording.

    Raises:
        HAAError: If there is no recording, or an output file is a track file that was indexed.
    """
    if not recordings:
        raise HAAError("--tracks-out needs recordings from `haa index VIDEO --tracks FILE`, but the gallery has none")
    paths = {name: directory / f"{quote(str(name), safe=' ', errors='surrogateescape')}.txt" for name in recordings}
    input_paths = {Path(recording.tracks_path).resolve() for recording in recordings.values()}
    for path in paths.values():
        if path.resolve() in input_paths:
            raise HAAError(f"{path}: is an indexed track file, and would be lost; choose another --tracks-out")
    return paths


def write_mot_tracks(paths: dict[Id, Path], recordings: dict[Id, Recording], tracklets: Sequence[Tracklet]) -> None:
    """Write each recording's boxes in MOTChallenge format with identity ids, omitting the tracks without an entry.

    Args:
        paths: The output file of each recording.
        recordings: The gallery's recordings.
        tracklets: Its linked tracklets.

    Raises:
        HAAError: If a track file is missing or has changed.
    """
    identity_ids: dict[str, dict[str | None, int]] = defaultdict(dict)
    for tracklet in tracklets:
        if tracklet.recording is not None:
            identity_ids[get_id_key(tracklet.recording)][get_track_key(tracklet.track)] = tracklet.identity_id
    for name, recording in recordings.items():
        write_bytes(paths[name], _format_tracks(read_recording_tracks(recording), identity_ids[get_id_key(name)]))


def _format_tracks(tracks: Tracks, identity_ids: dict[str | None, int]) -> bytes:
    # The appended item serves the untracked rows, whose index is -1.
    track_identities = np.array([*(identity_ids.get(get_track_key(track), 0) for track in tracks.track_ids), 0])
    rows = np.column_stack(
        [
            tracks.frames - tracks.first_frame + 1,
            track_identities[tracks.track_indices],
            tracks.boxes[:, :2],
            tracks.boxes[:, 2:] - tracks.boxes[:, :2],
            tracks.confidences,
        ]
    )
    buffer = io.BytesIO()
    np.savetxt(buffer, rows[rows[:, 1] > 0], fmt="%d,%d,%g,%g,%g,%g,%g,-1,-1,-1")
    return buffer.getvalue()
