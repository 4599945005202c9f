"""Serialization and validation of a model's config."""

import json

import pytest

from haa_plugin import HAAError
from haa_plugin.models.config import ModelConfig
from haa_plugin.models.variants import VARIANTS, get_default_config


@pytest.mark.parametrize("name", [*VARIANTS, "osnet_x1_0"])
def test_config_round_trips_through_json(name):
    config = get_default_config(name)
    assert ModelConfig.from_metadata(json.loads(json.dumps(config.to_metadata()))) == config


def test_config_rejects_stored_weights_path():
    metadata = get_default_config("haa_small").to_metadata()
    metadata["options"]["backbone_weights"] = "other.pth"
    with pytest.raises(HAAError, match="_weights keys"):
        ModelConfig.from_metadata(metadata)


def test_config_rejects_option_without_effect():
    with pytest.raises(HAAError, match="head_weight has no effect"):
        get_default_config("haa_mgn").with_options(fusion="concat", head_weight=0.2)
