import pytest
import torch
import torchreid

import haa_plugin
from haa_plugin.layers import pixels
from haa_plugin.layers.lora import LoRALinear
from helpers import build_data_manager, copy_state_dict


def test_lora_starts_equal_to_the_pretrained_layer():
    layer = torch.nn.Linear(5, 3)
    x = torch.randn(4, 5)
    torch.testing.assert_close(LoRALinear(layer, 2)(x), layer(x))


def test_lora_adds_a_low_rank_update():
    layer = torch.nn.Linear(5, 3)
    x = torch.randn(4, 5)
    lora = LoRALinear(layer, 2)
    torch.nn.init.normal_(lora.up)
    torch.testing.assert_close(lora(x), layer(x) + (lora.up @ lora.down @ x.T).T)


@pytest.fixture(scope="module", params=["haa_dinov2", "pcb", "pmn_pcb"])
def lora_run(request, dataset_root, tmp_path_factory):
    """A LoRA model after one epoch of torchreid's engine, its backbone's initial state dict, and its checkpoint."""
    torch.manual_seed(0)
    name = f"test_lora_{request.param}"
    haa_plugin.register_model(name, request.param, backbone="test_vit", dim=16, adapter_rank=2)
    model = torchreid.models.build_model(name, 8, "triplet", pretrained=False)
    initial_state_dict = copy_state_dict(model.stream.backbone.net)
    optimizer = torchreid.optim.build_optimizer(model, lr=0.01)
    scheduler = torchreid.optim.build_lr_scheduler(optimizer)
    directory = tmp_path_factory.mktemp("lora")
    engine = torchreid.engine.ImageTripletEngine(
        build_data_manager(dataset_root), model, optimizer, scheduler=scheduler
    )
    engine.run(str(directory), max_epoch=1)
    return model, initial_state_dict, directory / "model/model.pth.tar-1"


def test_lora_keeps_pretrained_weights_frozen_under_torchreid(lora_run):
    model, initial_state_dict, _ = lora_run
    state_dict = model.stream.backbone.net.state_dict()
    changed = {key for key, value in state_dict.items() if not torch.equal(value, initial_state_dict[key])}
    assert {"blocks.0.attn.qkv.up", "blocks.5.mlp.fc2.down"} <= changed
    assert not any(key.endswith(("frozen", "patch_embed.proj.weight")) for key in changed)


def test_lora_is_merged_for_extraction(lora_run, images):
    model, _, checkpoint_path = lora_run
    extractor = haa_plugin.Extractor(checkpoint_path, precision="fp32")
    batch = pixels.resize_batch(images, (96, 32))
    assert not any(isinstance(layer, LoRALinear) for layer in extractor.backend.model.modules())
    torch.testing.assert_close(extractor(batch), model.eval()(batch), atol=1e-4, rtol=0)
