"""What only a real GPU can check: `make gpu`."""

import numpy as np
import pytest
import torch
import torchreid

import haa_plugin
from haa_plugin.layers import pixels
from haa_plugin.transforms.torchreid_batched import BatchedTorchreidTransforms
from helpers import as_batch, build_data_manager, build_train_command, make_clustered_features, update_bn_statistics

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["haa_resnet50", "haa_mgn", "pmn_pcb"])
def test_full_size_model_trains_under_both_engines(name, dataset_root):
    data = build_data_manager(dataset_root, height=384, width=128)
    for engine in (torchreid.engine.ImageTripletEngine, haa_plugin.HAAEngine):
        model = torch.nn.DataParallel(haa_plugin.build_model(name, 8, "triplet", pretrained=False)).cuda()
        optimizer = torchreid.optim.build_optimizer(model)
        before = model.module.stream.backbone.net.conv1.weight.clone()
        engine(data, model, optimizer, scheduler=torchreid.optim.build_lr_scheduler(optimizer)).run(engine.__name__, 1)
        after = model.module.stream.backbone.net.conv1.weight
        assert after.isfinite().all()
        assert not torch.equal(before, after)


@pytest.mark.parametrize("extra", [["haa.precision", "fp16"], ["haa.compile", "always"]])
def test_train_command_uses_gpu(extra, dataset_root, run_cli):
    assert "Training on 1 x cuda" in run_cli(*build_train_command(dataset_root, "out", "train.max_epoch", 1, *extra))


def test_features_match_cpu(build_tiny_model, synthetic_images):
    model = update_bn_statistics(build_tiny_model("aligned_haa_mgn"), as_batch(synthetic_images.images, (192, 64)))
    on_cpu, on_gpu = (
        haa_plugin.Extractor(model, device, precision="fp32")(synthetic_images.images) for device in ("cpu", "cuda")
    )
    assert torch.cosine_similarity(on_cpu, on_gpu).min() > 0.99


def test_augmentation_matches_cpu(synthetic_images):
    names = ["random_flip", "random_crop", "color_jitter", "random_erase"]
    augment = BatchedTorchreidTransforms.from_torchreid(torchreid.data.transforms.build_transforms(384, 128, names)[0])
    batch = pixels.stack_images(synthetic_images.images)
    on_cpu, on_gpu = (augment(batch.to(device), np.random.default_rng(0)).cpu() for device in ("cpu", "cuda"))
    assert (on_cpu - on_gpu).abs().max() < 0.06


@pytest.mark.parametrize("options", [{}, {"rerank": True}, {"single_shot": True}])
def test_metrics_match_cpu(options):
    query, gallery, *labels = make_clustered_features(40, 300, 3000)
    on_gpu = haa_plugin.evaluate(torch.tensor(query).cuda(), torch.tensor(gallery).cuda(), *labels, **options)
    assert on_gpu.to_dict() == pytest.approx(haa_plugin.evaluate(query, gallery, *labels, **options).to_dict())


def test_packaged_model_features_match_cpu(synthetic_images):
    on_cpu, on_gpu = (haa_plugin.Extractor(device=device)(synthetic_images.images) for device in ("cpu", "cuda"))
    assert torch.cosine_similarity(on_cpu, on_gpu).min() > 0.97


def test_packaged_model_finetunes_on_gpu(dataset_root, run_cli):
    assert "Training on 1 x cuda" in run_cli(
        "train", "--root", dataset_root, "-s", "drawn_people", "train.max_epoch", 1
    )
