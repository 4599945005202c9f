"""Reading and writing weights files, ours and those of other training scripts."""

import argparse
import datetime
from pathlib import Path

import numpy as np
import pytest
import torch
import torchreid
from torch import nn

import haa_plugin
from haa_plugin import HAAError
from haa_plugin.checkpoint import file_format, pretrained
from helpers import are_state_dicts_equal


@pytest.fixture(scope="module")
def network():
    return nn.Sequential(nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2))


def add_prefix(prefix, state_dict):
    return {prefix + key: value for key, value in state_dict.items()}


CHECKPOINT_BUILDERS = {
    "bare": lambda state_dict: state_dict,
    "model": lambda state_dict: {"model": state_dict, "epoch": 3},
    "model_and_ema": lambda state_dict: {"model_ema": add_prefix("x.", state_dict), "model": state_dict},
    "model_name": lambda state_dict: {"model": "osnet", "model_state_dict": state_dict},
    "only_state_dict": lambda state_dict: {"encoder": state_dict, "step": 5},
    "nested": lambda state_dict: {"model": {"state_dict": state_dict}},
    "compiled": lambda state_dict: add_prefix("_orig_mod.", state_dict),
    "compiled_parallel": lambda state_dict: {"state_dict": add_prefix("_orig_mod.module.", state_dict)},
    "parallel_compiled": lambda state_dict: {"net": add_prefix("module._orig_mod.", state_dict)},
    "compiled_child": lambda state_dict: {key.replace(".", "._orig_mod."): value for key, value in state_dict.items()},
    "averaged": lambda state_dict: {"n_averaged": torch.tensor(2)} | add_prefix("module.module.", state_dict),
    "lightning": lambda state_dict: {"pytorch-lightning_version": "2", "state_dict": add_prefix("model.", state_dict)},
}


@pytest.mark.parametrize("kind", CHECKPOINT_BUILDERS)
def test_read_finds_state_dict(kind, network):
    torch.save(CHECKPOINT_BUILDERS[kind](network.state_dict()), "model.pth")
    assert are_state_dicts_equal(file_format.read_checkpoint("model.pth")["state_dict"], network.state_dict())


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize(
    "value",
    [np.int64(3), np.uint8(3), np.float16(3), np.bool_(True), np.arange(3.0), argparse.Namespace(root=Path("data"))],
    ids=repr,
)
def test_read_accepts_plain_metadata(value, is_zip, network):
    content = {"state_dict": network.state_dict(), "epoch": np.int32(3), "extra": value}
    torch.save(content, "model.pth", _use_new_zipfile_serialization=is_zip)
    assert repr(file_format.read_checkpoint("model.pth")["epoch"]) == "3"


def test_read_restores_torch_allowlist(network):
    allowed_globals = set(torch.serialization.get_safe_globals())
    torch.save({"state_dict": network.state_dict(), "date": datetime.datetime.now(datetime.UTC)}, "model.pth")
    file_format.read_checkpoint("model.pth")
    assert set(torch.serialization.get_safe_globals()) == allowed_globals


def test_load_model_ignores_third_party_entries():
    state_dict = torchreid.models.build_model("osnet_x0_25", 10, pretrained=False).state_dict()
    torch.save({"model_state_dict": add_prefix("_orig_mod.", state_dict), "loss": 0.5, "name": "run 7"}, "model.pth")
    assert are_state_dicts_equal(haa_plugin.load_model("model.pth", "osnet_x0_25").state_dict(), state_dict)


def test_read_rejects_ambiguous_state_dicts(network):
    torch.save({"student": network.state_dict(), "teacher": network.state_dict()}, "model.pth")
    with pytest.raises(HAAError, match=r"model\.pth: holds several state dicts \(student, teacher\)"):
        file_format.read_checkpoint("model.pth")


@pytest.mark.parametrize("content", [{}, [1], {"epoch": 3}, {"format_version": 2, "state_dict": {}}], ids=str)
def test_read_rejects_file_without_weights(content):
    torch.save(content, "model.pth")
    with pytest.raises(HAAError, match="holds no weights"):
        file_format.read_checkpoint("model.pth")


class FileCreator:
    def __reduce__(self):
        return Path.touch, (Path("created"),)


@pytest.mark.parametrize("is_zip", [True, False])
def test_read_rejects_arbitrary_object(is_zip, network):
    content = {"state_dict": network.state_dict(), "extra": FileCreator()}
    torch.save(content, "model.pth", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(HAAError, match="unsafe to load"):
        file_format.read_checkpoint("model.pth")
    assert not Path("created").exists()


def test_read_names_class_of_pickled_module(network):
    torch.save({"model": network}, "model.pth")
    with pytest.raises(HAAError, match=r"unsafe to load \(.*Conv2d"):
        file_format.read_checkpoint("model.pth")


@pytest.mark.parametrize(
    "entries",
    [{"family": "new"}, {"input_size": [0, 0]}, {"input_size": [10**6] * 2}, {"format_version": "1"}, {"loss": 3},
     {"normalization": [[0] * 3] * 2}, {"options": {"dim": -1}}, {"options": None}, {"num_classes": -2},
     {"options": {"backbone_weights": "other.pth"}}, {"hallucinator": {"width": "x"}}],
    ids=str,
)  # fmt: skip
def test_load_model_rejects_invalid_entries(entries, run_directory):
    torch.save(torch.load(run_directory / "model.pth") | entries, "invalid.pth")
    with pytest.raises(HAAError, match=r"invalid\.pth: "):
        haa_plugin.load_model("invalid.pth")


@pytest.mark.parametrize(("value", "message"), [(torch.nan, "running_var is NaN"), (-1, "NaN")])
def test_extractor_rejects_weights_that_give_nan(value, message, run_directory, images):
    checkpoint = torch.load(run_directory / "model.pth")
    checkpoint["state_dict"]["stream.stripes.necks.0.norm.running_var"][0] = value
    torch.save(checkpoint, "invalid.pth")
    with pytest.raises(HAAError, match=message):
        haa_plugin.Extractor("invalid.pth")(images)


def test_save_keeps_previous_file_when_disk_is_full():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    Path("model.pth").write_text("previous")
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(HAAError, match=r"model\.pth: cannot write \(File too large\)"):
            file_format.save_checkpoint("model.pth", {"weight": torch.zeros(2**20)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text() for path in Path().iterdir()] == ["previous"]


@pytest.mark.parametrize(("name", "megabytes"), [("localizer", 3), ("joints", 5), ("hallucinator", 5)])
def test_auxiliary_model_is_small_and_has_card(name, megabytes):
    assert pretrained.get_bundled_path(name).stat().st_size <= megabytes * 10**6
    assert "research" in pretrained.get_bundled_path(name).with_suffix(".md").read_text()
