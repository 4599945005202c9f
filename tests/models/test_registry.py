import pytest
import timm
import torch
import torchreid
from safetensors.torch import save_file

import haa_plugin
from haa_plugin import HAAError
from haa_plugin.checkpoint.pretrained import VERSIONS
from haa_plugin.models.variants import VARIANTS
from haa_plugin.torchreid_compat import api
from helpers import are_state_dicts_equal, update_bn_statistics

FEATURE_DIMS = {
    "haa_resnet50": 3072, "haa_resnet50_fast": 3072, "haa_mgn": 3584, "haa_mgn_fast": 3584,
    "haa_resnet18": 1280, "haa_osnet_x1_0": 1280, "mgn": 2048, "resnet50_global": 1536, "resnet18_global": 512,
    "pcb": 1536, "aligned_pcb": 1536, "aligned_resnet50": 1536, "aligned_haa_mgn": 3584,
    "pmn_pcb": 6 * 256 * 2, "pmn_resnet50": 3072, "dinov2_global": 1152, "haa_dinov2": 1536,
    "haa_small": 1536, "haa_base": 1536,
}  # fmt: skip


@pytest.mark.parametrize(("name", "dim"), FEATURE_DIMS.items())
@torch.no_grad()
def test_variant_follows_torchreids_contract(name, dim):
    model = torchreid.models.build_model(name, num_classes=7, loss="softmax", pretrained=False)
    assert model.input_size == (model.options.working_size or (384, 128))
    assert "classifier" in dict(model.named_children())
    assert not list(model.parameters(recurse=False))  # staged_lr would omit them from the optimizer
    batch = torch.randn(2, 3, 64, 32)
    features = model.eval()(batch[:1])
    assert features.shape == (1, dim)
    assert features.norm().item() == pytest.approx(1, abs=1e-5)
    assert model(batch[:1], return_featuremaps=True).ndim == 4
    logits = model.train()(batch)
    assert len(logits) != 2  # the triplet engine would unpack two heads as (logits, features)
    assert {head_logits.shape for head_logits in logits} == {(2, 7)}


def test_feature_dims_cover_every_variant():
    assert {*FEATURE_DIMS, *VERSIONS} == {name for name in VARIANTS if not name.startswith("test_")}


@pytest.mark.parametrize("backbone", ["osnet_x0_25", "mobilenetv3_small_100", "test_convnext", "torchreid:resnet18"])
def test_build_model_accepts_another_backbone(backbone, build_tiny_model, images):
    logits, features = build_tiny_model("haa_resnet50", 5, "triplet", backbone=backbone, stripe_dim=8)(images)
    assert [head_logits.shape for head_logits in logits] == [(4, 5)] * 3
    assert [feature.shape[1] for feature in features] == [56, 32, 24]


@pytest.mark.parametrize(("path", "save"), [("backbone.pth", torch.save), ("backbone.safetensors", save_file)])
def test_backbone_weights_fill_both_streams(path, save):
    state_dict = timm.create_model("test_resnet").state_dict()
    save(state_dict, path)
    model = haa_plugin.build_model("haa_resnet18", backbone="test_resnet", backbone_weights=path)
    expected = {key: value for key, value in state_dict.items() if not key.startswith("fc.")}
    assert are_state_dicts_equal(model.stream.backbone.net.state_dict(), expected)
    assert are_state_dicts_equal(model.head_stream.backbone.net.state_dict(), expected)


@pytest.mark.parametrize(("path", "save"), [("backbone.pth", torch.save), ("backbone.safetensors", save_file)])
def test_backbone_weights_of_another_network_are_rejected(path, save):
    save(timm.create_model("test_resnet").state_dict(), path)
    with pytest.raises(HAAError, match=f"{path}: these weights do not belong to resnet18"):
        haa_plugin.build_model("haa_resnet18", backbone_weights=path)


@pytest.fixture(scope="module")
def resnet18_weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "resnet18.pth"
    torch.save(timm.create_model("resnet18").state_dict(), path)
    return path


def test_backbone_weights_fill_a_torchreid_model(resnet18_weights):
    model = haa_plugin.build_model("resnet18", 5, backbone_weights=resnet18_weights)
    assert torch.equal(model.layer4[1].conv2.weight, torch.load(resnet18_weights)["layer4.1.conv2.weight"])


@pytest.mark.parametrize("name", ["resnet34", "osnet_x0_25"])
def test_backbone_weights_of_another_torchreid_model_are_rejected(name, resnet18_weights):
    with pytest.raises(HAAError, match=f"do not belong to {name}"):
        haa_plugin.build_model(name, backbone_weights=resnet18_weights)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("haa_mng", {}, "unknown model 'haa_mng'.*haa_mgn"),
        ("haa_mgn", {"poolling": "gem"}, "poolling.*pooling"),
        ("haa_mgn", {"pooling": "max"}, "pooling must be 'gap', 'gmp' or 'gem', got 'max'"),
        ("haa_mgn", {"backbone": "mobilenetv3_small_100"}, "backbone must be a timm ResNet"),
        ("haa_resnet18", {"backbone": "mixer_s32_224"}, "cannot be a backbone"),
        ("haa_resnet18", {"backbone": "test_vit", "last_stride": 2}, "last_stride has no effect"),
        ("haa_resnet18", {"backbone": "test_resnet", "adapter_rank": 4}, "requires a backbone with linear layers"),
        ("haa_resnet18", {"backbone": "test_resnet", "share_backbone": True}, "BatchNorm statistics"),
        ("haa_resnet18", {"joints_weights": "joints.pth"}, "joints_weights has no effect"),
        ("haa_resnet18", {"fusion": "concat", "head_weight": 0.3}, "head_weight has no effect"),
        ("resnet50", {"pooling": "gem"}, "takes no options"),
    ],
)
def test_build_model_rejects_invalid_options(name, options, message):
    with pytest.raises(HAAError, match=message):
        haa_plugin.build_model(name, pretrained=False, **options)


def test_register_model_rejects_an_existing_name():
    with pytest.raises(HAAError, match="already registered"):
        haa_plugin.register_model("resnet50", "haa_resnet50")


def test_registered_variant_loads_without_its_registration(images):
    for _ in range(2):  # registration is idempotent
        haa_plugin.register_model("test_gmp", "haa_resnet50", pooling="gmp", backbone="test_resnet")
    model = update_bn_statistics(torchreid.models.build_model("test_gmp", 3, pretrained=False), images)
    haa_plugin.save_model(model, "model.pth")
    del VARIANTS["test_gmp"], api.MODELS["test_gmp"]
    loaded = haa_plugin.load_model("model.pth")
    assert torch.equal(loaded(images), model(images))
    assert loaded.input_size == (128, 64)
