import pytest
import torch
import torchreid
from torch.nn import functional as F

import haa_plugin
from helpers import TINY, update_bn_statistics


def compute_features(images, **options):
    torch.manual_seed(0)
    model = haa_plugin.build_model("haa_resnet18", pretrained=False, stripe_dim=8, **TINY, **options)
    return update_bn_statistics(model, images)(images)


@pytest.fixture(scope="module")
def fused_features(images):
    return compute_features(images)


@pytest.mark.parametrize(
    "options", [{"pooling": "gap"}, {"pooling": "gmp"}, {"fusion": "concat"}, {"localizer": "fixed"}], ids=str
)
def test_haa_ablation_changes_the_feature(options, fused_features, images):
    assert (compute_features(images, **options) - fused_features).abs().max() > 1e-3


@pytest.mark.parametrize(("feature", "columns"), [("global", slice(32)), ("head_shoulder", slice(32, None))])
def test_haa_stream_feature_is_a_segment_of_the_fused_feature(feature, columns, fused_features, images):
    torch.testing.assert_close(compute_features(images, feature=feature), F.normalize(fused_features[:, columns]))


def test_shared_backbone_equals_two_identical_backbones(build_tiny_model, images):
    shared = build_tiny_model("haa_dinov2", backbone="test_vit", share_backbone=True).eval()
    separate = build_tiny_model("haa_dinov2", backbone="test_vit").eval()
    state_dict = {key: value for key, value in shared.state_dict().items() if key != "record"}
    assert not any(key.startswith("head_stream.backbone") for key in state_dict)
    separate.load_state_dict(separate.state_dict() | state_dict)
    separate.head_stream.backbone.load_state_dict(shared.stream.backbone.state_dict())
    assert torch.equal(shared(images), separate(images))


def test_shared_backbone_supports_torchreids_staged_lr(build_tiny_model):
    model = build_tiny_model("haa_dinov2", backbone="test_vit", share_backbone=True)
    optimizer = torchreid.optim.build_optimizer(model, staged_lr=True, new_layers=["head_stream"])
    assert sum(len(group["params"]) for group in optimizer.param_groups) == len(list(model.parameters()))
