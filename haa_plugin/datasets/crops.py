"""The crop boxes of CropCUHK03: one seeded box per image, with a minimum overlap between cameras."""

import math
from pathlib import Path

import numpy as np

from haa_plugin.datasets.samples import group_by_identity
from haa_plugin.io.files import hash_value
from haa_plugin.io.metadata import ImageRecord

CANDIDATE_COUNT = 200
MAX_ATTEMPTS = 1000


def create_rng(*key: object) -> np.random.RandomState:
    """Seed NumPy's legacy generator, whose stream is guaranteed never to change, with the hash of ``key``."""
    return np.random.RandomState(int(hash_value(key)[:8], 16))


def sample_crop_boxes(
    samples: list[ImageRecord], image_sizes: list[tuple[int, int]], area: float, overlap: float
) -> list[np.ndarray]:
    """Sample one crop box per image, in file name order, uniformly among the positions that satisfy ``overlap``.

    Args:
        samples: The images.
        image_sizes: The (height, width) of each.
        area: The fraction of the image in a box, which has the image's aspect ratio.
        overlap: The minimum fraction of a box that it shares with every box of its identity from another camera.

    Returns:
        One (4,) normalized box per sample, aligned to the pixel grid.
    """
    size_by_path = {sample.path: size for sample, size in zip(samples, image_sizes, strict=True)}
    box_by_path: dict[str, np.ndarray] = {}
    for group in group_by_identity(samples).values():
        group = sorted(group, key=lambda sample: Path(sample.path).name)
        sizes = np.array([size_by_path[sample.path][::-1] for sample in group])
        for attempt in range(MAX_ATTEMPTS):
            if (boxes := _sample_identity_boxes(group, sizes, area, overlap, attempt)) is not None:
                break
        else:  # centered boxes overlap almost entirely
            extents = np.round(sizes * math.sqrt(area))
            corners = (sizes - extents) // 2
            boxes = np.hstack([corners, corners + extents]) / np.tile(sizes, 2)
        box_by_path.update(zip((sample.path for sample in group), boxes, strict=True))
    return [box_by_path[sample.path] for sample in samples]


def _sample_identity_boxes(
    samples: list[ImageRecord], sizes: np.ndarray, area: float, overlap: float, attempt: int
) -> np.ndarray | None:
    """Return (N, 4) boxes for (N, 2) widths and heights, or ``None`` if no candidate satisfies ``overlap``."""
    boxes = np.zeros((len(samples), 4))
    cameras = np.array([sample.camera for sample in samples])
    for index, (sample, size) in enumerate(zip(samples, sizes, strict=True)):
        extent = np.maximum(np.round(size * math.sqrt(area)), 1)
        rng = create_rng(Path(sample.path).name, area, attempt)
        corners = np.floor(rng.random_sample((CANDIDATE_COUNT if overlap else 1, 2)) * (size - extent + 1))
        candidates = (np.hstack([corners, corners + extent]) / np.tile(size, 2))[:, None]
        others = boxes[:index][cameras[:index] != sample.camera]
        intersections = np.minimum(candidates[..., 2:], others[:, 2:]) - np.maximum(candidates[..., :2], others[:, :2])
        larger_areas = np.maximum((extent / size).prod(), (others[:, 2:] - others[:, :2]).prod(1))
        is_valid = (intersections.clip(min=0).prod(2) >= overlap * larger_areas).all(1)
        if not is_valid.any():
            return None
        boxes[index] = candidates[is_valid.argmax(), 0]
    return boxes
