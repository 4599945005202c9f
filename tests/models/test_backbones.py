"""The backbone interface."""

from pathlib import Path

import huggingface_hub.constants
import pytest
import timm
import torch
from safetensors.torch import save_file

from haa_plugin import HAAError
from haa_plugin.layers import pixels
from haa_plugin.models.backbones import build_backbone
from helpers import are_state_dicts_equal

BACKBONE_NAMES = [
    "test_resnet", "test_mambaout", "test_vit", "vit_small_patch14_reg4_dinov2", "vit_xsmall_patch16_clip_224",
    "eva02_tiny_patch14_224", "deit_tiny_distilled_patch16_224", "swin_tiny_patch4_window7_224", "osnet_x0_25",
]  # fmt: skip


@pytest.mark.parametrize("name", BACKBONE_NAMES)
@torch.no_grad()
def test_backbone_gives_nchw_maps_at_any_size(name):
    backbone = build_backbone(name, pretrained=False).eval()
    for size in [(192, 64), (100, 37), (32, 70)]:
        batch_size, channels, *grid_size = backbone(torch.randn(2, 3, *size)).maps.shape
        assert (batch_size, channels) == (2, backbone.channels)
        assert all(abs(cells - side / backbone.stride) < 1 for cells, side in zip(grid_size, size, strict=True))


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_mambaout"])
@torch.no_grad()
def test_backbone_equals_timm_with_its_normalization(name):
    backbone = build_backbone(name, pretrained=False).eval()
    images = torch.randint(256, (2, 3, 96, 64))
    config = timm.data.resolve_model_data_config(backbone.net)
    expected = backbone.net.forward_features(pixels.normalize_pixels(images, config["mean"], config["std"]))
    maps, token = backbone(pixels.normalize_pixels(images))
    if name == "test_vit":
        torch.testing.assert_close(token, expected[:, 0], atol=1e-4, rtol=0)
        expected = expected[:, 1:].reshape(2, 6, 4, -1)
    torch.testing.assert_close(maps, expected if name == "test_resnet" else expected.movedim(3, 1), atol=1e-4, rtol=0)


def test_build_backbone_selects_library_by_prefix():
    assert type(build_backbone("torchreid:resnet18", pretrained=False).net).__module__.startswith("torchreid")


def test_build_backbone_rejects_unknown_library():
    with pytest.raises(HAAError, match=r"unknown backbone library 'keras'.*timm, torchreid"):
        build_backbone("keras:resnet18", pretrained=False)


def test_build_backbone_loads_cached_weights_without_hub_client(monkeypatch, tmp_path):
    repo_directory = Path("models--" + timm.get_pretrained_cfg("test_resnet").hf_hub_id.replace("/", "--"))
    for name in ("refs", "snapshots/commit"):
        (repo_directory / name).mkdir(parents=True)
    (repo_directory / "refs/main").write_text("commit")
    network = timm.create_model("test_resnet")
    save_file(network.state_dict(), repo_directory / "snapshots/commit/model.safetensors")
    network.reset_classifier(0)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(timm.models._hub, "hf_hub_download", None)
    assert are_state_dicts_equal(build_backbone("test_resnet").net.state_dict(), network.state_dict())
