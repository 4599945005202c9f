import copy

import numpy as np
import pytest
import torch
import torchreid
from fake_cuda import emulate_cuda
from PIL import Image

import haa_plugin
from haa_plugin.layers import boxes, pixels
from helpers import are_state_dicts_equal, build_data_manager, copy_state_dict


@pytest.fixture
def upper_body(synthetic_images):
    return synthetic_images.images[1][:64]


def test_torchreid_wrapper_is_transparent(images):
    network = torchreid.models.build_model("osnet_x0_25", 3, pretrained=False)
    model = haa_plugin.build_model("osnet_x0_25", 3, pretrained=False)
    model.load_state_dict(network.state_dict())
    assert list(model.state_dict()) == list(network.state_dict())
    assert model.feature_dim == network.feature_dim
    assert list(dict(model.named_children())) == list(dict(network.named_children()))
    assert torch.equal(model.eval()(images), network.eval()(images))
    assert haa_plugin.Extractor(model).fingerprint == haa_plugin.Extractor(network).fingerprint


def test_torchreid_wrapper_forwards_a_new_classifier(images):
    model = haa_plugin.build_model("osnet_x0_25", 3, pretrained=False)
    model.classifier = torch.nn.Linear(512, 9)
    assert model.train()(images).shape == (4, 9)


@torch.no_grad()
def test_hacnn_runs_on_the_device_of_its_input():
    model = haa_plugin.build_model("hacnn", pretrained=False).eval()
    batch = torch.randn(1, 3, 160, 64)
    expected = model(batch)
    with emulate_cuda():
        torch.testing.assert_close(copy.deepcopy(model).cuda()(batch.cuda()).cpu(), expected)


def test_partial_preprocessor_preserves_the_aspect_ratio(upper_body):
    box = haa_plugin.PartialPreprocessor().process([upper_body]).box
    width, height = boxes.get_sizes(box)[0].tolist()
    assert (128 * width) / (256 * height) == pytest.approx(1, abs=1e-4)
    assert boxes.compute_iou(box, torch.tensor([[0, 0, 1, 0.5]])) > 0.8


def test_partial_preprocessor_pads_a_pil_image_with_gray(upper_body):
    aligned = np.array(haa_plugin.PartialPreprocessor()(Image.fromarray(upper_body)))
    assert aligned.shape == (256, 128, 3)
    assert (aligned[170:] == pixels.MEAN_COLOR).all()


def test_partial_preprocessor_marks_an_inpainted_image(upper_body):
    assert "generated" in haa_plugin.PartialPreprocessor(hallucinate=True)(Image.fromarray(upper_body)).info


def test_partial_preprocessor_trains_only_open_layers_under_torchreid(dataset_root):
    data_manager = build_data_manager(dataset_root, height=64)
    network = torchreid.models.build_model("resnet18", data_manager.num_train_pids, "triplet", pretrained=False)
    model = haa_plugin.PartialPreprocessor(network, hallucinate=True)
    auxiliary_models = torch.nn.ModuleList([model.aligner, model.hallucinator])
    initial_auxiliary = copy_state_dict(auxiliary_models)
    initial_network = copy_state_dict(network)
    optimizer = torchreid.optim.build_optimizer(model, staged_lr=True, new_layers=["classifier"])
    scheduler = torchreid.optim.build_lr_scheduler(optimizer)
    engine = torchreid.engine.ImageTripletEngine(data_manager, model, optimizer, scheduler=scheduler)
    engine.run("log", max_epoch=1, fixbase_epoch=1, open_layers=["classifier"])
    assert are_state_dicts_equal(auxiliary_models.state_dict(), initial_auxiliary)
    assert not network.training
    changed = {key for key, value in network.state_dict().items() if not torch.equal(value, initial_network[key])}
    assert changed == {"classifier.weight", "classifier.bias"}
