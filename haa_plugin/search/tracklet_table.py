"""A gallery's tracklets as a table, with their names, time spans and stored identities."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import numpy as np

from haa_plugin.errors import HAAError, format_unknown_choice
from haa_plugin.io.metadata import Id, get_id_key
from haa_plugin.search.association import NO_IDENTITY, build_intervals
from haa_plugin.search.entries import EntryInfo, EntryRecord
from haa_plugin.search.link_constraints import Intervals, TravelTimes
from haa_plugin.search.recordings import get_track_key
from haa_plugin.search.snapshot import Snapshot

_SELECT_SPANS = (
    "SELECT coalesce(start_seconds, seconds), coalesce(end_seconds, seconds), coalesce(first_frame, frame), "
    "coalesce(last_frame, frame), is_plausible FROM images LEFT JOIN sightings USING (id) "
    "LEFT JOIN track_spans USING (id) ORDER BY id"
)


@dataclass(frozen=True, kw_only=True)
class Tracklet:
    """One row of ``Gallery.link_tracklets``. A value that the gallery lacks is ``None``.

    Attributes:
        identity_id: The identity, counted from 1.
        name: ``CAMERA:TRACK``, unique in the gallery, by which pins refer to it. Without a track, it is the path.
        camera: The camera's id.
        track: The tracker's id.
        recording: The scope of ``track``.
        start_time: The time of its first frame.
        end_time: The time of its last frame.
        first_frame: The number of its first frame.
        last_frame: The number of its last frame.
        entry_count: The number of its entries.
        entry: Its middle entry, for ``Gallery.read_crops``.
    """

    identity_id: int
    name: str
    camera: Id | None
    track: Id | None
    recording: Id | None
    start_time: datetime | None
    end_time: datetime | None
    first_frame: int | None
    last_frame: int | None
    entry_count: int
    entry: EntryInfo = field(repr=False)


type TrackletReference = Tracklet | str | tuple[Id, Id]
"""A row, its name, or its camera and track."""


class TrackletTable(NamedTuple):
    """N tracklets in the order of insertion.

    Attributes:
        entry_ids: The entries of each.
        records: The middle entry of each.
        names: Their unique names.
        features: (N, D) pooled features.
        seconds: (N, 2) start and end in Unix seconds, or NaN.
        frames: (N, 2) first and last frame numbers, or NaN.
        is_plausible: (N,) mask of those whose crops can mostly show a person.
        identity_ids: (N,) stored identities, or ``NO_IDENTITY``.
    """

    entry_ids: list[list[int]]
    records: list[EntryRecord]
    names: list[str]
    features: np.ndarray
    seconds: np.ndarray
    frames: np.ndarray
    is_plausible: np.ndarray
    identity_ids: np.ndarray

    def find_row(self, reference: TrackletReference) -> int:
        """Return the row of a tracklet, or raise :class:`HAAError` if ``reference`` names none."""
        if isinstance(reference, Tracklet):
            name = reference.name
        elif isinstance(reference, tuple):
            name = ":".join(map(get_id_key, reference))
        else:
            name = str(reference).strip()
        for candidate in (name, ":".join(map(get_id_key, name.rsplit(":", 1)))):
            if candidate in self.names:
                return self.names.index(candidate)
        raise HAAError(format_unknown_choice("tracklet", name, self.names))

    def build_intervals(self, travel_times: TravelTimes | None) -> Intervals:
        """Use the times on one clock and, where there are none, the frame numbers on one clock per recording."""
        spans = self.seconds.copy()
        clock_indices = np.zeros(len(spans), int)
        clock_indices_by_recording: dict[object, int] = {}
        for row in np.flatnonzero(np.isnan(spans[:, 0]) & ~np.isnan(self.frames[:, 0])):
            record = self.records[row]
            recording = record.inferred_recording if record.recording is None else get_id_key(record.recording)
            if recording is not None:
                key = (recording, _get_camera_key(record))
                clock_indices[row] = clock_indices_by_recording.setdefault(key, len(clock_indices_by_recording) + 1)
                spans[row] = self.frames[row]
        camera_keys = list(map(_get_camera_key, self.records))
        return build_intervals(camera_keys, spans[:, 0], spans[:, 1], clock_indices, travel_times)

    def build_tracklet(self, row: int, identity_id: int) -> Tracklet:
        """Return the public form of a row."""
        record = self.records[row]
        time_zone = record.metadata.time.tzinfo if record.metadata.time else None
        start_time, end_time = (
            None if np.isnan(seconds) else datetime.fromtimestamp(seconds, time_zone) for seconds in self.seconds[row]
        )
        first_frame, last_frame = (None if np.isnan(frame) else int(frame) for frame in self.frames[row])
        return Tracklet(
            identity_id=identity_id,
            name=self.names[row],
            camera=record.metadata.camera,
            track=record.metadata.track,
            recording=record.recording,
            start_time=start_time,
            end_time=end_time,
            first_frame=first_frame,
            last_frame=last_frame,
            entry_count=len(self.entry_ids[row]),
            entry=EntryInfo(**record.to_fields()),
        )


def _get_camera_key(record: EntryRecord) -> str:
    """Return the key of the camera. A recording without one counts as a camera of its own."""
    source = record.recording if record.metadata.camera is None else record.metadata.camera
    return "" if source is None else get_id_key(source)


def _build_names(records: list[EntryRecord]) -> list[str]:
    names = []
    for record in records:
        track_key = get_track_key(record.metadata.track)
        names.append(record.path if track_key is None else f"{_get_camera_key(record)}:{track_key}".removeprefix(":"))
    rows_by_name = defaultdict(list)
    for row, name in enumerate(names):
        rows_by_name[name].append(row)
    for name, rows in rows_by_name.items():
        if len(rows) > 1:
            for number, row in enumerate(rows, 1):
                names[row] = f"{name}#{number}"
    return names


def read_tracklet_table(snapshot: Snapshot) -> TrackletTable:
    """Read the tracklets of a refreshed, non-empty gallery. Call it inside a transaction."""
    storage = snapshot.storage
    index = snapshot.load_tracklet_index()
    slots = sorted(index.rows_by_slot, key=lambda slot: index.rows_by_slot[slot][0])
    groups = [index.rows_by_slot[slot] for slot in slots]
    entry_ids = [snapshot.columns.ids[rows].tolist() for rows in groups]
    records = storage.read_records(ids[len(ids) // 2] for ids in entry_ids)

    values = np.full((len(snapshot.columns), 5), np.nan)
    values[snapshot.columns.is_present] = np.array(storage.database.execute(_SELECT_SPANS).fetchall(), np.float64)
    values = values[np.concatenate(groups)]
    sizes = np.array(list(map(len, groups)))
    starts = sizes.cumsum() - sizes
    minimums = np.fmin.reduceat(values, starts)
    maximums = np.fmax.reduceat(values, starts)

    stored_ids = dict(storage.database.execute("SELECT id, identity_id FROM identities"))
    identity_counts = (Counter(stored_ids[key] for key in ids if key in stored_ids) for ids in entry_ids)
    return TrackletTable(
        entry_ids=entry_ids,
        records=records,
        names=_build_names(records),
        features=index.index.get_features(np.array(slots)),
        seconds=np.stack([minimums[:, 0], maximums[:, 1]], 1),
        frames=np.stack([minimums[:, 2], maximums[:, 3]], 1),
        is_plausible=2 * np.add.reduceat(values[:, 4], starts) > sizes,
        identity_ids=np.array([counts.most_common(1)[0][0] if counts else NO_IDENTITY for counts in identity_counts]),
    )
