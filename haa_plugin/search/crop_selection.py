"""Selection of the few boxes of each track that are worth embedding."""

from collections.abc import Iterator

import numpy as np

from haa_plugin.io.crops import MIN_SIDE, MIN_VISIBLE_FRACTION
from haa_plugin.io.tracks import UNTRACKED, Tracks, compute_areas
from haa_plugin.utils.constants import Size

DEFAULT_CROPS_PER_TRACK = 8
MIN_RELATIVE_VISIBILITY = 0.8
"""A box is a candidate if its unoccluded fraction is at least this multiple of the best in its track."""


def compute_occlusions(frames: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the largest fraction of each box that another box of its frame covers.

    Args:
        frames: (N,) frame numbers in ascending order.
        boxes: (N, 4) x1, y1, x2, y2.

    Returns:
        (N,) fractions.
    """
    intersections = np.zeros(len(frames))
    rows = np.arange(len(frames))
    for distance in range(1, len(frames)):
        rows = rows[rows + distance < len(frames)]
        rows = rows[frames[rows] == frames[rows + distance]]
        if not len(rows):
            break
        first_boxes = boxes[rows]
        second_boxes = boxes[rows + distance]
        corners = np.maximum(first_boxes, second_boxes)[:, :2], np.minimum(first_boxes, second_boxes)[:, 2:]
        areas = compute_areas(np.hstack(corners))
        for pair_rows in (rows, rows + distance):
            intersections[pair_rows] = np.maximum(intersections[pair_rows], areas)
    return intersections / compute_areas(boxes)


def select_crops(tracks: Tracks, frame_size: Size, crops_per_track: int) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Choose boxes that are spread in time, large, confident, inside the frame and not occluded.

    A track's candidates are divided into ``crops_per_track`` consecutive parts, and the best of each is chosen.

    Args:
        tracks: The rows, which fit the video.
        frame_size: The (height, width) of a frame.
        crops_per_track: The maximum number of boxes per track.

    Yields:
        For each track, all its rows in frame order, and the chosen rows: none if all its boxes are degenerate.
    """
    visible_fractions = tracks.compute_visible_fractions(frame_size)
    visibilities = visible_fractions * (1 - compute_occlusions(tracks.frames, tracks.boxes))
    clipped_boxes = tracks.boxes.clip(0, frame_size[::-1] * 2)
    sides = clipped_boxes[:, 2:] - clipped_boxes[:, :2]
    # The margins cover the rounding to integer pixels.
    is_usable = (sides.min(axis=1) >= MIN_SIDE + 1) & (visible_fractions >= 2 * MIN_VISIBLE_FRACTION)
    confidences = np.where((tracks.confidences > 0) & (tracks.confidences <= 1), tracks.confidences, 1)
    scores = sides[:, 1] * visibilities**2 * confidences
    order = tracks.track_indices.argsort(kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(tracks.track_indices[order])) + 1):
        if tracks.track_indices[rows[0]] == UNTRACKED:
            continue
        candidates = rows[is_usable[rows]]
        min_visibility = MIN_RELATIVE_VISIBILITY * visibilities[candidates].max(initial=0)
        candidates = candidates[visibilities[candidates] >= min_visibility]
        parts = np.array_split(candidates, min(crops_per_track, len(rows)))
        yield rows, [int(part[scores[part].argmax()]) for part in parts if len(part)]
