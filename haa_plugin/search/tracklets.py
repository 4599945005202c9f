"""Grouping of entries into tracklets. A wrong merge mixes two identities, so a doubtful track is split."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any, NamedTuple, Self

from haa_plugin.io.metadata import get_id_key
from haa_plugin.search.entries import decode_id
from haa_plugin.search.recordings import get_track_key
from haa_plugin.search.tags import get_tag_key, is_frame_tag

TRACK_TIMEOUT_SECONDS = 60
"""Trackers drop a lost track within seconds, so after a longer gap in ``time`` its id has been reused."""
FILE_TIMEOUT_SECONDS = 600
"""The same for entries without a time, by when the file was written or the array added, which is less regular."""
SQL_COLUMNS = "camera, track, recording, inferred_recording, seconds, coalesce(first_mtime_ns, id), frame, tags"


class TrackKey(NamedTuple):
    camera: str | None
    track: str
    recording: str | None
    inferred_recording: str | None


class TrackMember(NamedTuple):
    """The metadata of one entry that determines its tracklet. ``key`` is ``None`` for an entry without a track."""

    row: int
    key: TrackKey | None
    seconds: float | None
    creation_ns: int
    frame: int | None
    tags: str | None

    @classmethod
    def from_columns(cls, row: int, values: Sequence[Any]) -> Self:
        """Create a member from the values of ``SQL_COLUMNS``."""
        return cls(row, _create_key(*values[:4]), *values[4:])


@lru_cache(4096)
def _create_key(camera: Any, track: Any, recording: Any, inferred_recording: str | None) -> TrackKey | None:
    if (track_key := get_track_key(decode_id(track))) is None:
        return None
    camera_key = None if camera is None else get_id_key(decode_id(camera))
    if recording is None:
        return TrackKey(camera_key, track_key, None, inferred_recording)
    return TrackKey(camera_key, track_key, get_id_key(decode_id(recording)), None)


def split_track(members: list[TrackMember]) -> list[list[TrackMember]]:
    """Split the entries of one :class:`TrackKey` wherever their metadata indicates another recording.

    Args:
        members: The entries in insertion order.

    Returns:
        The tracklets. A track of an explicit recording is never split.
    """
    tracklets = [members]
    if len(members) > 1 and members[0].key and members[0].key.recording is None:
        for split in (_split_by_tags, _split_by_frame, _split_by_time):
            tracklets = [part for tracklet in tracklets for part in split(tracklet)]
    return tracklets


def _group_by(members: Iterable[TrackMember], get_key: Callable[[TrackMember], Hashable]) -> list[list[TrackMember]]:
    groups = defaultdict(list)
    for member in members:
        groups[get_key(member)].append(member)
    return list(groups.values())


def _split_by_tags(members: list[TrackMember]) -> list[list[TrackMember]]:
    encoded_tags = {member.tags for member in members}
    if len(encoded_tags) == 1:
        return [members]
    tags = {text: _decode_tags(text) for text in encoded_tags}
    names = {name for values in tags.values() for name in values}
    names = {name for name in names if not _is_measurement([tags[member.tags].get(name) for member in members])}
    return _group_by(members, lambda member: tuple(tags[member.tags].get(name) for name in names))


def _decode_tags(text: str | None) -> dict[str, str]:
    tags = json.loads(text or "{}")
    return {get_tag_key(name): get_id_key(value) for name, value in tags.items() if not is_frame_tag(name)}


def _is_measurement(values: list[str | None]) -> bool:
    """Return whether a tag varies per frame, like a confidence or a width, and not per recording, like a day."""
    try:
        numbers = [float(value.replace(",", ".")) for value in values if value is not None]
    except ValueError:
        return False
    if not all(number.is_integer() for number in numbers):
        return True
    run_count = sum(1 for _ in groupby(numbers))
    return run_count > len(set(numbers)) or run_count > max(2, len(numbers) / 2)


def _split_by_frame(members: list[TrackMember]) -> list[list[TrackMember]]:
    """Split where the frame number restarts. A track has one box per frame, so a repeated number proves a restart."""
    frames = [member.frame for member in members if member.frame is not None]
    if len(frames) < len(members) or len(set(frames)) == len(frames):
        return [members]
    return _split_where(members, lambda previous, current: current.frame <= previous.frame)


def _split_by_time(members: list[TrackMember]) -> list[list[TrackMember]]:
    tracklets = []
    for group in _group_by(members, lambda member: member.seconds is None):
        if group[0].seconds is None:
            tracklets += _split_at_gaps(group, attrgetter("creation_ns"), FILE_TIMEOUT_SECONDS * 1e9)
        else:
            tracklets += _split_at_gaps(group, attrgetter("seconds"), TRACK_TIMEOUT_SECONDS)
    return tracklets


def _split_at_gaps(members: list[TrackMember], get_time: Callable, timeout: float) -> list[list[TrackMember]]:
    sorted_members = sorted(members, key=get_time)
    return _split_where(sorted_members, lambda previous, current: get_time(current) - get_time(previous) > timeout)


def _split_where(members: list[TrackMember], is_boundary: Callable[[Any, Any], bool]) -> list[list[TrackMember]]:
    tracklets = [members[:1]]
    for previous, current in pairwise(members):
        if is_boundary(previous, current):
            tracklets.append([])
        tracklets[-1].append(current)
    return tracklets
