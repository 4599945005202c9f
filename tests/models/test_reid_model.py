import pytest
import torch
from torchreid.utils import FeatureExtractor, load_pretrained_weights

import haa_plugin
from haa_plugin.layers import pixels
from helpers import TINY, update_bn_statistics


def test_input_size_changes_only_on_backward(build_tiny_model, images):
    model = build_tiny_model(input_size=(96, 32)).train()
    logits = model(images)
    assert model.input_size == (96, 32)
    logits[0].sum().backward()
    assert model.input_size == (128, 64)


@pytest.mark.parametrize("name", ["haa_resnet18", "pmn_pcb"])
def test_brighten_makes_features_invariant_to_dimming(name, build_tiny_model, images):
    model = update_bn_statistics(build_tiny_model(name, brighten=True), images)
    dim, dimmer = (
        model(pixels.normalize_pixels(255 * gain * pixels.denormalize_pixels(images))) for gain in (0.5, 0.15)
    )
    assert torch.cosine_similarity(dim, dimmer).min() > 0.999


@pytest.mark.parametrize("name", ["haa_resnet18", "pmn_pcb"])
def test_brighten_is_stored_and_fingerprinted(name, build_tiny_model):
    haa_plugin.save_model(build_tiny_model(name, brighten=True), "model.pth")
    enabled = haa_plugin.Extractor(haa_plugin.load_model("model.pth"))
    disabled = haa_plugin.Extractor(haa_plugin.load_model("model.pth", brighten=False))
    assert enabled.fingerprint != disabled.fingerprint


def test_torchreid_loader_reproduces_the_features(run_directory, build_tiny_model, images):
    model = build_tiny_model("haa_resnet18", 8, stripe_dim=16)
    load_pretrained_weights(model, str(run_directory / "model.pth"))
    assert torch.equal(model.eval()(images), haa_plugin.load_model(run_directory / "model.pth")(images))


@pytest.mark.parametrize("options", [{}, {"head_weight": 0.2}, {"head_crop": (1, 1)}, {"feature": "global"}], ids=str)
def test_torchreid_extractor_adopts_stored_runtime_options(options, run_directory, synthetic_images):
    haa_plugin.register_model("test_light", "haa_resnet18", stripe_dim=16, **TINY)
    haa_plugin.save_model(haa_plugin.load_model(run_directory / "model.pth", **options), "model.pth")
    dark_images = [image // 5 for image in synthetic_images.images[:4]]
    actual = FeatureExtractor("test_light", "model.pth", image_size=(96, 32), device="cpu", verbose=False)(dark_images)
    expected = haa_plugin.Extractor("model.pth", precision="fp32")(dark_images)
    assert torch.cosine_similarity(actual, expected).min() > 0.995


@pytest.mark.parametrize(
    "options", [{"last_stride": 2}, {"alignment": "box"}, {"stripe_dim": 8}, {"fusion": "fixed"}], ids=str
)
def test_torchreid_loader_rejects_another_architecture(options, run_directory, build_tiny_model):
    model = build_tiny_model(**{"stripe_dim": 16} | options)
    with pytest.raises(haa_plugin.HAAError, match=f"trained with {next(iter(options))}"):
        load_pretrained_weights(model, str(run_directory / "model.pth"))


def test_torchreid_loader_keeps_explicit_options(run_directory, build_tiny_model, images):
    model = build_tiny_model(stripe_dim=16, feature="global", head_weight=0.7)
    load_pretrained_weights(model, str(run_directory / "model.pth"))
    assert model.eval()(images).shape == (4, 32)
    assert model.fusion.prior.exp()[1] == pytest.approx(0.7)
