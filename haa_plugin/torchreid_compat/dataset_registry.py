"""Registration of haa-plugin's datasets with torchreid, and reading of torchreid's datasets.

This module is imported while torchreid is still loading, so it uses ``api`` only inside functions.
"""

import os
from collections.abc import Callable
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Annotated

from pydantic import Field

from haa_plugin.datasets import benchmarks, registry, tracklets
from haa_plugin.datasets.custom import read_custom_dataset
from haa_plugin.datasets.samples import Splits, from_records
from haa_plugin.errors import HAAError, require_choice
from haa_plugin.io.discovery import list_images
from haa_plugin.io.files import PathLike
from haa_plugin.io.layouts import Layout
from haa_plugin.torchreid_compat import api
from haa_plugin.utils.console import print_warning
from haa_plugin.utils.validation import PathString, validate_arguments


@validate_arguments
def register_dataset(
    name: str,
    source: PathString,
    *,
    layout: str = "",
    test_share: Annotated[float, Field(ge=0, lt=1)] = 0.3,
    seed: int = 0,
) -> None:
    """Register a directory or a CSV file as a torchreid dataset.

    Args:
        name: The dataset's name. Registering it again replaces it.
        source: The directory or CSV file. A relative path is tried in the working directory, then under the root.
        layout: A pattern for the paths below a directory, such as ``{camera}/{person}/*``.
        test_share: The fraction of identities to hold out for testing if ``source`` has no test split.
        seed: Selects those identities.

    Raises:
        HAAError: If ``name`` belongs to a built-in dataset, or an argument is malformed.
    """
    if name in registry.BUILTIN_NAMES or (name in api.DATASETS and name not in registry.READERS):
        raise HAAError(f"the dataset name {name!r} is taken")
    if layout:
        Layout(layout)
    path = Path(source).expanduser()
    if path.exists():
        path = Path(os.path.abspath(path))
    registry.READERS[name] = lambda root: read_custom_dataset(
        root / path, layout=layout, test_share=test_share, seed=seed
    )
    api.DATASETS[name] = _create_factory(name)


def register_builtin_datasets() -> None:
    """Add haa-plugin's datasets to torchreid's table, and let its CUHK03 readers accept torchreid's layout."""
    registry.READERS.update(registry.create_crop_readers("cuhk03", _read_cuhk03), cuhk03_labeled=_read_cuhk03)
    api.DATASETS.update({name: _create_factory(name) for name in registry.READERS})


def read_registered_splits(name: str, root: PathLike, **torchreid_arguments: object) -> Splits:
    """Read any image or video dataset that torchreid knows by name. Nothing is downloaded.

    Args:
        name: The dataset's name.
        root: The dataset root.
        **torchreid_arguments: Passed to torchreid's dataset class, such as ``split_id``.

    Returns:
        The splits. A video dataset has one sample per frame.

    Raises:
        HAAError: If ``name`` is unknown, or the dataset is missing or malformed.
    """
    factories = api.VIDEO_DATASETS | api.DATASETS
    require_choice("dataset", name, factories)
    if registry.has_builtin_reader(name):
        return registry.read_splits(name, root, distractors=bool(torchreid_arguments.get("market1501_500k")))
    root = Path(os.path.abspath(Path(root).expanduser()))
    directory = root / (getattr(factories[name], "dataset_dir", None) or "")
    if not directory.is_dir() and directory != root:
        layout = f"DukeMTMC-reID/{{{','.join(benchmarks.MARKET_DIRECTORIES)}}}" if name == "dukemtmcreid" else ""
        raise HAAError(
            f"{directory}: no such directory. Nothing is downloaded; "
            f"put {name} in {directory / layout} as torchreid's manual describes"
        )
    try:  # a video dataset requires a transform, which is never called
        dataset = factories[name](root=str(root), mode="query", verbose=False, transform=str, **torchreid_arguments)
        return _convert_to_splits(dataset)
    except IndexError as error:
        empty_directories = [str(path) for path in directory.rglob("*/") if path.is_dir() and not list_images(path)]
        detail = f"; no images in {', '.join(empty_directories[:3])}" if empty_directories else ""
        raise HAAError(f"{name}: a split is empty{detail}") from error
    except (RuntimeError, AssertionError, AttributeError) as error:
        raise HAAError(f"{name}: {directory} does not have the layout that torchreid expects ({error})") from error


def _create_factory(name: str) -> Callable[..., object]:
    warn_once = cache(print_warning)  # a data manager opens a dataset three times

    def open_dataset(root: PathLike = "", **arguments: object) -> object:
        from haa_plugin.torchreid_compat.datasets import SplitsDataset  # subclasses torchreid's, which must have loaded

        splits = registry.validate_splits(name, registry.read_splits(name, root), warn_once)
        return SplitsDataset(name, splits, **arguments)  # type: ignore[arg-type]

    return open_dataset


def _read_cuhk03(root: Path) -> Splits:
    if benchmarks.find_subdirectory(root, "cuhk03-np") or not (root / "cuhk03").is_dir():
        return benchmarks.read_cuhk03_np(root)
    try:
        return _convert_to_splits(api.DATASETS["cuhk03"](root=str(root), cuhk03_labeled=True, verbose=False))
    except RuntimeError as error:
        raise HAAError(f"cuhk03: {error}") from error


def _convert_to_splits(dataset: "api.ImageDataset") -> Splits:
    """torchreid renumbers the training pids, so they are unrelated to the test pids."""
    parts = {"train": dataset.train, "query": dataset.query, "gallery": dataset.gallery}
    if isinstance(dataset, api.VideoDataset):
        parts = {split: list(chain(*tracklets.expand_to_frames(records, split))) for split, records in parts.items()}
    train, query, gallery = map(from_records, parts.values())
    is_published = type(dataset).__module__.startswith("torchreid.")
    return Splits(train, query, gallery, shared_ids=False, published=is_published)
