"""The synthetic dataset ``drawn_people``."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from haa_plugin.datasets import benchmarks
from haa_plugin.datasets.annotations import write_annotations
from haa_plugin.datasets.samples import Splits
from haa_plugin.datasets.synthetic import renderer
from haa_plugin.io.files import get_cached_directory
from haa_plugin.io.image import write_image

DATASET_NAME = "drawn_people"
CACHE_VERSION = 1
"""Part of the cache key. Increment it when the rendered pixels change."""


def generate_synthetic_dataset(
    directory: Path, *, seed: int = 0, train: int = 120, test: int = 60, cameras: int = 4, shots: int = 3
) -> None:
    """Write a dataset in Black-reID's layout, with half of the identities in black, and its ``annotations.csv``.

    Args:
        directory: The output directory.
        seed: Determines every pixel.
        train: The number of training identities.
        test: The number of test identities.
        cameras: The number of cameras.
        shots: The number of images per identity and camera. The first one of a test identity is a query.
    """
    renderings = []
    pids = []
    paths = []
    for index in range(train + test):
        rng = np.random.default_rng([seed, 0, index])
        appearance = renderer.sample_appearance(rng, in_black=index % 2 == 0)
        pid = f"{'b_' if appearance.in_black else ''}{index + 1:04d}"
        for camera, shot in np.ndindex(cameras, shots):
            test_split = "gallery" if shot else "query"
            path = Path("train" if index < train else test_split, f"{pid}_c{camera + 1}_{shot}.png")
            rendering = renderer.render_image(appearance, camera, rng)
            write_image(directory / path, rendering.image)
            renderings.append(rendering)
            pids.append(pid)
            paths.append(path)
    write_annotations(directory / "annotations.csv", paths, renderer.to_keypoint_dataset(renderings, pids))


def read_synthetic_dataset(root: Path) -> Splits:
    """Read ``drawn_people`` from ``root`` if it is there, and otherwise from the cache, where it is generated once."""
    directory = root / DATASET_NAME
    if not directory.is_dir():
        directory = get_cached_directory(DATASET_NAME, CACHE_VERSION, generate_synthetic_dataset)
    split_directories = benchmarks.find_split_directories(
        directory.parent, [directory.name], [("train", "query", "gallery")], "b_0001_c1_0.png"
    )
    return replace(benchmarks.read_color_group(split_directories, "black"), shared_ids=True, published=False)
