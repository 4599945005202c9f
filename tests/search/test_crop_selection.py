"""The choice of boxes to embed."""

from pathlib import Path

import numpy as np

from haa_plugin.io.tracks import read_tracks
from haa_plugin.search.crop_selection import compute_occlusions, select_crops


def select_frames(rows, crops_per_track):
    """Return the chosen frames of track 1, from (frame, track, left, top, width, height) rows in a 200x100 frame."""
    Path("tracks.txt").write_text("\n".join(",".join(map(str, row)) for row in rows))
    tracks = read_tracks("tracks.txt")
    _, selected_rows = next(select_crops(tracks, (100, 200), crops_per_track))
    return tracks.frames[selected_rows].tolist()


def test_compute_occlusions_equals_pixel_counts():
    rng = np.random.default_rng(0)
    frames = np.sort(rng.integers(8, size=40))
    corners = rng.integers(20, size=(40, 2))
    boxes = np.hstack([corners, corners + rng.integers(1, 12, size=(40, 2))])
    masks = np.zeros((40, 32, 32), int)
    for mask, (x1, y1, x2, y2) in zip(masks, boxes, strict=True):
        mask[y1:y2, x1:x2] = 1
    intersections = np.einsum("ayx,byx->ab", masks, masks) * (frames[:, None] == frames) * (1 - np.eye(40))
    expected = intersections.max(axis=1) / masks.sum(axis=(1, 2))
    np.testing.assert_allclose(compute_occlusions(frames, boxes.astype(float)), expected)


def test_select_crops_takes_largest_box_of_each_period():
    rows = [(frame, 1, 10, 10, 20, 60 if frame % 10 == 4 else 40) for frame in range(1, 31)]
    assert select_frames(rows, 3) == [4, 14, 24]


def test_select_crops_avoids_boxes_behind_untracked_detection():
    rows = [(frame, 1, 10, 10, 20, 40) for frame in range(1, 11)]
    rows += [(frame, -1, 20, 10, 20, 40) for frame in range(1, 9)]
    assert select_frames(rows, 4) == [9, 10]


def test_select_crops_avoids_truncated_boxes():
    assert select_frames([(1, 1, -15, 0, 30, 90), (2, 1, 0, 0, 20, 40)], 2) == [2]


def test_select_crops_skips_track_of_degenerate_boxes():
    assert select_frames([(1, 1, 5, 5, 2, 40)], 2) == []
