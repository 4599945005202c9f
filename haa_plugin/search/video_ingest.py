"""Incremental ingestion of a video and its tracks into a gallery."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from itertools import batched, count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from haa_plugin.errors import ErrorCollector, HAAError
from haa_plugin.io.crops import crop_image
from haa_plugin.io.files import hash_file
from haa_plugin.io.image import read_image
from haa_plugin.io.metadata import Id, ImageMetadata, get_id_key
from haa_plugin.io.tracks import Tracks, read_tracks
from haa_plugin.io.video import FrameDirectory, VideoFile, compute_video_checksum, open_video
from haa_plugin.search import crop_selection, crops
from haa_plugin.search.entries import EntryRecord, Recording, TrackSpan
from haa_plugin.search.file_status import UNKNOWN_STAT, read_file_stat
from haa_plugin.search.ingest import Added
from haa_plugin.search.model_binding import ModelBinding
from haa_plugin.search.storage import Storage
from haa_plugin.search.tags import merge_tags
from haa_plugin.utils.console import print_warning
from haa_plugin.verification.person_check import is_plausible_crop

COMMIT_INTERVAL = 64
"""The number of crops that a killed process can lose."""


class _PlannedEntry(NamedTuple):
    record: EntryRecord
    frame_index: int
    span: TrackSpan


class _Crop(NamedTuple):
    entry: _PlannedEntry
    pixels: np.ndarray | None
    """The model's input, or ``None`` for a stored entry that only lacks its thumbnail."""
    thumbnail: bytes | None


def read_recording_tracks(recording: Recording) -> Tracks:
    """Read the track file of ``recording`` again.

    Raises:
        HAAError: If the file is missing, or has changed since it was indexed.
    """
    tracks = read_tracks(recording.tracks_path, recording.class_name)
    if hash_file(recording.tracks_path) != recording.tracks_hash:
        raise HAAError(f"{recording.tracks_path}: changed since it was indexed; run `haa index` on its video again")
    return replace(tracks, first_frame=recording.first_frame)


class VideoIngestor:
    """Makes the entries of one recording equal to the crops that its track file selects.

    The constructor reads and validates the inputs, and changes nothing. The arguments are those of
    :meth:`Gallery.add_video`, with absolute paths.
    """

    def __init__(
        self,
        video_path: str,
        tracks_path: str,
        metadata: ImageMetadata,
        *,
        first_frame: int | None,
        frame_rate: float | None,
        class_name: Id | None,
        crops_per_track: int,
    ) -> None:
        if not isinstance(crops_per_track, int) or crops_per_track < 1:
            raise HAAError(f"crops_per_track must be an integer >= 1, got {crops_per_track!r}")
        tracks = read_tracks(tracks_path, class_name)
        self._video = open_video(video_path)
        self._offsets = _get_offsets(self._video, frame_rate, metadata.time)
        tracks = tracks.align_to_video(self._video.frame_count, self._video.frame_size, first_frame)
        self._recording = Recording(video_path, tracks_path, hash_file(tracks_path), tracks.first_frame, class_name)
        self._metadata = metadata
        self._checksum = compute_video_checksum(video_path) if isinstance(self._video, VideoFile) else None
        self._entries = {entry.record.key: entry for entry in self._plan_entries(tracks, crops_per_track)}
        if not self._entries:
            raise HAAError(f"{tracks_path}: all boxes are too small, or almost outside the frame")

    def _plan_entries(self, tracks: Tracks, crops_per_track: int) -> Iterator[_PlannedEntry]:
        skipped_ids = []
        for rows, selected_rows in crop_selection.select_crops(tracks, self._video.frame_size, crops_per_track):
            track_id = tracks.track_ids[tracks.track_indices[rows[0]]]
            if not selected_rows:
                skipped_ids.append(track_id)
            first_frame, last_frame = tracks.frames[rows[[0, -1]]].tolist()
            times = [self._get_time(frame - tracks.first_frame) for frame in (first_frame, last_frame)]
            start_seconds, end_seconds = (time.timestamp() if time else None for time in times)
            span = TrackSpan(first_frame, last_frame, start_seconds, end_seconds)
            for row in selected_rows:
                frame = int(tracks.frames[row])
                frame_index = frame - tracks.first_frame
                path = self._video.get_frame_path(frame_index)
                tags = merge_tags(self._metadata.tags, {"frame": frame})
                record = EntryRecord(
                    path,
                    tuple(tracks.boxes[row].round(3).tolist()),
                    ImageMetadata(self._metadata.camera, track_id, self._get_time(frame_index), tags),
                    file_stat=read_file_stat(path) or UNKNOWN_STAT,
                    pixel_crc=self._checksum,
                    frame_index=frame_index if isinstance(self._video, VideoFile) else None,
                )
                yield _PlannedEntry(record, frame_index, span)
        if skipped_ids:
            print_warning(
                f"{tracks.path}: skipped {len(skipped_ids)} tracks with no usable box, such as {skipped_ids[0]}"
            )

    def _get_time(self, frame_index: int) -> datetime | None:
        start_time = self._metadata.time
        if start_time is None or self._offsets is None:
            return None
        # Adding a `timedelta` to a local time would be wrong after a change of daylight saving time.
        return datetime.fromtimestamp(start_time.timestamp() + self._offsets[frame_index], start_time.tzinfo)

    def store_entries(self, storage: Storage, binding: ModelBinding, name: Id | None, thumbnails: bool) -> Added:
        """Embed and store the crops that the gallery lacks, and delete the recording's other entries.

        Args:
            storage: The gallery.
            binding: Its model.
            name: The recording's name, or ``None`` for the stored or the default name.
            thumbnails: Whether to store the crops too.

        Returns:
            The numbers of added and unchanged entries.

        Raises:
            HAAError: If ``name`` belongs to another recording or, after the rest is stored, if a frame is corrupt.
        """
        with storage.open_transaction():
            self._select_name(storage, name)
            stored_records = self._find_current_records(storage)
            pending_entries = [
                entry
                for key, entry in self._entries.items()
                if key not in stored_records or (thumbnails and not storage.read_thumbnail(stored_records[key].id))
            ]
        extractor = binding.load_extractor()

        errors = ErrorCollector()

        def iterate_crops() -> Iterator[_Crop]:
            with errors.collect():
                for entry, crop in self._iterate_crops(pending_entries):
                    pixels = None if entry.record.key in stored_records else extractor.read.resize_image(crop)
                    yield _Crop(entry, pixels, crops.encode_thumbnail(crop) if thumbnails else None)

        added_count = 0
        with tqdm(total=len(pending_entries), desc="indexing", unit="crop", leave=False, disable=None) as progress_bar:
            for chunk_index, chunk in enumerate(batched(iterate_crops(), COMMIT_INTERVAL)):
                features = extractor.compute_features([crop.pixels for crop in chunk if crop.pixels is not None])
                with storage.open_transaction(write=True):
                    binding.bind_model(extractor.fingerprint, features.shape[1])
                    if chunk_index == 0:  # not earlier, so that an undecodable video deletes nothing
                        self._update_recording(storage, name, stored_records)
                    storage.save_recording(self._name, self._recording)
                    added_count += self._insert_crops(storage, chunk, iter(features))
                progress_bar.update(len(chunk))
        if errors:
            raise HAAError(f"{errors[0]}\n{storage.path}: {added_count} crops of other frames were added")
        if not pending_entries:
            with storage.open_transaction(write=True):
                self._update_recording(storage, name, stored_records)
                binding.save_model_source()
        return Added(added_count, len(self._entries) - added_count)

    def _select_name(self, storage: Storage, name: Id | None) -> None:
        """Set the name of the recording, and the name under which this video is stored, if any."""
        video_path = self._recording.video_path
        recordings = storage.read_recordings()
        self._stored_name = next((key for key, value in recordings.items() if value.video_path == video_path), None)
        if name is None and self._stored_name is not None:
            self._name = self._stored_name
            return
        used_keys = {get_id_key(other) for other in storage.read_recording_names() if other != self._stored_name}
        if name is None:
            path = Path(video_path)
            stem = (path.name if path.is_dir() else path.stem).encode(errors="backslashreplace").decode()
            candidates = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
            name = next(candidate for candidate in candidates if get_id_key(candidate) not in used_keys)
        elif get_id_key(name) in used_keys:
            raise HAAError(f"{storage.path}: recording {name!r} already has other entries; each video needs its own")
        self._name = name

    def _read_stored_records(self, storage: Storage) -> list[EntryRecord]:
        return [] if self._stored_name is None else storage.find_video_records(self._stored_name)

    def _find_current_records(self, storage: Storage) -> dict[object, EntryRecord]:
        """Return the stored entries that have the track and the pixels of a planned entry, by key."""
        records: dict[object, EntryRecord] = {}
        for stored in self._read_stored_records(storage):
            entry = self._entries.get(stored.key)
            if entry and entry.record.metadata.track == stored.metadata.track and _is_unchanged(stored, entry.record):
                records[stored.key] = stored
        return records

    def _update_recording(self, storage: Storage, name: Id | None, current_records: dict[object, EntryRecord]) -> None:
        """Delete the stale entries, and update the metadata of the others."""
        self._select_name(storage, name)  # another writer may have used the default name in the meantime
        for stored in self._read_stored_records(storage):
            if stored.key not in current_records:
                storage.delete_entries([stored.id])
                continue
            entry = self._entries[stored.key]
            updated = stored.merge(entry.record._replace(recording=self._name))
            if updated != stored:
                storage.update_metadata(updated)
            storage.update_file(stored._replace(file_stat=entry.record.file_stat))
            storage.save_track_span(stored.id, entry.span)
        if self._stored_name not in (None, self._name):
            storage.delete_unused_references()
        storage.save_recording(self._name, self._recording)

    def _iterate_crops(self, entries: list[_PlannedEntry]) -> Iterator[tuple[_PlannedEntry, np.ndarray]]:
        entries_by_frame = defaultdict(list)
        for entry in entries:
            entries_by_frame[entry.frame_index].append(entry)
        for frame_index, image in self._video.read_frames(entries_by_frame):
            checksum = crops.compute_pixel_checksum(image) if self._checksum is None else self._checksum
            for entry in entries_by_frame[frame_index]:
                crop = crop_image(image, entry.record.box, f"{entry.record.path}, frame index {frame_index}")
                record = entry.record._replace(pixel_crc=checksum, is_plausible=is_plausible_crop(crop))
                yield entry._replace(record=record), crop

    def _insert_crops(self, storage: Storage, chunk: tuple[_Crop, ...], features: Iterator[np.ndarray]) -> int:
        added_count = 0
        for entry, pixels, thumbnail in chunk:
            record = entry.record._replace(recording=self._name)
            stored = storage.find_record(*record.key)
            if pixels is not None:
                if stored:  # `add` or another process stored the same box
                    storage.delete_entries([stored.id])
                storage.insert_entries([record], [next(features)])
                stored = storage.find_record(*record.key)
                added_count += 1
            if stored:
                storage.save_track_span(stored.id, entry.span)
                if thumbnail:
                    storage.save_thumbnail(stored.id, thumbnail)
        return added_count


def _is_unchanged(stored: EntryRecord, planned: EntryRecord) -> bool:
    if planned.frame_index is not None:
        return stored.pixel_crc == planned.pixel_crc
    if stored.file_stat == planned.file_stat:
        return True
    return stored.pixel_crc == crops.compute_pixel_checksum(read_image(stored.path))


def _get_offsets(
    video: VideoFile | FrameDirectory, frame_rate: float | None, start_time: datetime | None
) -> np.ndarray | None:
    """Return each frame's seconds since the first frame, or ``None`` if they are unknown and not needed."""
    name = os.path.basename(video.path)
    if frame_rate is None:
        if start_time and video.offsets is None:
            raise HAAError(f"{name}: has no usable timestamps, so the start time needs --frame-rate (frame_rate)")
        return video.offsets
    if not (isinstance(frame_rate, int | float) and 1e-4 <= frame_rate < math.inf):
        raise HAAError(f"frame_rate must be a positive number of frames per second, got {frame_rate!r}")
    if start_time is None:
        raise HAAError("frame_rate only determines times, so it needs --start-time (start_time)")
    return np.arange(video.frame_count) / frame_rate
