"""Grouping of a dataset's samples into tracklets, which are the images of one identity, camera and track."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

from haa_plugin.datasets.samples import SamplePath, Splits, from_records, get_paths
from haa_plugin.io.metadata import ImageRecord


class Tracklet(str):
    """The path of a tracklet's first frame, with the paths of all its ``frames`` attached."""

    frames: list[str]

    @classmethod
    def from_frames(cls, frames: list[str]) -> Self:
        """Return ``frames[0]`` with ``frames`` attached."""
        tracklet = cls(frames[0])
        tracklet.frames = frames
        return tracklet


def group_by_tracklet(samples: Iterable[ImageRecord]) -> list[list[ImageRecord]]:
    """Group the distinct samples by tracklet, in order of first appearance."""
    groups = defaultdict(list)
    for sample in dict.fromkeys(samples):
        groups[_get_tracklet_key(sample)].append(sample)
    return list(groups.values())


def get_query_tracklets(splits: Splits) -> list[list[ImageRecord]]:
    """Return the queries' tracklets, including their gallery frames, which as same-camera images are never matches."""
    query_keys = set(map(_get_tracklet_key, splits.query))
    return group_by_tracklet(sample for sample in splits.test_samples if _get_tracklet_key(sample) in query_keys)


def sample_frames_uniformly[Frame](frames: Sequence[Frame], count: int) -> list[Frame]:
    """Select at most ``count`` frames as torchreid's ``evenly`` does, without its padding. 0 selects all."""
    if not count:
        return list(frames)
    return list(frames[:: max(1, len(frames) // count)][:count])


def as_tracklets(splits: Splits, max_frames: int = 0) -> Splits:
    """Replace the test samples with one sample per tracklet.

    Args:
        splits: The dataset.
        max_frames: The maximum number of frames per tracklet, or 0 for all.

    Returns:
        Splits whose test samples have a ``Tracklet`` as their path.
    """

    def merge_frames(groups: list[list[ImageRecord]]) -> list[ImageRecord]:
        return [
            group[0]._replace(path=Tracklet.from_frames(get_paths(sample_frames_uniformly(group, max_frames))))
            for group in groups
        ]

    return replace(
        splits,
        query=merge_frames(get_query_tracklets(splits)),
        gallery=merge_frames(group_by_tracklet(splits.gallery)),
        gallery_trials=[merge_frames(group_by_tracklet(gallery)) for gallery in splits.gallery_trials],
    )


def expand_to_frames(
    records: Iterable[tuple[Sequence[str], int, int, int]], split: str, max_frames: int = 0
) -> list[list[tuple[str, int, int, int]]]:
    """Convert tracklet tuples to frame tuples.

    Args:
        records: (paths, pid, camid, dsetid) of each tracklet.
        split: The split's name, which makes the track ids unique across splits.
        max_frames: The maximum number of frames per tracklet, or 0 for all.

    Returns:
        For each tracklet, (path, pid, camid, dsetid) of each frame. The path carries the track id.
    """
    tracklets: list[list[tuple[str, int, int, int]]] = []
    for index, (paths, pid, camera_id, dataset_id) in enumerate(records):
        samples = from_records(
            (path, pid, camera_id, dataset_id) for path in sample_frames_uniformly(paths, max_frames)
        )
        frame_paths = [SamplePath.from_sample(sample._replace(track=f"{split} {index}")) for sample in samples]
        tracklets.append([(path, pid, camera_id, dataset_id) for path in frame_paths])
    return tracklets


def _get_tracklet_key(sample: ImageRecord) -> tuple[str | None, ...]:
    return sample.pid, sample.camera, sample.track
