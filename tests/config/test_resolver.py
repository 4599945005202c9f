"""Resolving a config: precedence, default recipes and rejected keys."""

import os
from pathlib import Path

import pytest
import timm

from haa_plugin import HAAError
from haa_plugin.config import default_recipes, loader
from haa_plugin.config.resolver import apply_dataset_defaults, resolve_config
from haa_plugin.config.schema import DEFAULTS
from haa_plugin.models.serialization import ModelFile
from haa_plugin.models.variants import VARIANTS
from haa_plugin.torchreid_compat import api

NUMERIC_KEYS = [key for key, default in DEFAULTS.items() if type(default) in (int, float) and key != "test.eval_freq"]


@pytest.fixture(scope="module")
def packaged_checkpoint():
    return ModelFile.read("haa_small")


def is_brightened(overrides, config=None, has_partial_views=False):
    return apply_dataset_defaults(
        resolve_config(config, overrides), {}, has_partial_views=has_partial_views
    ).options.brighten


@pytest.mark.parametrize("key", NUMERIC_KEYS)
def test_resolve_rejects_number_out_of_range(key):
    for value in ("-1", "nan", "many"):
        with pytest.raises(HAAError, match=f"{key} must be"):
            resolve_config(None, {key: value})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"haa.cosine_margin": "20"}, "must be less than 1, got '20'"),
        ({"model.name": "resnet18", "haa.cosine_margin": 0.2}, "cosine_margin has no effect: it requires a haa-plugin"),
        ({"haa.compile": "True"}, "haa.compile must be 'auto', 'always' or 'never'"),
    ],
)
def test_resolve_rejects_invalid_override(overrides, message):
    with pytest.raises(HAAError, match=message):
        resolve_config(None, overrides)


def test_resolve_rejects_unused_key_in_user_file():
    Path("user.yaml").write_text("train: {lr_scheduler: cosine, gamma: 0.5}")
    with pytest.raises(HAAError, match=r"user\.yaml: train\.gamma has no effect"):
        resolve_config(loader.read_config("user.yaml"), {})


def test_resolve_applies_base_then_file_then_overrides():
    Path("base.yaml").write_text("_BASE_: base/aligned\ntrain: {lr: 1e-2, max_epoch: 7}")
    Path("user.yaml").write_text("_BASE_: base.yaml\ntrain: {max_epoch: 8}\nsgd: {momentum: 0.5}")
    train = resolve_config(loader.read_config("user.yaml"), {"train.optim": "adam"}).train
    assert (train.batch_size, train.lr, train.max_epoch, train.optim) == (64, 0.01, 8, "adam")


@pytest.mark.parametrize("recipe", loader.list_recipes())
def test_resolve_accepts_packaged_recipe(recipe):
    assert resolve_config(loader.read_config(recipe), {}).model.name in api.MODELS


@pytest.mark.skipif("TORCHREID_CLONE" not in os.environ, reason="TORCHREID_CLONE does not name a clone of torchreid")
def test_resolve_accepts_torchreid_configs():
    paths = Path(os.environ["TORCHREID_CLONE"], "configs").glob("*.yaml")
    assert {resolve_config(loader.read_config(path), {}).options for path in paths} == {None}


@pytest.mark.parametrize(
    ("name", "backbone", "recipe"),
    [
        ("osnet_x1_0", None, "base/host"),
        ("haa_resnet50", None, "base/haa"),
        ("haa_mgn", None, "base/haa_mgn"),
        ("haa_resnet18", "test_resnet", "base/cpu"),
        ("pcb", None, "base/aligned"),
        ("pmn_pcb", None, "base/pmn"),
        ("haa_dinov2", "test_vit", "base/transformer"),
        ("pmn_pcb", "hf-hub:timm/vit_base_patch14_dinov2.lvd142m", "base/transformer"),
        ("haa_resnet50", "resnet50.distilled_from_dinov2", "base/haa"),
    ],
)
def test_resolve_takes_defaults_from_declared_recipe(name, backbone, recipe):
    overrides = {"model.name": name} | ({"haa.backbone": backbone} if backbone else {})
    actual = resolve_config(None, overrides)
    expected = resolve_config(loader.read_config(recipe), overrides)
    assert (actual.train, actual.loss, actual.haa) == (expected.train, expected.loss, expected.haa)


def test_backbone_recipes_name_timm_architectures():
    assert default_recipes.BACKBONE_RECIPES.keys() <= set(timm.list_models())


def test_resolve_uses_finetune_recipe_for_packaged_model(packaged_checkpoint):
    assert resolve_config(None, {}, packaged_checkpoint).haa.keep_better


def test_resolve_uses_own_recipe_for_new_layers_on_trained_backbone(packaged_checkpoint):
    overrides = {"model.name": "pmn_pcb", "haa.backbone": packaged_checkpoint.get_config().options.backbone}
    settings = resolve_config(None, overrides, packaged_checkpoint)
    assert packaged_checkpoint.has_compatible_backbone(settings.options)
    assert settings.train.lr == loader.read_config("base/transformer").values["train.lr"]
    assert not settings.haa.keep_better


def test_trained_backbone_is_incompatible_with_mgn(packaged_checkpoint):
    assert not packaged_checkpoint.has_compatible_backbone(
        packaged_checkpoint.get_config().options.replace(stream="mgn")
    )


def test_dataset_defaults_brighten_full_body_models():
    names = {name for name in VARIANTS if is_brightened({"model.name": name})}
    assert {"haa_mgn", "mgn", "haa_resnet18"} <= names
    assert not [name for name in names if "pcb" in name or "aligned" in name]


@pytest.mark.parametrize(
    "overrides",
    [{"data.norm_mean": [0.5] * 3}, {"haa.alignment": "box"}, {"haa.stream": "pcb"}, {"haa.brighten": False}],
)
def test_dataset_defaults_do_not_brighten_with_override(overrides):
    assert not is_brightened({"model.name": "resnet18_global"} | overrides)


def test_dataset_defaults_do_not_brighten_with_config_file():
    assert not is_brightened({}, loader.read_config("haa_mgn_market1501"))
