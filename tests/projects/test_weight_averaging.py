"""Weight averaging of trained models."""

import torch
from trained_models import weight_averaging

import haa_plugin
from haa_plugin.io.discovery import list_images
from helpers import as_batch

TINY = {"backbone": "test_vit", "dim": 8, "pretrained": False}


def test_average_is_the_weighted_sum_of_the_models_and_the_base():
    first, second, base_model = (haa_plugin.build_model("dinov2_global", n, **TINY) for n in (3, 1, 1))
    second.stream.neck.norm.running_mean += 1
    first_state = first.state_dict()
    second_state = second.state_dict()
    base_state = base_model.stream.backbone.net.state_dict()
    mean = weight_averaging.average_state_dicts([first_state, second_state], base_state, base_fraction=0.2)
    for key, value in base_state.items():
        key = f"stream.backbone.net.{key}"
        torch.testing.assert_close(mean[key], 0.4 * first_state[key] + 0.4 * second_state[key] + 0.2 * value)
    assert (mean["stream.neck.norm.running_mean"] == 0.5).all()
    assert all(torch.equal(mean[key], first_state[key]) for key in ("record", "classifier.of_global.0.weight"))


def test_update_neck_statistics_fits_the_necks_and_keeps_the_aligner(dataset_root, monkeypatch):
    monkeypatch.setattr(weight_averaging, "AUGMENTATIONS", ())
    model = haa_plugin.build_model("dinov2_global", alignment="box", **TINY)
    model.set_config(model.description.replace(input_size=(128, 64)))
    before = {key: value.clone() for key, value in model.aligner.state_dict().items()}
    paths = list_images(dataset_root / "drawn_people/train")
    weight_averaging.update_neck_statistics(model, paths)
    pooled = model.encode(as_batch(paths, (128, 64))).branches["global"].metric[0]
    neck = model.stream.neck.norm
    torch.testing.assert_close((neck.running_var, neck.running_mean), torch.var_mean(pooled, 0), atol=0.01, rtol=0.1)
    assert all(torch.equal(value, before[key]) for key, value in model.aligner.state_dict().items())
