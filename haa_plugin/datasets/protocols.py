"""Protocols derived from published datasets. Their images are written once to a lossless cache."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from haa_plugin.datasets import benchmarks, clothing
from haa_plugin.datasets.crops import create_rng, sample_crop_boxes
from haa_plugin.datasets.samples import Splits, get_paths
from haa_plugin.datasets.splitting import split_validation_identities
from haa_plugin.errors import HAAError
from haa_plugin.io.files import get_cached_directory, write_json
from haa_plugin.io.image import read_image, write_image
from haa_plugin.io.metadata import ImageRecord
from haa_plugin.layers import pixels
from haa_plugin.transforms import corruptions, crops
from haa_plugin.utils.threads import map_in_threads

Corruption = Callable[[np.ndarray, np.random.RandomState], np.ndarray]
ImageWriter = Callable[[list[ImageRecord], list[Path]], list[list[float]] | None]
"""Writes the derived image of each sample to a path, and returns the crop boxes if there are any."""

CACHE_VERSION = 1
"""Part of every cache key. Increment it when the pixels of a protocol change."""


def _select_queries(color: str, splits: Splits, root: Path) -> Splits:
    """Keep the queries whose upper clothing is ``black`` or ``white``."""
    has_color = clothing.read_attribute_labels(get_paths(splits.query), f"up{color}")
    if not has_color:
        expected_path = root / "market1501" / clothing.ATTRIBUTE_FILE_NAME
        raise HAAError(f"{expected_path}: no such file. The attribute file of Lin et al. (2019) is not downloaded")
    return replace(splits, query=[sample for sample in splits.query if has_color.get(sample.path)])


def _derive_splits(name: str, splits: Splits, split_names: list[str], write_images: ImageWriter) -> Splits:
    """Replace the images of ``split_names`` with those that ``write_images`` writes to the cache."""
    entries = [(split, sample) for split in split_names for sample in splits.to_dict()[split]]
    samples = [sample for _, sample in entries]
    relative_paths = [Path(split, os.path.basename(sample.path) + ".png") for split, sample in entries]
    source_keys = []
    for sample in samples:
        status = os.stat(sample.path)
        source_keys.append((sample.path, sample.pid, sample.camera, status.st_size, status.st_mtime_ns))

    def fill_cache(directory: Path) -> None:
        write_json(directory / "boxes.json", write_images(samples, [directory / path for path in relative_paths]))

    directory = get_cached_directory(name, [CACHE_VERSION, source_keys], fill_cache)
    boxes = json.loads((directory / "boxes.json").read_text()) or [None] * len(samples)
    is_black = clothing.read_attribute_labels(get_paths(samples))  # the cached paths do not lead to the attribute file
    parts: dict[str, list[ImageRecord]] = splits.to_dict() | {split: [] for split in split_names}
    for (split, sample), relative_path, box in zip(entries, relative_paths, boxes, strict=True):
        if sample.path in is_black:
            sample = sample._replace(clothing="black" if is_black[sample.path] else "other")
        parts[split].append(sample._replace(path=str(directory / relative_path), crop=box and tuple(box)))
    return replace(splits, train=parts["train"], query=parts["query"], gallery=parts["gallery"])


def _apply_corruption(name: str, corrupt: Corruption, split_names: list[str], splits: Splits, root: Path) -> Splits:
    """Corrupt the images of ``split_names``, each seeded by its file name."""

    def write_images(samples: list[ImageRecord], output_paths: list[Path]) -> None:
        def write_corrupted_image(index: int) -> None:
            path = Path(samples[index].path)
            write_image(output_paths[index], corrupt(read_image(path), create_rng(path.name)))

        list(map_in_threads(write_corrupted_image, range(len(samples))))

    return _derive_splits(name, splits, split_names, write_images)


CONDITIONS: dict[str, Callable[[Splits, Path], Splits]] = {
    "market1501_black": partial(_select_queries, "black"),
    "market1501_white": partial(_select_queries, "white"),
    "market1501_dark": partial(_apply_corruption, "market1501_dark", corruptions.darken_image, ["query", "gallery"]),
    "market1501_night": partial(
        _apply_corruption, "market1501_night", corruptions.simulate_night, ["query", "gallery"]
    ),
    "market1501_dusk": partial(_apply_corruption, "market1501_dusk", corruptions.darken_image, ["query"]),
    "market1501_upper": partial(_apply_corruption, "market1501_upper", corruptions.crop_upper_body, ["query"]),
    "market1501_cut": partial(_apply_corruption, "market1501_cut", corruptions.crop_random_edge, ["query"]),
    "market1501_occluded": partial(_apply_corruption, "market1501_occluded", corruptions.add_occluder, ["query"]),
}
"""The test conditions of Market-1501 by dataset name. They share its training split."""


def read_market1501_condition(condition: str, root: Path, holdout: int = 0) -> Splits:
    """Read Market-1501 under a test condition.

    Args:
        condition: A key of ``CONDITIONS``.
        root: The dataset root.
        holdout: If positive, test on this many training identities instead of the test split.

    Returns:
        The splits.

    Raises:
        HAAError: If Market-1501, or an attribute file that the condition needs, is missing.
    """
    splits = benchmarks.read_market1501(root)
    return CONDITIONS[condition](split_validation_identities(splits, holdout) if holdout else splits, root)


def read_crop_protocol(
    name: str, read_source: Callable[[Path], Splits], area: float, overlap: float, root: Path, *, aligned: bool
) -> Splits:
    """Read a dataset with every image replaced by one partial crop.

    Args:
        name: The protocol's name, for the cache.
        read_source: Reads the full-body dataset.
        area: The fraction of the image in a crop.
        overlap: The minimum overlap of one identity's crops from different cameras.
        root: The dataset root.
        aligned: Paste each crop at its ground-truth position on a gray canvas, as in the paper's manual alignment.

    Returns:
        The splits, whose samples have ``crop`` boxes.

    Raises:
        HAAError: If the source dataset is missing or unreadable.
    """
    splits = read_source(root)

    def write_images(samples: list[ImageRecord], output_paths: list[Path]) -> list[list[float]]:
        sizes = list(map_in_threads(lambda sample: read_image(sample.path).shape[:2], samples))
        train_count = len(splits.train)  # a training pid may denote another identity in the test split
        boxes = sample_crop_boxes(samples[:train_count], sizes[:train_count], area, overlap)
        boxes += sample_crop_boxes(samples[train_count:], sizes[train_count:], area, overlap)

        def write_crop(index: int) -> None:
            image = read_image(samples[index].path)
            crop = crops.crop_with_padding(image, boxes[index])
            if aligned:
                left, top = (boxes[index][:2] * image.shape[1::-1]).round().astype(int)
                canvas = np.full_like(image, pixels.MEAN_COLOR)
                canvas[top : top + crop.shape[0], left : left + crop.shape[1]] = crop
                crop = canvas
            write_image(output_paths[index], crop)

        list(map_in_threads(write_crop, range(len(samples))))
        return [box.tolist() for box in boxes]

    return replace(_derive_splits(name, splits, ["train", "query", "gallery"], write_images), partial=True)
