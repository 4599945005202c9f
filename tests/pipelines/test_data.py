"""Opening the datasets that a config names."""

import pytest

from haa_plugin import HAAError
from haa_plugin.config.loader import ConfigFile
from haa_plugin.config.resolver import resolve_config
from haa_plugin.pipelines.data import open_datasets


def open_holdout(root, target):
    values = {"data.root": root, "data.sources": "market1501", "data.targets": target, "haa.holdout": 2}
    return open_datasets(resolve_config(ConfigFile(values), {}))


def test_holdout_uses_training_split_of_other_target(writable_dataset_root):
    for path in (writable_dataset_root / "drawn_people/query").iterdir():
        path.unlink()
    targets = open_holdout(writable_dataset_root, "drawn_people").targets
    assert list(targets) == ["market1501_holdout", "drawn_people_holdout"]


def test_holdout_derives_corrupted_queries_from_validation_identities(dataset_root):
    targets = open_holdout(dataset_root, "market1501_dark").targets
    assert list(targets) == ["market1501_holdout", "market1501_dark_holdout"]
    clean, dark = targets.values()
    assert [sample[1:3] for sample in dark.query] == [sample[1:3] for sample in clean.query]
    assert dark.query != clean.query
    train = open_datasets(resolve_config(ConfigFile({"data.root": dataset_root}), {})).sources["market1501"].train
    assert {sample.pid for sample in dark.gallery} < {sample.pid for sample in train}


def test_hard_target_requires_market1501():
    with pytest.raises(HAAError, match="no such directory"):
        open_datasets(resolve_config(ConfigFile({"data.root": "absent", "data.targets": "hard"}), {}), training=False)
