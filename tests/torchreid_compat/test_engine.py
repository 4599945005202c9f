"""`HAAEngine` as a torchreid engine."""

import pytest
import torch
import torchreid
from torchvision import transforms

import haa_plugin
from haa_plugin import HAAEngine, HAAError
from haa_plugin.layers import pixels
from helpers import are_state_dicts_equal, build_data_manager, build_engine, copy_state_dict, write_random_images


@pytest.fixture
def model(build_tiny_model):
    return build_tiny_model("resnet18_global", 8)


@pytest.fixture
def manager(dataset_root):
    return build_data_manager(dataset_root, height=32, width=16)


def test_engine_metrics_match_torchreid(run_directory, dataset_root):
    model = haa_plugin.load_model(run_directory / "model.pth")
    manager = build_data_manager(dataset_root)
    metrics = build_engine(model, manager, precision="fp32").run("log", test_only=True)["drawn_people"]
    torchreid_engine = torchreid.engine.ImageSoftmaxEngine(manager, model, None, use_gpu=False)
    expected = torchreid_engine._evaluate("", *manager.test_loader["drawn_people"].values())
    assert (metrics["rank1"], metrics["mAP"]) == pytest.approx(expected, abs=0.01)


def test_engine_test_returns_rank1(model, manager):
    engine = build_engine(model, manager)
    assert engine.test(dist_metric="cosine") == engine.metrics["drawn_people"]["rank1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"compile": True}, "compile must be 'auto', 'always' or 'never', got True"),
        ({"seed": -1}, "seed must be greater than or equal to 0, got -1"),
        ({"layer_decay": 0.5}, "unknown option 'layer_decay'"),
        ({"clothing_csv": "clothing.csv"}, "clothing_csv has no effect"),
    ],
)
def test_engine_rejects_invalid_argument(arguments, message, model, manager):
    with pytest.raises(HAAError, match=message):
        build_engine(model, manager, **arguments).run("log", max_epoch=1)


def test_engine_rejects_cosine_shorter_than_run(model, manager):
    optimizer = torchreid.optim.build_optimizer(model)
    scheduler = torchreid.optim.build_lr_scheduler(optimizer, "cosine", max_epoch=1)
    with pytest.raises(HAAError, match="build it with max_epoch=3"):
        HAAEngine(manager, model, optimizer, scheduler=scheduler).run("log", max_epoch=3)


def test_engine_does_not_resume_run_of_other_class(model, manager):
    class CustomEngine(HAAEngine):
        pass

    build_engine(model, manager).run("log", max_epoch=1)
    with pytest.raises(HAAError, match=r"engine was 'HAAEngine', now '.*CustomEngine'"):
        build_engine(model, manager, CustomEngine).run("log", max_epoch=1)


def test_engine_does_not_resume_with_other_pixels(model, writable_dataset_root):
    build_engine(model, build_data_manager(writable_dataset_root)).run("log", max_epoch=1)
    write_random_images(writable_dataset_root, ["drawn_people/train/0002_c1_0.png"])
    with pytest.raises(HAAError, match="training pixels was"):
        build_engine(model, build_data_manager(writable_dataset_root)).run("log", max_epoch=1)


def test_engine_calls_overridden_loss_and_features(model, dataset_root):
    class CustomEngine(HAAEngine):
        def compute_loss(self, criterion, outputs, targets):
            return 0 * super().compute_loss(criterion, outputs, targets) + 7

        def extract_features(self, images):
            return images.mean((2, 3))

    manager = build_data_manager(dataset_root)
    metrics = build_engine(model, manager, CustomEngine).run("log", max_epoch=1)["drawn_people"]
    losses = torch.load("log/model.pth")["history"][0]
    query, gallery = (next(iter(loader)) for loader in manager.test_loader["drawn_people"].values())
    colors = [batch["img"].mean((2, 3)) for batch in (query, gallery)]
    expected = haa_plugin.evaluate(*colors, query["pid"], gallery["pid"], query["camid"], gallery["camid"])
    assert losses["identity"] == losses["triplet"] == 7
    assert metrics["mAP"] == pytest.approx(expected.mAP, abs=0.01)


def test_engine_calls_overridden_test_and_transfer_learning(model, manager):
    calls = []

    class CustomEngine(HAAEngine):
        def test(self, **options):
            calls.append(options["rerank"])
            return super().test(**options)

        def two_stepped_transfer_learning(self, *arguments):
            calls.append(arguments)
            super().two_stepped_transfer_learning(*arguments)

    engine = build_engine(model, manager, CustomEngine)
    engine.run("log", max_epoch=2, fixbase_epoch=1, open_layers="classifier", eval_freq=1, rerank=True)
    assert calls == [(0, 1, "classifier"), False, (1, 1, "classifier"), True]


def test_engine_rejects_unsupported_override(model, manager):
    class CustomEngine(HAAEngine):
        def forward_backward(self, data):
            return {}

    with pytest.raises(HAAError, match="never calls forward_backward"):
        build_engine(model, manager, CustomEngine).run("log", max_epoch=1)


def test_engine_trains_and_checkpoints_custom_loss(model, manager):
    class PullLoss(haa_plugin.Loss):
        def prepare(self, model, samples):
            assert len(samples) == 48
            self.center = torch.nn.Parameter(torch.ones(model.description.options.dim))

        def forward(self, outputs, batch):
            return (outputs.feature - self.center).square().mean()

    loss = PullLoss(0.5)
    build_engine(model, manager, weight_t=0, losses=[loss]).run("log", max_epoch=2)
    terms = torch.load("log/model.pth")["history"][0]
    assert terms["loss"] == pytest.approx(terms["identity"] + 0.5 * terms["pull"])
    assert (loss.center < 1).any()
    assert torch.equal(torch.load("log/last.pth")["losses"]["1.center"], loss.center)
    with pytest.raises(HAAError, match="more losses was"):
        build_engine(model, manager, weight_t=0, losses=[PullLoss(0.6)]).run("log", max_epoch=2)


def test_engine_applies_custom_augmentation(model, manager):
    class Whiteout(haa_plugin.Augmentation):
        def apply(self, images, rng):
            assert 0 <= images.min() < images.max() <= 1
            return torch.ones_like(images)

    batches = []
    model.stream.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0]) if model.training else None)
    build_engine(model, manager, augmentations=[Whiteout(0.5)]).run("log", max_epoch=2)
    assert 0.3 < (pixels.denormalize_pixels(torch.cat(batches)).amin((1, 2, 3)) > 0.99).float().mean() < 0.7


def test_engine_uses_loader_for_custom_transforms(dataset_root, build_tiny_model, capsys):
    manager = build_data_manager(dataset_root, k_tfm=2)
    calls = []
    manager.transform_tr.transforms.insert(1, transforms.Lambda(lambda image: calls.append("train") or image))
    manager.transform_te.transforms.insert(1, transforms.Lambda(lambda image: calls.append("test") or image))
    build_engine(build_tiny_model("haa_resnet18", 8), manager).run("log", max_epoch=1)
    assert calls.count("train") >= 2 * 16
    assert calls.count("test") == 36
    assert "torchreid's own loader" in capsys.readouterr().out


def test_engine_checkpoint_resumes_in_torchreid_under_data_parallel(run_directory):
    model = haa_plugin.load_model(run_directory / "model.pth")
    expected = copy_state_dict(model)
    torch.nn.init.zeros_(next(model.stream.parameters()))
    assert torchreid.utils.resume_from_checkpoint(str(run_directory / "last.pth"), torch.nn.DataParallel(model)) == 3
    assert are_state_dicts_equal(expected, copy_state_dict(model))


def test_engine_records_input_format_on_torchreid_network(dataset_root):
    network = torchreid.models.build_model("osnet_x0_25", 8, pretrained=False)
    data = build_data_manager(dataset_root, height=64, norm_mean=[0.5] * 3, norm_std=[0.5] * 3)
    build_engine(network, data).run("log", max_epoch=1)
    config = haa_plugin.Extractor(network).description
    assert config.input_size == (64, 32)
    assert config.normalization == ((0.5,) * 3,) * 2
