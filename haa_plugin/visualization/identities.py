"""An HTML page with one row per identity: a crop of each tracklet, and a timeline across the cameras."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import batched
from typing import NamedTuple

import numpy as np

from haa_plugin.io.files import PathLike
from haa_plugin.search.entries import EntryInfo
from haa_plugin.search.identities import LinkResult
from haa_plugin.search.tracklet_table import Tracklet
from haa_plugin.visualization import html

MAX_CROP_COUNT = 5000
"""Keeps the page below about 30 MB."""
MAX_CROPS_PER_IDENTITY = 100
CROP_BATCH_SIZE = 500


class _Timeline(NamedTuple):
    """The axis labels, and by camera each tracklet with its left edge and width in percent."""

    start_label: str
    end_label: str
    lanes: dict[str, list[tuple[Tracklet, float, float]]]


def write_identity_page(
    path: PathLike, tracklets: LinkResult, read_crops: Callable[[list[EntryInfo]], list[np.ndarray | None]]
) -> None:
    """Write a self-contained page of the identities, the largest first, up to ``MAX_CROP_COUNT`` crops.

    Args:
        path: The output file.
        tracklets: The result of ``Gallery.link_tracklets``.
        read_crops: The gallery's ``read_crops``.

    Raises:
        HAAError: If ``path`` cannot be written.
    """
    groups = defaultdict(list)
    for tracklet in sorted(tracklets, key=_get_sort_key):
        groups[tracklet.identity_id].append(tracklet)
    rows = []
    displayed_tracklets: list[Tracklet] = []
    for identity_id, members in sorted(groups.items(), key=lambda item: (-len(item[1]), item[0])):
        displayed_members = members[:MAX_CROPS_PER_IDENTITY]
        if len(displayed_tracklets) + len(displayed_members) > MAX_CROP_COUNT:
            break
        displayed_tracklets += displayed_members
        rows.append(
            {
                "identity_id": identity_id,
                "tracklet_count": len(members),
                "camera_count": len(set(map(_get_camera_label, members))),
                "tracklets": [(tracklet, _describe_span(tracklet)) for tracklet in displayed_members],
                "timeline": _build_timeline(members),
            }
        )
    sources = {}
    displayed_tracklets.sort(key=lambda tracklet: (tracklet.entry.path, tracklet.entry.frame_index or 0))
    for batch in batched(displayed_tracklets, CROP_BATCH_SIZE):
        for tracklet, crop in zip(batch, read_crops([tracklet.entry for tracklet in batch]), strict=True):
            sources[tracklet.name] = "" if crop is None else html.encode_thumbnail(crop)
    html.write_page(
        path,
        "identities",
        rows=rows,
        sources=sources,
        identity_count=len(groups),
        tracklet_count=len(tracklets),
        threshold=tracklets.threshold,
    )


def _get_sort_key(tracklet: Tracklet) -> tuple[float, int]:
    return tracklet.start_time.timestamp() if tracklet.start_time else np.inf, tracklet.first_frame or 0


def _get_camera_label(tracklet: Tracklet) -> str:
    return str(next((value for value in (tracklet.camera, tracklet.recording) if value is not None), "no camera"))


def _format_time(time: datetime) -> str:
    return time.isoformat(" ", "seconds")


def _describe_span(tracklet: Tracklet) -> str:
    if tracklet.start_time and tracklet.end_time:
        return f"{tracklet.start_time:%H:%M:%S} to {tracklet.end_time:%H:%M:%S}"
    return "" if tracklet.first_frame is None else f"frames {tracklet.first_frame} to {tracklet.last_frame}"


def _build_timeline(tracklets: Sequence[Tracklet]) -> _Timeline | None:
    """Lay out the tracklets that have times, on an axis from the identity's first appearance to its last."""
    spans = [(item, item.start_time, item.end_time) for item in tracklets if item.start_time and item.end_time]
    if not spans:
        return None
    first_time = min((start for _, start, _ in spans), key=datetime.timestamp)
    last_time = max((end for _, _, end in spans), key=datetime.timestamp)
    scale = 100 / max(last_time.timestamp() - first_time.timestamp(), 1e-3)
    lanes = defaultdict(list)
    for tracklet, start, end in spans:
        left = scale * (start.timestamp() - first_time.timestamp())
        lanes[_get_camera_label(tracklet)].append((tracklet, left, scale * (end.timestamp() - start.timestamp())))
    return _Timeline(_format_time(first_time), _format_time(last_time), dict(lanes))
