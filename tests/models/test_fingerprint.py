"""Fingerprints of wrapped models."""

import torch

import haa_plugin
from haa_plugin.partial.skeleton import Joints


def make_detector(coordinate):
    return lambda images: Joints(torch.full((len(images), 14, 2), coordinate), torch.ones(len(images), 14))


def test_fingerprint_distinguishes_wrappers_with_equal_weights(build_tiny_model):
    plain_model = build_tiny_model("resnet18_global")
    exposure_model = build_tiny_model("resnet18_global", brighten=True)
    exposure_model.load_state_dict(plain_model.state_dict())
    wrapper_options = [
        {},
        {"alignment": "joints"},
        {"hallucinate": True},
        {"detector": make_detector(0.2)},
        {"detector": make_detector(0.7)},
    ]
    models = [haa_plugin.PartialPreprocessor(plain_model, **options) for options in wrapper_options]
    models += [haa_plugin.PartialPreprocessor(exposure_model), plain_model, exposure_model]
    assert len({haa_plugin.Extractor(model).fingerprint for model in models}) == len(models)


def test_fingerprint_is_equal_for_equal_wrappers(build_tiny_model):
    model = build_tiny_model("resnet18_global")
    first, second = (haa_plugin.PartialPreprocessor(model) for _ in range(2))
    assert haa_plugin.Extractor(first).fingerprint == haa_plugin.Extractor(second, precision="fp32").fingerprint
