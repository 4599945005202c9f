"""Readers of the published datasets, in the layouts of their authors and of the common loaders.

Every reader takes the dataset root, returns ``Splits``, and raises ``HAAError`` if a directory is missing or a file
name is malformed.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from haa_plugin.datasets.samples import JUNK_PID, Splits, group_by_identity
from haa_plugin.errors import HAAError
from haa_plugin.io.discovery import list_images
from haa_plugin.io.layouts import MARKET_NAME
from haa_plugin.io.metadata import Clothing, ImageRecord
from haa_plugin.utils.ids import canonicalize_id

MARKET_DIRECTORIES = ("bounding_box_train", "query", "bounding_box_test")
SINGLE_SHOT_TRIAL_COUNT = 10


def find_subdirectory(directory: Path, relative_path: str) -> Path | None:
    """Return the directory at ``relative_path``, matched case-insensitively, or ``None`` if there is none."""
    for name in Path(relative_path).parts:
        matches = [path for path in directory.glob("*") if path.name.lower() == name.lower() and path.is_dir()]
        if not matches:
            return None
        directory = directory / name if directory / name in matches else matches[0]
    return directory


def find_split_directories(
    root: Path, dataset_names: Sequence[str], layouts: Sequence[Sequence[str]], example_name: str
) -> list[Path]:
    """Find the split directories of a dataset.

    Args:
        root: The dataset root.
        dataset_names: Candidate directories below ``root``, in order of preference.
        layouts: Candidate names of the split directories, in order of preference.
        example_name: A file name for the error message.

    Returns:
        The directories of the first complete layout.

    Raises:
        HAAError: If no layout is complete.
    """
    for dataset_name in dataset_names:
        for layout in layouts:
            directories = [path for name in layout if (path := find_subdirectory(root, f"{dataset_name}/{name}"))]
            if len(directories) == len(layout):
                return directories
    dataset_name = next((name for name in dataset_names if find_subdirectory(root, name)), dataset_names[0])
    missing_name = next(name for name in layouts[0] if not find_subdirectory(root, f"{dataset_name}/{name}"))
    expected = "".join(f"\n  {root / dataset_names[0] / name}/{example_name}" for name in layouts[0])
    raise HAAError(
        f"{root / dataset_name / missing_name}: no such directory. Nothing is downloaded; the layout must be{expected}"
    )


def read_market1501(root: Path, *, distractors: bool = False) -> Splits:
    """Read Market-1501 with its original pids, and with ``distractors`` its 500k extension."""
    names = ("market1501/Market-1501-v15.09.15", "market1501", "Market-1501-v15.09.15")
    example_name = "0002_c1s1_000451_03.jpg"
    splits = _read_market_splits(find_split_directories(root, names, [MARKET_DIRECTORIES], example_name))
    if distractors:
        splits.gallery += _read_market_samples(find_split_directories(root, names, [["images"]], example_name)[0])
    return splits


def read_cuhk03_np(root: Path) -> Splits:
    """Read CUHK03's labeled images under the new protocol (767 and 700 identities), in the ``cuhk03-np`` layout."""
    directories = find_split_directories(root, ["cuhk03-np/labeled"], [MARKET_DIRECTORIES], "0001_c1_1.png")
    return replace(_read_market_splits(directories), shared_ids=False)  # some copies renumber each split


def read_color_group(directories: Sequence[Path], color: Clothing) -> Splits:
    """Read training, query and gallery directories in Black-reID's layout, where ``b_`` marks clothing in ``color``.

    In training, ``b_12`` and ``12`` are two identities. In testing the prefix is dropped, as in the authors' loader.
    """
    train, query, gallery = (
        [sample._replace(clothing=color if str(sample.pid).startswith("b_") else "other") for sample in samples]
        for samples in map(_read_market_samples, directories)
    )
    test_pids = group_by_identity(query + gallery)
    merged_pids = sorted(pid for pid in test_pids if f"b_{pid}" in test_pids)
    query, gallery = (
        [sample._replace(pid=str(sample.pid).removeprefix("b_")) for sample in samples] for samples in (query, gallery)
    )
    splits = Splits(train, query, gallery, shared_ids=False, published=True)
    if merged_pids:
        splits.notes.append(
            f"dropping the b_ prefix merges {len(merged_pids)} pairs of test ids, "
            f"such as b_{merged_pids[0]} and {merged_pids[0]}"
        )
    return splits


def read_black_reid(color: Clothing, root: Path) -> Splits:
    """Read the ``black`` or the ``white`` group of Black-reID."""
    names = (f"{color}_reid", f"{color}-reid", f"Black-reID/{color}_group", f"{color}_group")
    directories = find_split_directories(root, names, [("train", "query", "gallery")], "b_0012_c1_0001.jpg")
    splits = read_color_group(directories, color)
    splits.notes.append(
        "its images come from Market-1501, DukeMTMC, Partial-REID and Occluded-REID, "
        "so training on it and testing on those leaks identities"
    )
    return splits


def read_partial_reid(root: Path, *, single_shot: bool, query_kind: str = "partial") -> Splits:
    """Read Partial-REID with its ``partial`` or ``occluded`` queries, and with seeded ``single_shot`` galleries."""
    names = ("partial_reid", "Partial-REID_Dataset", "PartialREID")
    layouts = [(f"{query_kind}_body_images", "whole_body_images")]
    splits = _read_test_only_splits(find_split_directories(root, names, layouts, "001_001.jpg"))
    if single_shot:
        for trial in range(SINGLE_SHOT_TRIAL_COUNT):
            rng = np.random.RandomState(trial)
            splits.gallery_trials.append(
                [group[rng.randint(len(group))] for group in group_by_identity(splits.gallery).values()]
            )
    splits.notes.append(
        "single-shot: one gallery image per identity" if single_shot else "multi-shot: the full gallery"
    )
    return splits


def read_partial_ilids(root: Path) -> Splits:
    """Read Partial-iLIDS."""
    names = ("partial_ilids", "PartialiLIDS")
    layouts = [("Probe", "Gallery"), ("query", "gallery")]
    return _read_test_only_splits(find_split_directories(root, names, layouts, "1.jpg"))


def read_occluded_reid(root: Path) -> Splits:
    """Read Occluded-REID."""
    layouts = [("occluded_body_images", "whole_body_images"), ("query", "gallery")]
    directories = find_split_directories(root, ("occluded_reid", "OccludedREID"), layouts, "001/001_01.tif")
    return _read_test_only_splits(directories)


def _read_market_samples(directory: Path) -> list[ImageRecord]:
    """Parse names such as ``0002_c1s1_000451_03.jpg``, and skip junk. These pids are numbers, so ``007`` is ``7``."""
    samples = []
    for path in list_images(directory):
        if not (match := MARKET_NAME.match(path.name)):
            raise HAAError(f"{path}: the name must start with <person>_c<camera>, as in 0002_c1s1_000451_03.jpg")
        if match["person"] != JUNK_PID:
            samples.append(ImageRecord(str(path), canonicalize_id(match["person"]), canonicalize_id(match["camera"])))
    return samples


def _read_market_splits(directories: Sequence[Path]) -> Splits:
    train, query, gallery = map(_read_market_samples, directories)
    return Splits(train, query, gallery, published=True)


def _read_test_only_splits(directories: Sequence[Path]) -> Splits:
    """Parse names that start with the pid. There are no cameras, so the queries get 0 and the gallery 1."""
    parts: list[list[ImageRecord]] = [[], []]
    for camera, directory in enumerate(directories):
        for path in list_images(directory):
            if not (match := re.match(r"\d+", path.name)):
                raise HAAError(f"{path}: the name must start with the identity's number, as in 001_001.jpg")
            parts[camera].append(ImageRecord(str(path), str(int(match[0])), str(camera)))
    return Splits([], parts[0], parts[1], test_only=True, published=True, partial=True)
