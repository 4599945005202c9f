"""ImageNet weights of torchreid's built-in models. Downloads are mocked."""

import sys
from pathlib import Path

import pytest
import torch
import torchreid

import haa_plugin
from haa_plugin import HAAError
from haa_plugin.torchreid_compat.models import load_imagenet_weights
from helpers import are_state_dicts_equal


@pytest.fixture
def downloads(monkeypatch):
    """Maps each requested URL to its hash prefix. Every URL gives the file ``served.pth``."""
    hash_prefixes = {}

    def download_url_to_file(url, path, hash_prefix=None):
        hash_prefixes[url] = hash_prefix
        Path(path).write_bytes(Path("served.pth").read_bytes())

    monkeypatch.setenv("TORCH_HOME", ".")
    monkeypatch.setattr(torch.hub, "download_url_to_file", download_url_to_file)
    torch.save({"weight": torch.ones(1)}, "served.pth")
    return hash_prefixes


def test_no_torchreid_model_keeps_torch_model_zoo():
    modules = [module for name, module in sys.modules.items() if name.startswith("torchreid.models.")]
    assert {module.model_zoo.load_url for module in modules if hasattr(module, "model_zoo")} == {load_imagenet_weights}


def test_plain_http_urls_are_fetched_over_https(downloads):
    urls = [
        settings["imagenet"]["url"]
        for name in ("senet", "xception", "inceptionv4", "inceptionresnetv2", "nasnet")
        for settings in sys.modules[f"torchreid.models.{name}"].pretrained_settings.values()
    ]
    for url in urls * 2:
        load_imagenet_weights(url)
    assert len(downloads) == len(urls)
    assert {url.partition(":")[0] for url in downloads} == {"https"}
    assert all(hash_prefix for url, hash_prefix in downloads.items() if "github.com" not in url)


def test_build_model_loads_imagenet_weights(downloads):
    expected = torchreid.models.build_model("squeezenet1_1", 3, pretrained=False).state_dict()
    torch.save(expected, "served.pth", _use_new_zipfile_serialization=False)
    assert are_state_dicts_equal(haa_plugin.build_model("squeezenet1_1", 3).state_dict(), expected)


def test_build_model_rejects_and_deletes_unsafe_download(downloads):
    torch.save({"weight": torch.nn.Linear(1, 1)}, "served.pth")
    with pytest.raises(HAAError, match="unsafe to load"):
        haa_plugin.build_model("squeezenet1_1", 3)
    assert list(Path("hub/checkpoints").iterdir()) == []


def test_osnet_loads_imagenet_weights_in_stream_format(monkeypatch):
    monkeypatch.setenv("TORCH_HOME", ".")
    Path("checkpoints").mkdir()
    expected = torchreid.models.build_model("osnet_x0_25", 3, pretrained=False).state_dict()
    torch.save(expected, "checkpoints/osnet_x0_25_imagenet.pth", _use_new_zipfile_serialization=False)
    assert are_state_dicts_equal(haa_plugin.build_model("osnet_x0_25", 3).state_dict(), expected)
