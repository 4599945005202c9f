"""Files that hold a weight delta against a pinned base model."""

import pytest
import timm
import torch
from safetensors.torch import save_file

import haa_plugin
from haa_plugin import HAAError
from haa_plugin.checkpoint import compression, file_format, pretrained
from haa_plugin.io.files import hash_file


@pytest.fixture
def save_compressed_model(monkeypatch):
    """Saves a perturbed ViT as ``model.pth``, and returns the model and the stored tensors."""
    base_state_dict = timm.create_model("test_vit", num_classes=0).state_dict()
    save_file(base_state_dict, "base.safetensors")
    monkeypatch.setitem(pretrained.BASE_WEIGHTS, "test_vit", f"base.safetensors#sha256={hash_file('base.safetensors')}")
    monkeypatch.setattr(compression, "MAX_FLOAT_ELEMENT_COUNT", 5000)

    def save_model(lora_rank=0, base_name="test_vit"):
        options = {"backbone": "test_vit", "backbone_weights": "base.safetensors", "adapter_rank": lora_rank, "dim": 8}
        model = haa_plugin.build_model("dinov2_global", **options).eval().requires_grad_(False)
        for parameter in model.parameters():
            parameter += 0.01 * torch.randn_like(parameter)
        entries = compression.compress_state_dict(model.state_dict(), base_state_dict, "stream.backbone.net.")
        stored_tensors = entries.pop("state_dict")
        file_format.save_checkpoint(
            "model.pth", stored_tensors, **model.description.to_metadata(), lender=base_name, **entries
        )
        return model, stored_tensors

    return save_model


@pytest.mark.parametrize(("lora_rank", "max_error"), [(0, 0.0016), (2, 1e-6)])
def test_compression_halves_size_with_small_error(lora_rank, max_error, save_compressed_model, images):
    """Rounding to half a standard deviation has a root mean square error of 0.14 standard deviations."""
    model, stored_tensors = save_compressed_model(lora_rank)
    expected = model.state_dict()
    assert sum(value.nbytes for value in stored_tensors.values()) < sum(value.nbytes for value in expected.values()) / 2
    loaded_model = haa_plugin.load_model("model.pth")
    for key, value in loaded_model.state_dict().items():
        assert (value - expected[key]).float().square().mean().sqrt() < max_error
    assert torch.cosine_similarity(loaded_model(images), model(images)).min() > 0.99


def test_read_rejects_unknown_base_model(save_compressed_model):
    save_compressed_model(base_name="base.safetensors")
    with pytest.raises(HAAError, match="corrupt"):
        file_format.read_checkpoint("model.pth")


def test_read_rejects_changed_base_model(save_compressed_model):
    save_compressed_model()
    save_file(timm.create_model("test_vit", num_classes=0).state_dict(), "base.safetensors")
    with pytest.raises(HAAError, match="its sha256 is"):
        file_format.read_checkpoint("model.pth")
