"""Reading the datasets that a config names."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from haa_plugin.config.schema import Settings
from haa_plugin.datasets import protocols, registry
from haa_plugin.datasets.custom import read_custom_dataset
from haa_plugin.datasets.samples import Splits, group_by_identity
from haa_plugin.datasets.splitting import split_validation_identities
from haa_plugin.errors import HAAError, require_choice
from haa_plugin.torchreid_compat import api
from haa_plugin.torchreid_compat.dataset_registry import read_registered_splits
from haa_plugin.torchreid_compat.manager_factory import get_dataset_arguments
from haa_plugin.utils.console import escape_control_characters, print_warning

HARD_TARGETS = (
    "market1501", "market1501_black", "market1501_dusk", "market1501_upper", "market1501_cut", "market1501_occluded",
    "partial_reid_multishot", "partial_reid_occluded",
)  # fmt: skip
"""The datasets that the target ``hard`` stands for: the clean queries, then each kind of corrupted query."""


class Datasets(NamedTuple):
    """The training and evaluation datasets, by the names under which their metrics are reported."""

    sources: dict[str, Splits]
    targets: dict[str, Splits]

    @property
    def has_partial_views(self) -> bool:
        return any(splits.partial for splits in (self.sources | self.targets).values())


def read_dataset(dataset: str, settings: Settings, **split_options: Any) -> Splits:
    """Read one dataset.

    Args:
        dataset: A registered name, a directory or a CSV file.
        settings: Supplies the root, the layout and the options of torchreid's datasets.
        **split_options: How a directory or CSV file is split, as for ``read_custom``.

    Returns:
        Its splits, which also list whatever could not be read.

    Raises:
        HAAError: If the dataset is unknown or missing.
    """
    if dataset in api.DATASETS or (settings.is_video and dataset in api.VIDEO_DATASETS):
        return read_registered_splits(dataset, settings.data.root, **get_dataset_arguments(settings))
    path = Path(dataset).expanduser().resolve()
    if not path.exists() and not re.search(r"[/\\.]", dataset):
        if dataset in api.VIDEO_DATASETS:
            raise HAAError(f"{dataset} holds tracklets, so it needs data.type video")
        require_choice("dataset", dataset, api.DATASETS)
    return read_custom_dataset(path, layout=settings.haa.layout if path.is_dir() else "", **split_options)


def open_datasets(settings: Settings, *, training: bool = True) -> Datasets:
    """Read and validate the sources and the targets.

    With ``haa.holdout``, the targets are held-out identities of each dataset's training split.

    Args:
        settings: The resolved config.
        training: Whether the sources are needed.

    Returns:
        The datasets. An unreadable one of those that ``hard`` adds is left out with a warning.

    Raises:
        HAAError: If a dataset that the config names is unknown, missing or invalid.
    """
    holdout_count = settings.haa.holdout
    sources = settings.data.sources if training or holdout_count else ()
    requested_targets: list[str] = []
    for target in settings.data.targets:
        requested_targets += HARD_TARGETS if target == "hard" else [target]
    targets = [*sources, *requested_targets] if holdout_count else requested_targets

    names: dict[str, str] = {}
    splits_by_name: dict[str, Splits] = {}
    for dataset in dict.fromkeys((*sources, *targets)):
        name = get_dataset_name(dataset, splits_by_name) + ("_holdout" if holdout_count else "")
        is_derived_from_holdout = holdout_count and dataset in protocols.CONDITIONS
        try:
            if is_derived_from_holdout:
                splits = protocols.read_market1501_condition(dataset, Path(settings.data.root), holdout_count)
            else:
                splits = registry.validate_splits(
                    name, read_dataset(dataset, settings, tested=dataset in requested_targets)
                )
        except HAAError as error:
            if dataset in (*sources, *settings.data.targets, HARD_TARGETS[0]):
                raise
            print_warning(f"{dataset}: not scored ({error})")  # few users have every dataset that `hard` stands for
            continue
        if holdout_count and not is_derived_from_holdout:
            if dataset not in sources and len(group_by_identity(splits.train)) <= holdout_count:
                print_warning(
                    f"{dataset}: not scored, because haa.holdout needs more than {holdout_count} training identities"
                )
                continue
            splits = split_validation_identities(splits, holdout_count)
        names[dataset] = name
        splits_by_name[name] = splits

    def select_splits(datasets: Collection[str]) -> dict[str, Splits]:
        return {names[dataset]: splits_by_name[names[dataset]] for dataset in datasets if dataset in names}

    return Datasets(select_splits(sources), select_splits(targets))


def get_dataset_name(dataset: str, existing_names: Collection[str]) -> str:
    """Return a dataset's name in metrics: its registered name, or a stem that is not among ``existing_names``."""
    if dataset in api.DATASETS:
        return dataset
    path = Path(dataset).expanduser().resolve()
    name = escape_control_characters(path.name if path.is_dir() else path.stem)
    while name in api.DATASETS or name in existing_names or f"{name}_holdout" in existing_names:
        name += "_own"
    return name
