"""Labels for whether a person wears black.

"Black" is the color of the clothing. A label comes from an annotation or from the torso, never from skin or face.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.io import loadmat
from torch import Tensor

from haa_plugin.checkpoint.auxiliary import load_auxiliary_model
from haa_plugin.datasets.samples import get_paths
from haa_plugin.errors import HAAError
from haa_plugin.io.csv import CsvRow, read_table
from haa_plugin.io.files import PathLike
from haa_plugin.io.metadata import Clothing, ImageRecord
from haa_plugin.layers import boxes, pixels
from haa_plugin.layers.exposure import AutoExposure
from haa_plugin.layers.localizer import Localizer
from haa_plugin.transforms.batching import read_batches
from haa_plugin.transforms.crops import CANVAS_SIZE

ATTRIBUTE_FILE_NAME = "market_attribute.mat"
MAX_BLACK_BRIGHTNESS = 0.26
"""The torso brightness below which clothing is black, selected on Market-1501's training identities."""
REFERENCE_BRIGHTNESS = 0.8
"""The brightest patch of a well-lit image. The torso brightness of a dimmer image is scaled up accordingly."""
TORSO_ORIGIN = "model-labelled"

_BLACK_VALUES = frozenset({"1", "true", "yes", "y", "black"})
_OTHER_VALUES = frozenset({
    "0", "false", "no", "n", "other", "not black", "not_black",
    "white", "grey", "gray", "red", "green", "blue", "yellow", "purple", "pink", "brown", "orange",
})  # fmt: skip
_ATTRIBUTE_PRESENT = 2


class ClothingLabels(NamedTuple):
    """The clothing label of each image.

    Attributes:
        in_black: Whether the person wears ``colour``.
        origins: ``csv``, ``dataset``, ``attribute file`` or ``model-labelled``.
        colour: ``black``, or ``white`` in ``white_reid``, as in the paper.
    """

    in_black: list[bool]
    origins: list[str]
    color: str


def label_clothing(samples: Sequence[ImageRecord], file: PathLike | None = None) -> ClothingLabels:
    """Label every image from the first source that has a label: ``file``, the dataset, attributes or the torso.

    Args:
        samples: The images.
        file: A CSV file with ``path`` and ``clothing`` columns.

    Returns:
        One label and origin per sample.

    Raises:
        HAAError: If a label file is malformed or an image is unreadable.
    """
    paths = get_paths(samples)
    sources = {
        "csv": read_csv_labels(file, paths) if file else {},
        "dataset": {sample.path: sample.clothing != "other" for sample in samples if sample.clothing},
        "attribute file": read_attribute_labels(paths),
    }
    unlabeled_samples = [sample for sample in samples if not any(sample.path in labels for labels in sources.values())]
    sources[TORSO_ORIGIN] = predict_torso_labels(unlabeled_samples)
    origins = [next(name for name, labels in sources.items() if path in labels) for path in paths]
    in_black = [sources[origin][path] for path, origin in zip(paths, origins, strict=True)]
    colors = sorted({str(sample.clothing) for sample in samples} & {"black", "white"}) or ["black"]
    return ClothingLabels(in_black, origins, " or ".join(colors))


def parse_clothing(row: CsvRow) -> Clothing | None:
    """Return the label in the ``clothing`` cell of ``row``, or ``None`` if it is empty.

    Raises:
        HAAError: If the cell is neither a color nor a boolean.
    """
    if not row["clothing"]:
        return None
    value = row.get_id("clothing").lower()
    if value not in _BLACK_VALUES and value not in _OTHER_VALUES:
        raise row.create_error(f"clothing must be black, another color, 1, 0, yes or no, got {row['clothing']!r}")
    return "black" if value in _BLACK_VALUES else "other"


def read_csv_labels(file: PathLike, paths: Sequence[str]) -> dict[str, bool]:
    """Read labels from a CSV file.

    Args:
        file: Has ``path`` and ``clothing`` columns. A path is relative to it, or a unique suffix of one of ``paths``.
        paths: The images of the dataset.

    Returns:
        Whether the person wears black, for each of ``paths`` that has a label.

    Raises:
        HAAError: If a path is ambiguous, two labels conflict, or no row labels one of ``paths``.
    """
    paths_by_name = defaultdict(set)
    for path in paths:
        paths_by_name[os.path.basename(path)].add(path)
    labels: dict[str, bool] = {}
    for row in read_table(file, ("path", "clothing")):
        absolute_path = row.get_path()
        suffix = "/" + row["path"].replace("\\", "/")
        candidates = paths_by_name[os.path.basename(absolute_path)]
        matches = [path for path in candidates if os.path.abspath(path) == absolute_path]
        matches = matches or [path for path in candidates if Path(path).as_posix().endswith(suffix)]
        if len(matches) > 1:
            raise row.create_error(f"{row['path']!r} matches {len(matches)} images; give more of the path")
        if matches and (clothing := parse_clothing(row)):
            is_black = clothing == "black"
            if labels.setdefault(matches[0], is_black) != is_black:
                raise row.create_error(f"{row['path']!r} was given the opposite label earlier")
    if not labels:
        raise HAAError(f"{file}: none of its labeled paths is an image of this dataset")
    return labels


def read_attribute_labels(paths: Sequence[str], attribute: str = "upblack") -> dict[str, bool]:
    """Read labels from Market-1501's attribute file.

    Args:
        paths: Images. The file is looked for in their Market-1501 directory and in its parent.
        attribute: The name of a binary attribute.

    Returns:
        The attribute's value, for each of ``paths`` that has one.

    Raises:
        HAAError: If the file is corrupt.
    """

    @cache
    def get_labels_by_pid(directory: str) -> dict[int, bool]:
        for parent in Path(directory).parents[:2]:
            if parent.name.lower().startswith("market"):
                for file in (parent / ATTRIBUTE_FILE_NAME, parent / "attribute" / ATTRIBUTE_FILE_NAME):
                    if file.is_file():
                        return _read_attribute_file(file, attribute)
        return {}

    labels = {}
    for path in paths:
        directory, name = os.path.split(path)
        if (pid := name.split("_")[0]).isdecimal() and int(pid) in get_labels_by_pid(directory):
            labels[path] = get_labels_by_pid(directory)[int(pid)]
    return labels


def predict_torso_labels(samples: Sequence[ImageRecord]) -> dict[str, bool]:
    """Predict one label per identity from its median torso brightness, which is robust to bags and shadows.

    Args:
        samples: The images.

    Returns:
        Whether the person wears black, by path.
    """
    if not samples:
        return {}
    brightness_by_pid = defaultdict(list)
    for sample, brightness in zip(samples, _measure_torso_brightness(get_paths(samples)).tolist(), strict=True):
        brightness_by_pid[sample.pid].append(brightness)
    is_black = {pid: bool(np.median(values) < MAX_BLACK_BRIGHTNESS) for pid, values in brightness_by_pid.items()}
    return {sample.path: is_black[sample.pid] for sample in samples}


def _read_attribute_file(file: Path, attribute: str) -> dict[int, bool]:
    try:
        tables = loadmat(file, simplify_cells=True)["market_attribute"]
        return {
            int(pid): bool(value == _ATTRIBUTE_PRESENT)
            for split in ("train", "test")
            for pid, value in zip(tables[split]["image_index"], tables[split][attribute], strict=True)
        }
    except Exception as error:
        raise HAAError(f"{file}: not Market-1501's attribute file, or corrupt") from error


def _measure_torso_brightness(paths: Sequence[str]) -> Tensor:
    """Return the (N,) median brightness in [0, 1] of the chest below each head-shoulder box, corrected for exposure."""
    localizer = load_auxiliary_model("localizer", Localizer)
    exposure = AutoExposure()
    results = []
    for batch in read_batches(paths, CANVAS_SIZE, 128):
        images = pixels.normalize_pixels(batch)
        x1, y1, x2, y2 = localizer.locate(exposure(images)).unbind(1)
        inset = 0.32 * (x2 - x1)
        height = y2 - y1
        chest_boxes = torch.stack([x1 + inset, y2 - 0.1 * height, x2 - inset, y2 + 0.5 * height], 1)
        brightness = boxes.crop_images(batch, chest_boxes, (12, 12)).amax(1).flatten(1).median(1).values / 255
        image_brightness = exposure.measure_brightness(images).flatten().clamp(0.02, REFERENCE_BRIGHTNESS)
        results.append(brightness * REFERENCE_BRIGHTNESS / image_brightness)
    return torch.cat(results)
