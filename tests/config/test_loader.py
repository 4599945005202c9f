"""Reading config files."""

from pathlib import Path

import pytest

from haa_plugin import HAAError
from haa_plugin.config import loader


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  lr: 0.1\ntrain:\n  max_epoch: 3", "line 3 repeats 'train'"),
        ("train:\n  lr: 0.1\n  lr: 0.2", "line 3 repeats 'lr'"),
        ("train.lr: 0.1\ntrain: {lr: 0.2}", "sets train.lr twice"),
        ("_BASE_: user.yaml", "its own _BASE_"),
        ("train: {lrr: 1}", "the nearest are train.lr"),
        ("haa: {compile: true}", "haa.compile must be 'auto', 'always' or 'never', got True"),
        ("- a list", "sections of keys and values"),
        ("train: !!python/object/apply:os.getcwd []", "cannot read this config"),
    ],
)
def test_read_rejects_invalid_file(text, message):
    Path("user.yaml").write_text(text)
    with pytest.raises(HAAError, match=f"user.yaml.*{message}"):
        loader.read_config("user.yaml")


def test_defaults_file_is_current(run_cli):
    assert run_cli("info", "--settings") == loader.find_config_file("defaults").read_text()


@pytest.mark.parametrize("recipe", [name for name in loader.list_recipes() if name.startswith("torchreid/")])
def test_torchreid_recipe_has_no_plugin_keys(recipe):
    assert not [key for key in loader.read_config(recipe).values if key.startswith("haa.")]
