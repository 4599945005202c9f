"""Grouping of tracked images into tracklets."""

import numpy as np

TRACK_TIMEOUT_SECONDS = 600
"""Trackers reuse their ids after a restart, so a track that is not seen for this long has ended."""


def assign_tracklet_ids(camera_codes: np.ndarray, track_codes: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Number the tracklets from 0.

    Args:
        camera_codes: (N,) integers >= -1.
        track_codes: (N,) integers. An image with a negative one is a tracklet by itself.
        seconds: (N,) timestamps, or NaN.

    Returns:
        (N,) int64, the tracklet of each image.
    """
    order = np.lexsort((seconds, track_codes, camera_codes))
    is_first = (track_codes[order] < 0) | (np.diff(seconds[order], prepend=np.nan) > TRACK_TIMEOUT_SECONDS)
    is_first |= (np.diff(camera_codes[order], prepend=-2) != 0) | (np.diff(track_codes[order], prepend=-2) != 0)
    tracklet_ids = np.empty(len(order), np.int64)
    tracklet_ids[order] = is_first.cumsum() - 1
    return tracklet_ids
