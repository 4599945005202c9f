import pytest
import torch
import torchreid

import haa_plugin
from haa_plugin import HAAError
from haa_plugin.checkpoint.auxiliary import save_auxiliary_model
from haa_plugin.checkpoint.pretrained import get_bundled_path
from haa_plugin.layers.localizer import Localizer
from helpers import are_state_dicts_equal


@pytest.fixture(scope="module")
def nameless_checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoint") / "nameless.pth"
    torch.save({"state_dict": torchreid.models.build_model("osnet_x0_25", 1, pretrained=False).state_dict()}, path)
    return path


@pytest.fixture(scope="module")
def trained_model(run_directory):
    return haa_plugin.load_model(run_directory / "model.pth")


@pytest.mark.parametrize(
    ("name", "message"), [(None, "give the model's name"), ("resnet18_global", "do not belong to resnet18_global")]
)
def test_load_model_requires_the_name_of_a_nameless_checkpoint(name, message, nameless_checkpoint):
    with pytest.raises(HAAError, match=rf"nameless\.pth: .*{message}"):
        haa_plugin.load_model(nameless_checkpoint, name)


def test_load_model_rejects_another_name(run_directory):
    with pytest.raises(HAAError, match=r"model\.pth: .*belong to haa_resnet18, not to mgn"):
        haa_plugin.load_model(run_directory / "model.pth", "mgn")


def test_load_model_rejects_an_auxiliary_model():
    with pytest.raises(HAAError, match=r"localizer\.pth: .*not a re-identification model"):
        haa_plugin.load_model(get_bundled_path("localizer"))


def test_load_model_rejects_a_missing_file():
    with pytest.raises(HAAError, match=r"missing\.pth: no such weights file"):
        haa_plugin.load_model("missing.pth")


def test_load_model_rejects_a_truncated_file(run_directory, tmp_path):
    (tmp_path / "truncated.pth").write_bytes((run_directory / "model.pth").read_bytes()[:5000])
    with pytest.raises(HAAError, match=r"truncated\.pth: .*corrupt"):
        haa_plugin.load_model("truncated.pth")


def test_load_model_rejects_a_newer_format(run_directory):
    torch.save(torch.load(run_directory / "model.pth") | {"format_version": 99}, "newer.pth")
    with pytest.raises(HAAError, match=r"newer\.pth: .*a newer"):
        haa_plugin.load_model("newer.pth")


def test_load_model_executes_no_pickled_call(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "executed").touch, ()

    torch.save(Payload(), "object.pth")
    with pytest.raises(HAAError, match=r"object\.pth: .*unsafe to load"):
        haa_plugin.load_model("object.pth")
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"head_weight": 0.9},
        {"localizer": "fixed"},
        {"localizer_weights": "localizer.pth"},
        {"alignment": "box"},
        {"alignment": "joints", "hallucinate": True},
        {"fusion": "concat"},
        {"head_crop": (0.5, 0.5)},
        {"brighten": False},
        {"last_stride": 2},
        {"feature": "global"},
    ],
    ids=str,
)
def test_load_model_applies_and_stores_an_option(options, trained_model, run_directory, images):
    if "localizer_weights" in options:
        save_auxiliary_model("localizer.pth", "localizer", Localizer(), {})
    dark_crops = images[:, :, :80] - 1.5
    model = haa_plugin.load_model(run_directory / "model.pth", **options)
    original = trained_model(dark_crops)
    changed = model(dark_crops)
    assert original.shape != changed.shape or (original - changed).abs().max() > 1e-4
    assert are_state_dicts_equal(trained_model.stream.state_dict(), model.stream.state_dict())
    assert haa_plugin.Extractor(trained_model).fingerprint != haa_plugin.Extractor(model).fingerprint
    haa_plugin.save_model(model, "changed.pth")
    assert torch.equal(haa_plugin.load_model("changed.pth")(dark_crops), changed)


@pytest.mark.parametrize(
    "options", [{"pooling": "gap"}, {"dim": 8}, {"backbone": "resnet18"}, {"backbone_weights": "x"}], ids=str
)
def test_load_model_rejects_an_option_that_requires_retraining(options, run_directory):
    with pytest.raises(HAAError, match=next(iter(options))):
        haa_plugin.load_model(run_directory / "model.pth", **options)
