"""The public interface of a gallery: a facade over storage, indexes and ingestion."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from haa_plugin.errors import HAAError
from haa_plugin.inference.extractor import Extractor
from haa_plugin.inference.pooling import pool_features
from haa_plugin.inference.reader import Images
from haa_plugin.io.files import PathLike
from haa_plugin.io.image import ImageLike
from haa_plugin.io.metadata import Id, ImageMetadata, Tags, validate_id
from haa_plugin.search import crops, embedding, export, reindexing, removal, sources
from haa_plugin.search.arrays import to_feature_matrix
from haa_plugin.search.crop_selection import DEFAULT_CROPS_PER_TRACK
from haa_plugin.search.entries import Entry, EntryInfo
from haa_plugin.search.file_status import validate_path
from haa_plugin.search.filters import EntryFilter, Ids
from haa_plugin.search.ingest import Added, Ingestor
from haa_plugin.search.matching import Match, Search
from haa_plugin.search.model_binding import ModelBinding, ModelSource, create_extractor
from haa_plugin.search.snapshot import Snapshot
from haa_plugin.search.storage import Storage
from haa_plugin.search.track_query import find_tracklet_ids
from haa_plugin.search.video_ingest import VideoIngestor
from haa_plugin.utils.timestamps import TimestampLike
from haa_plugin.verification.calibration import DEFAULT_FALSE_MATCH_RATE, Calibration, validate_false_match_rate

if TYPE_CHECKING:
    from haa_plugin.search.identities import LinkResult, Pins
    from haa_plugin.search.link_constraints import TravelTimes


class Gallery:
    """The features of one model, with their paths and metadata, in one file. Threads and processes can share it.

    The filter keywords of its methods are ``camera``, ``track`` and ``recording`` (one id or several), ``since``
    (inclusive), ``until`` (exclusive) and ``tags``. An entry must satisfy all of them.

    Args:
        path: The gallery file.
        model: An :class:`Extractor`, a model or a weights source; implies ``create``. By default, the model that
            built the gallery is loaded on first use, or for a new gallery the default model.
        approximate: Whether to trade a little recall for speed, through FAISS.
        create: Whether to create the file if it is missing.
        device: As in :class:`Extractor`, for a model that the gallery loads.
        backend: Likewise.
        precision: Likewise.

    Raises:
        HAAError: If the file is missing, is not a gallery, or contains the features of another model.
    """

    def __init__(
        self,
        path: PathLike,
        model: ModelSource | None = None,
        *,
        approximate: bool = False,
        create: bool = False,
        device: str | None = None,
        backend: str = "auto",
        precision: str = "auto",
    ) -> None:
        options = {"device": device, "backend": backend, "precision": precision}
        extractor = None if model is None else create_extractor(model, **options)
        self.storage = Storage(Path(validate_path(path, "path")).expanduser(), create=create or model is not None)
        self._binding = ModelBinding(self.storage, extractor, options)
        self._ingestor = Ingestor(self.storage, self._binding)
        self._snapshot = Snapshot(self.storage, approximate)

    @property
    def extractor(self) -> Extractor:
        """The gallery's model."""
        return self._binding.load_extractor()

    def __len__(self) -> int:
        return self.storage.count_entries()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file."""
        self.storage.database.close()

    def paths(self, under: PathLike | None = None) -> list[str]:
        """List the distinct paths and names in the order of insertion: all, or those at or below ``under``."""
        with self.storage.open_transaction():
            if under is None:
                return self.storage.read_paths()
            paths_by_id = removal.find_paths(self.storage, [under], "under")
        return list(dict.fromkeys(path for _, path in sorted(paths_by_id.items())))

    def add(
        self,
        images: ImageLike | Iterable[ImageLike],
        *,
        camera: Ids | None = None,
        track: Ids | None = None,
        time: TimestampLike | Iterable[TimestampLike] | None = None,
        tags: Tags | Iterable[Tags] | None = None,
        recording: Ids | None = None,
        layout: str = "",
        without: Iterable[PathLike] = (),
    ) -> Added:
        """Add images. An unchanged one only has its metadata updated, and an overwritten file becomes a new entry.

        Args:
            images: Files, directories, CSV files, PIL images and (H, W, 3) RGB arrays.
            camera: One id for all ``images``, or one per item, like the next four arguments.
            track: The tracker's id. A negative one means no track.
            time: A ``datetime``, a string or Unix seconds.
            tags: Names mapped to strings or numbers.
            recording: The scope of the track ids. By default it is inferred.
            layout: A pattern that extracts metadata from paths.
            without: Files and directories to skip.

        Returns:
            The numbers of added and unchanged entries.

        Raises:
            HAAError: If an argument is malformed or, after the rest is stored, if a file is unreadable.
        """
        metadata = {"camera": camera, "track": track, "time": time, "tags": tags, "recording": recording}
        items = list(sources.to_iterable(images))
        return self._ingestor.add_images(items, layout, sources.to_iterable(without), **metadata)

    def add_video(
        self,
        video: PathLike,
        tracks: PathLike,
        *,
        camera: Id | None = None,
        start_time: TimestampLike | None = None,
        tags: Tags | None = None,
        recording: Id | None = None,
        first_frame: int | None = None,
        frame_rate: float | None = None,
        class_name: Id | None = None,
        crops_per_track: int = DEFAULT_CROPS_PER_TRACK,
        thumbnails: bool = False,
    ) -> Added:
        """Add the best crops of each track in a video. The same call resumes, and other tracks replace these.

        Args:
            video: A video file, or a directory of frames.
            tracks: MOTChallenge text, or a CSV file with a frame, a track and a box.
            camera: The camera's id.
            start_time: The time of the first frame. Without it, entries have no time.
            tags: Names mapped to strings or numbers.
            recording: A unique name for this video. By default, its file name without the extension.
            first_frame: The number of the first frame in ``tracks``, 0 or 1. By default 1 for MOTChallenge text, and
                for a CSV file the only value that fits the video.
            frame_rate: Frames per second, to use instead of the stream's timestamps.
            class_name: The value of the class column to keep. By default ``person`` if it occurs, and otherwise all.
            crops_per_track: The maximum number of entries per track.
            thumbnails: Whether to store the crops in the gallery, so that pages and ``reindex`` need no video.

        Returns:
            The numbers of added and unchanged entries.

        Raises:
            HAAError: If an argument or a file is malformed, or a row of ``tracks`` does not fit the video.
        """
        name = None if recording is None else validate_id(recording, "recording")
        ingestor = VideoIngestor(
            os.path.abspath(os.path.expanduser(validate_path(video, "video"))),
            os.path.abspath(os.path.expanduser(validate_path(tracks, "tracks"))),
            ImageMetadata.from_arguments(camera, time=start_time, tags=tags),
            first_frame=first_frame,
            frame_rate=frame_rate,
            class_name=None if class_name is None else validate_id(class_name, "class_name"),
            crops_per_track=crops_per_track,
        )
        return ingestor.store_entries(self.storage, self._binding, name, thumbnails)

    def add_features(self, names: Sequence[str], features: ArrayLike, *, fingerprint: str, **metadata: Any) -> None:
        """Add precomputed features. Another feature under an existing name replaces that entry and its metadata.

        Args:
            names: N names, which matches return as their ``path``.
            features: An (N, D) array or tensor.
            fingerprint: Identifies the model, as ``Extractor.fingerprint`` does.
            **metadata: ``camera``, ``track``, ``time``, ``tags`` and ``recording``, as in :meth:`add`.

        Raises:
            HAAError: If an argument is malformed, or the features belong to another model.
        """
        self._ingestor.add_features(names, to_feature_matrix(features), fingerprint, **metadata)

    def remove(
        self,
        images: PathLike | Iterable[PathLike] | None = None,
        *,
        older_than: timedelta | str | None = None,
        identity: int | None = None,
        **filters: Any,
    ) -> int:
        """Remove the entries that satisfy all arguments, and erase them from every file. This rewrites the gallery.

        Args:
            images: Names, files or directories, which need not exist anymore.
            older_than: A minimum age such as ``"30d"``, by an entry's time or else by when it was added.
            identity: An ``identity_id`` of :meth:`link_tracklets`.
            **filters: The filter keywords.

        Returns:
            The number of removed entries.

        Raises:
            HAAError: If no argument is given, or a path is empty.
        """
        entry_filter = EntryFilter.from_arguments(**filters, older_than=older_than)
        if images is None and identity is None and not entry_filter:
            raise HAAError(f"{self.storage.path}: specify what to remove, by a path, a filter, an age or an identity")
        if identity is not None and not str(identity).isdecimal():
            raise HAAError(f"identity must be a non-negative integer, got {identity!r}")
        prefixes = None if images is None else list(sources.to_iterable(images))
        return removal.remove_entries(
            self._snapshot, prefixes, entry_filter, None if identity is None else int(identity)
        )

    def prune(self) -> int:
        """Remove the entries whose files were deleted, and return their count.

        Raises:
            HAAError: If none of a directory's files exists, as on an unmounted drive. Nothing is removed.
        """
        return self.remove(removal.find_deleted_files(self.storage))

    def describe_unknown_values(self, **filters: Any) -> list[str]:
        """Return a message for each camera, track, recording or tag in ``filters`` that no entry has."""
        with self.storage.open_transaction():
            self._snapshot.refresh()
            return EntryFilter.from_arguments(**filters).describe_unknown_values(self._snapshot.columns)

    def list_entries(self, **filters: Any) -> list[Entry]:
        """Return the entries that satisfy the filter keywords, in the order of insertion."""
        return self._read_entries(filters)[0]

    def read_crops(self, entries: Iterable[EntryInfo]) -> list[np.ndarray | None]:
        """Return the pixels of entries or matches. Pass them all at once, since each call reads through a video.

        Returns:
            For each, an (h, w, 3) uint8 RGB array from its thumbnail, image or video. It is ``None`` if the entry was
            removed, or has no thumbnail and its file is missing or overwritten.
        """
        with self.storage.open_transaction():
            records = [self.storage.find_record(entry.path, entry.box, entry.frame_index) for entry in entries]
        images = iter(crops.read_crops(self.storage, [record for record in records if record]))
        return [next(images) if record else None for record in records]

    def export_entries(self, path: PathLike, **filters: Any) -> int:
        """Write the metadata and features of the entries that satisfy the filter keywords, and return their count.

        Args:
            path: A ``.parquet``, ``.csv`` or ``.npz`` file.
            **filters: The filter keywords.

        Raises:
            HAAError: If ``path`` has another extension, is a gallery or cannot be written.
        """
        output_path = Path(validate_path(path, "path")).expanduser()
        export.validate_output_path(output_path)
        entries, features = self._read_entries(filters)
        export.write_entries(output_path, entries, features)
        return len(entries)

    def _read_entries(self, filters: dict[str, Any]) -> tuple[list[Entry], np.ndarray]:
        entry_filter = EntryFilter.from_arguments(**filters)
        with self.storage.open_transaction():
            self._snapshot.refresh()
            ids = self._snapshot.columns.ids[entry_filter.compute_mask(self._snapshot.columns)]
            records = self.storage.read_records(ids)
            features = self.storage.read_features(ids)
        pairs = zip(records, features, strict=True)
        return [Entry(**record.to_fields(), feature=feature) for record, feature in pairs], features

    def reindex(self, model: ModelSource) -> int:
        """Embed all entries again with another model, atomically. An interrupted call resumes.

        Metadata is kept. The gallery's calibration is deleted, since it belongs to the previous model.

        Args:
            model: An :class:`Extractor`, a model or a weights source.

        Returns:
            The number of entries.

        Raises:
            HAAError: If an entry would be lost, having no unchanged file and no thumbnail. The model stays as it is.
        """
        extractor = create_extractor(model, **self._binding.options)
        entry_count = reindexing.replace_features(self.storage, extractor)
        self._binding.set_extractor(extractor)
        removal.finalize_removal(self._snapshot)
        return entry_count

    def move_directory(self, old_directory: PathLike, new_directory: PathLike) -> int:
        """Update the paths of a directory that was moved, and return the number of entries. No file is touched.

        Raises:
            HAAError: If no entry is in ``old_directory``, or ``new_directory`` does not contain their images.
        """
        return reindexing.move_directory(self.storage, old_directory, new_directory)

    def calibrate(self, calibration: Calibration) -> None:
        """Store a calibration for these cameras, which then takes precedence over the model's.

        Raises:
            HAAError: If it belongs to another model.
        """
        self._binding.save_calibration(calibration)

    def load(self) -> None:
        """Read the features, or build the approximate index, now instead of in the first search."""
        with self.storage.open_transaction():
            self._snapshot.refresh()
            if self._snapshot.entry_count:
                self._snapshot.load_image_index()

    def search(self, images: Images, top: int = 10, **options: Any) -> list[list[Match]]:
        """Find the ``top`` matches of each image, nearest first. ``options`` are those of :meth:`search_features`."""
        return self._find_matches(*self._embed_queries(images), top, **options)

    def search_tracklet(self, frames: Images, top: int = 10, **options: Any) -> list[Match]:
        """Find the ``top`` tracklets nearest to that of ``frames``. ``options`` are as in :meth:`search_features`."""
        features, are_plausible = self._embed_queries(frames)
        if not len(features):
            raise HAAError("frames must contain at least one image")
        is_plausible = 2 * sum(are_plausible) > len(features)
        options["tracklets"] = True
        return self._find_matches(pool_features(features), [is_plausible], top, **options)[0]

    def list_track_entries(self, track: Id, *, camera: Id | None = None, recording: Id | None = None) -> list[Entry]:
        """Return the entries of one stored tracklet, in the order of insertion.

        Raises:
            HAAError: If the arguments select no tracklet, or several.
        """
        with self.storage.open_transaction():
            ids = find_tracklet_ids(self._snapshot, track=track, camera=camera, recording=recording)
            pairs = zip(self.storage.read_records(ids), self.storage.read_features(ids), strict=True)
        return [Entry(**record.to_fields(), feature=feature) for record, feature in pairs]

    def search_entries(self, entries: Sequence[Entry], top: int = 10, **options: Any) -> list[Match]:
        """Find the ``top`` tracklets nearest to stored entries of one person, which are left out of the matches.

        Args:
            entries: Entries of this gallery, such as those of :meth:`list_track_entries`. They are pooled.
            top: The number of matches.
            **options: As in :meth:`search_features`.

        Raises:
            HAAError: If ``entries`` is empty or no longer stored, or an option is malformed.
        """
        with self.storage.open_transaction():
            found_records = (self.storage.find_record(entry.path, entry.box, entry.frame_index) for entry in entries)
            records = [record for record in found_records if record]
            if not records:
                raise HAAError(f"entries must contain at least one entry of {self.storage.path}")
            ids = tuple(record.id for record in records)
            query = pool_features(self.storage.read_features(ids))
        is_plausible = 2 * sum(record.is_plausible for record in records) > len(records)
        options.update(tracklets=True, excluded_ids=ids)
        return self._find_matches(query, [is_plausible], top, **options)[0]

    def search_features(self, features: ArrayLike, top: int = 10, **options: Any) -> list[list[Match]]:
        """Find the nearest entries to precomputed features.

        Args:
            features: A (D,) or (Q, D) array or tensor.
            top: The number of matches per query.
            **options: The filter keywords, and these. ``rerank`` applies k-reciprocal re-ranking to each query's 500
                nearest entries. ``tracklets`` searches pooled tracklets. ``false_match_rate`` is the fraction of
                absent identities for which any match may be decided ``same``.

        Returns:
            One list of matches per query, nearest first.

        Raises:
            HAAError: If an argument is malformed, or D is not the gallery's.
        """
        queries = to_feature_matrix(features)
        return self._find_matches(queries, [True] * len(queries), top, **options)

    def link_tracklets(
        self,
        *,
        threshold: float | None = None,
        travel_times: TravelTimes | None = None,
        same: Pins = (),
        different: Pins = (),
        unpin: Pins = (),
        reset: bool = False,
    ) -> LinkResult:
        """Assign an identity to each tracklet, and store it. Existing ids are kept unless they violate a constraint.

        Args:
            threshold: As in :func:`haa_plugin.link_tracklets`.
            travel_times: Likewise.
            same: Pairs of tracklets to pin to one identity. Each is a row, a name or ``(camera, track)``.
            different: Pairs to pin to different identities. Pins are stored, and replace earlier ones.
            unpin: Pairs whose stored pin is deleted.
            reset: Whether to cluster all tracklets again. An id stays with the cluster that has most of its tracklets.

        Returns:
            One row per tracklet, with its ``identity_id``.

        Raises:
            HAAError: If an argument is malformed, or the pins contradict a constraint. Nothing is stored.
        """
        from haa_plugin.search.identities import link_gallery  # deferred, because a search needs no SciPy

        pins = {"same": same, "different": different, "unpin": unpin}
        return link_gallery(self._snapshot, threshold=threshold, travel_times=travel_times, reset=reset, **pins)

    def _embed_queries(self, images: Images) -> tuple[np.ndarray, list[bool]]:
        if hasattr(images, "detach"):  # a normalized tensor, whose original pixels are unknown
            features = self.extractor.compute_features(images)
            return features, [True] * len(features)
        return embedding.embed_images(self.extractor, sources.to_iterable(images))

    def _find_matches(
        self,
        queries: np.ndarray,
        are_plausible: Sequence[bool],
        top: int,
        *,
        rerank: bool = False,
        tracklets: bool = False,
        false_match_rate: float = DEFAULT_FALSE_MATCH_RATE,
        excluded_ids: tuple[int, ...] = (),
        **filters: Any,
    ) -> list[list[Match]]:
        entry_filter = replace(EntryFilter.from_arguments(**filters), excluded_ids=excluded_ids)
        validate_false_match_rate(false_match_rate)
        if top < 1:
            raise HAAError(f"top must be >= 1, got {top}")
        with self.storage.open_transaction():
            self._binding.validate_model(dim=queries.shape[1])
            self._snapshot.refresh()
            if not self._snapshot.entry_count:
                return [[] for _ in queries]
            search = Search(self._snapshot, entry_filter, tracklets, self._binding.load_extractor)
            verifier = self._binding.load_verifier()
            return search.find_matches(
                queries, are_plausible, verifier, top=top, rerank=rerank, false_match_rate=false_match_rate
            )
