"""The readers of haa-plugin's datasets by name."""

import os
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

from haa_plugin.datasets import benchmarks, protocols
from haa_plugin.datasets.samples import Splits
from haa_plugin.datasets.synthetic.dataset import read_synthetic_dataset
from haa_plugin.errors import HAAError, require_choice
from haa_plugin.io.files import PathLike
from haa_plugin.utils.console import print_warning

DatasetLoader = Callable[[Path], Splits]
"""Reads a dataset, given the dataset root."""


def create_crop_readers(source_name: str, read_source: DatasetLoader) -> dict[str, DatasetLoader]:
    """Return the readers of the crop protocols of one source, such as ``cropmarket1501_s25_o00``, by name."""
    readers: dict[str, DatasetLoader] = {}
    for area, overlap, aligned in product((25, 50), (0, 25, 50), (False, True)):
        name = f"crop{source_name}_s{area}_o{overlap:02d}{'_true' if aligned else ''}"
        readers[name] = partial(
            protocols.read_crop_protocol, name, read_source, area / 100, overlap / 100, aligned=aligned
        )
    return readers


READERS: dict[str, DatasetLoader] = {
    "drawn_people": read_synthetic_dataset,
    "partial_reid": partial(benchmarks.read_partial_reid, single_shot=True),
    "partial_reid_multishot": partial(benchmarks.read_partial_reid, single_shot=False),
    "partial_reid_occluded": partial(benchmarks.read_partial_reid, single_shot=False, query_kind="occluded"),
    "cuhk03_labeled": benchmarks.read_cuhk03_np,
    "partial_ilids": benchmarks.read_partial_ilids,
    "occluded_reid": benchmarks.read_occluded_reid,
    "black_reid": partial(benchmarks.read_black_reid, "black"),
    "white_reid": partial(benchmarks.read_black_reid, "white"),
    **{name: partial(protocols.read_market1501_condition, name) for name in protocols.CONDITIONS},
    **create_crop_readers("cuhk03", benchmarks.read_cuhk03_np),
    **create_crop_readers("market1501", benchmarks.read_market1501),
}
"""The datasets that haa-plugin adds to torchreid, including those from ``register_dataset``."""
BUILTIN_NAMES = frozenset(READERS)


def has_builtin_reader(name: str) -> bool:
    """Return whether :func:`read_splits` reads ``name``.

    It also reads torchreid's ``market1501``, to keep the original pids and to accept any image format.
    """
    return name in READERS or name == "market1501"


def read_splits(name: str, root: PathLike, *, distractors: bool = False) -> Splits:
    """Read one of haa-plugin's datasets. Nothing is downloaded.

    Args:
        name: A key of ``READERS``, or ``market1501``.
        root: The dataset root.
        distractors: Add the 500k distractors to the gallery of ``market1501``.

    Returns:
        The splits.

    Raises:
        HAAError: If ``name`` is unknown, or the dataset is missing or malformed.
    """
    readers = READERS | {"market1501": partial(benchmarks.read_market1501, distractors=distractors)}
    require_choice("dataset", name, readers)
    return readers[name](Path(os.path.abspath(Path(root).expanduser())))


def validate_splits(name: str, splits: Splits, report_note: Callable[[str], None] = print_warning) -> Splits:
    """Reject a dataset that was read incompletely, and otherwise report how it was read.

    Args:
        name: The prefix of each note.
        splits: The dataset.
        report_note: Prints a note.

    Returns:
        ``splits``.

    Raises:
        HAAError: If ``splits.problems`` is not empty.
    """
    if splits.errors:
        raise HAAError("\n".join(splits.errors))
    for note in splits.notes:
        report_note(f"{name}: {note}")
    return splits
