"""Person crops without identity labels, with their cameras and tracklets where those are known."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from haa_plugin.datasets.box_cache import crop_person_boxes
from haa_plugin.errors import ErrorCollector, HAAError
from haa_plugin.io.files import PathLike
from haa_plugin.io.layouts import MARKET_NAME
from haa_plugin.io.metadata import ImageRecord, get_id_key
from haa_plugin.io.records import is_csv_file, read_image_records
from haa_plugin.utils.labels import encode_labels
from haa_plugin.utils.tracklets import assign_tracklet_ids

MIN_TRACKLET_COUNT = 100
"""An untracked image counts as a tracklet. The mean of fewer reflects their identities more than the cameras."""
MIN_TRACKLETS_PER_CAMERA = 30
MAX_IMAGE_COUNT = 100_000


@dataclass(frozen=True)
class UnlabeledDataset:
    """N image files, with (N,) camera and tracklet ids that are each contiguous from 0."""

    paths: list[str]
    cameras: Tensor
    tracklets: Tensor

    @classmethod
    def read(cls, sources: Sequence[PathLike], layout: str = "") -> Self:
        """List the images of ``sources`` and crop their boxes, if any. Identity labels are never used.

        Args:
            sources: Image files, directories or CSV files. Equal track ids of different sources are different tracks.
            layout: A pattern that reads cameras and tracks from paths. Without it or a CSV column, cameras come
                from Market-1501-style file names.

        Raises:
            HAAError: A source is malformed, or there are too few tracklets or too many images.
        """
        records = _read_records(sources, layout)
        if len(records) > MAX_IMAGE_COUNT:
            raise HAAError(f"{sources[0]}: adaptation takes at most {MAX_IMAGE_COUNT} images, got {len(records)}")
        cameras = [record.camera for record in records]
        matches = [MARKET_NAME.match(os.path.basename(record.path)) for record in records]
        if not layout and set(cameras) == {None} and all(matches):
            cameras = [match["camera"] for match in matches if match]
        camera_ids = encode_labels(cameras, key=get_id_key).codes
        camera_ids -= camera_ids.min(initial=0)  # images without a camera (-1) form one more camera
        seconds = np.array([record.time and record.time.timestamp() for record in records], float)
        tracklet_ids = assign_tracklet_ids(camera_ids, encode_labels(record.track for record in records).codes, seconds)
        if (count := tracklet_ids.max(initial=-1) + 1) < MIN_TRACKLET_COUNT:
            raise HAAError(
                f"{sources[0]}: adaptation requires at least {MIN_TRACKLET_COUNT} tracklets or untracked images, "
                f"got {count}"
            )
        with ErrorCollector() as errors:
            paths = [record.path for record in crop_person_boxes(records, errors) if record]
        return cls(paths, torch.from_numpy(camera_ids), torch.from_numpy(tracklet_ids))

    @property
    def tracklet_cameras(self) -> Tensor:
        """The camera id of each tracklet."""
        return torch.zeros(int(self.tracklets.max()) + 1, dtype=torch.long).scatter_(0, self.tracklets, self.cameras)

    def compute_camera_means(self, features: Tensor) -> Tensor:
        """Average (N, D) ``features`` to (cameras, D), weighting each tracklet equally.

        A camera with fewer than :data:`MIN_TRACKLETS_PER_CAMERA` tracklets gets the overall mean.
        """
        cameras = self.tracklet_cameras
        tracklet_means = compute_group_means(features, self.tracklets)
        has_enough_tracklets = cameras.bincount()[:, None] >= MIN_TRACKLETS_PER_CAMERA
        return compute_group_means(tracklet_means, cameras).where(has_enough_tracklets, tracklet_means.mean(0))

    def __str__(self) -> str:
        camera_count = int(self.cameras.max()) + 1
        tracklet_count = int(self.tracklets.max()) + 1
        cameras = f"{camera_count} cameras" if camera_count > 1 else "one or no camera label"
        tracklets = f"{tracklet_count} tracklets" if tracklet_count < len(self.paths) else "no tracks"
        return f"{len(self.paths)} images, {cameras} and {tracklets}"


def _read_records(sources: Sequence[PathLike], layout: str) -> list[ImageRecord]:
    """Read one record per path and box, with each track id prefixed by its source."""
    if not sources:
        raise HAAError("images must name at least one file or directory, got none")
    records = {}
    for source in sources:
        recording = os.path.abspath(source)
        if not (os.path.isdir(source) or is_csv_file(source)):  # image files of one directory share their tracks
            recording = os.path.dirname(recording)
        for record in read_image_records(source, layout):
            track = None if record.track is None else f"{recording}\0{get_id_key(record.track)}"
            records[record.path, record.box] = record._replace(track=track)
    return list(records.values())


def compute_group_means(features: Tensor, group_ids: Tensor) -> Tensor:
    """Average (N, D) ``features`` by their (N,) ``group_ids``, which are contiguous from 0, to (groups, D)."""
    counts = group_ids.bincount()
    return features.new_zeros(len(counts), features.shape[1]).index_add_(0, group_ids, features) / counts[:, None]
