"""The records of a gallery, and their encoding in SQLite columns."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple, Self

import numpy as np

from haa_plugin.io.metadata import Id, ImageMetadata, get_id_key
from haa_plugin.search.file_status import FileStat
from haa_plugin.search.tags import find_frame_number, merge_tags

Box = tuple[float, ...]
"""``x1, y1, x2, y2`` in pixels."""

TABLE_ORIGIN = "table"
MIN_SAME_IMAGE_COSINE = 0.98
"""The features of one image differ less than this between backends and precisions."""


@dataclass(frozen=True, kw_only=True)
class EntryInfo(ImageMetadata):
    """The metadata that entries and matches share, besides ``camera``, ``track``, ``time`` and ``tags``.

    Attributes:
        path: The absolute path of the file, or the name of an array or a feature.
        box: The crop of the file as ``x1, y1, x2, y2``, or ``None`` for the entire image.
        frame: The frame number, from a track file or a ``frame`` column or tag.
        frame_index: The index of the frame in a video file, from 0, or ``None`` for an image.
        recording: The ``recording`` that was passed to ``add``, or the name of a video's recording.
    """

    path: str
    box: Box | None = None
    frame: int | None = None
    frame_index: int | None = None
    recording: Id | None = None


@dataclass(frozen=True, kw_only=True)
class Entry(EntryInfo):
    """An entry as ``Gallery.list_entries`` returns it, with its (D,) float32 ``feature``."""

    feature: np.ndarray = field(compare=False, repr=False)


class EntryRecord(NamedTuple):
    """The stored columns of one entry, without its feature. ``key`` identifies it."""

    path: str
    box: Box | None = None
    metadata: ImageMetadata = ImageMetadata()
    recording: Id | None = None
    inferred_recording: str | None = None
    file_stat: FileStat = FileStat()
    pixel_crc: int | None = None
    """The CRC-32 of the file's decoded pixels, or a video's checksum. It is unchanged if a file is only touched."""
    is_plausible: bool = True
    """Whether the pixels can be a crop of a person. If not, no match with this entry is the same identity."""
    id: int = 0
    frame_index: int | None = None

    @property
    def key(self) -> tuple[str, Box | None, int | None]:
        return self.path, self.box, self.frame_index

    def merge(self, update: Self) -> Self:
        """Return this record with the metadata that ``update`` specifies."""
        tags = merge_tags(self.metadata.tags, update.metadata.tags)
        metadata = replace(self.metadata | update.metadata, tags=tags)
        # Adding an entry again does not move it out of its recording, unless a table lists it or its track changes.
        is_reassigned = update.inferred_recording and (
            update.inferred_recording.startswith(TABLE_ORIGIN)
            or self.metadata.track is None
            or get_id_key(metadata.track) != get_id_key(self.metadata.track)
        )
        return self._replace(
            metadata=metadata,
            recording=self.recording if update.recording is None else update.recording,
            inferred_recording=update.inferred_recording if is_reassigned else self.inferred_recording,
        )

    def to_fields(self) -> dict[str, Any]:
        """Return the keyword arguments of :class:`EntryInfo`."""
        return {
            **vars(self.metadata),
            "path": self.path,
            "box": self.box,
            "frame": find_frame_number(self.metadata.tags),
            "frame_index": self.frame_index,
            "recording": self.recording,
        }


class Recording(NamedTuple):
    """A video file or a directory of frames, with what is needed to read its track file again."""

    video_path: str
    tracks_path: str
    tracks_hash: str
    first_frame: int
    class_name: Id | None


class TrackSpan(NamedTuple):
    """The extent of an entire track in a video, as frame numbers and, if it has a start time, in Unix seconds."""

    first_frame: int
    last_frame: int
    start_seconds: float | None
    end_seconds: float | None


def group_by_path(records: Iterable[EntryRecord]) -> dict[str, list[EntryRecord]]:
    """Return the ``records`` of each path, in their order."""
    groups: dict[str, list[EntryRecord]] = {}
    for record in records:
        groups.setdefault(record.path, []).append(record)
    return groups


def is_same_image(stored: EntryRecord, stored_feature: np.ndarray, current: EntryRecord, feature: np.ndarray) -> bool:
    """Return whether a file still contains the image that was added, as it does after a copy or a ``touch``."""
    if stored.file_stat == current.file_stat:
        return True
    if stored.pixel_crc is not None:
        return stored.pixel_crc == current.pixel_crc
    min_product = MIN_SAME_IMAGE_COSINE * np.linalg.norm(stored_feature) * np.linalg.norm(feature)
    return stored.file_stat.size == current.file_stat.size and bool(stored_feature @ feature >= min_product)


def encode_id(value: Id | None) -> Id | bytes | None:
    """Encode an integer that exceeds SQLite's signed 64 bits as a BLOB of decimal digits."""
    return str(value).encode() if isinstance(value, int) and value >= 2**63 else value


def decode_id(value: Id | bytes | None) -> Id | None:
    return int(value) if isinstance(value, bytes) else value


def encode_box(box: Box | None) -> str:
    return json.dumps([float(value) for value in box]) if box else ""


def decode_box(text: str) -> Box | None:
    return tuple(json.loads(text)) if text else None


def decode_metadata(camera: Any, track: Any, time: str | None, tags: str | None) -> ImageMetadata:
    timestamp = datetime.fromisoformat(time) if time else None
    return ImageMetadata(decode_id(camera), decode_id(track), timestamp, json.loads(tags) if tags else {})
