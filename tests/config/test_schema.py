"""Every config key changes a run or is rejected."""

import functools
import json
import re
import shutil
from pathlib import Path

import pytest
import torch

import haa_plugin
from haa_plugin import HAAError
from haa_plugin.config.schema import KEYS, OPTION_KEYS
from haa_plugin.pipelines.evaluate import TEST_KEYS, run_evaluation
from haa_plugin.pipelines.train import run_training
from haa_plugin.training import results, trainer
from haa_plugin.training.runs import RunDirectory
from haa_plugin.transforms import batching

BASE = {
    "model.name": "resnet18_global", "model.pretrained": False, "haa.backbone": "test_resnet", "haa.dim": 8,
    "data.sources": "drawn_people", "data.height": 32, "data.width": 16, "data.save_dir": "out",
    "train.batch_size": 16, "train.max_epoch": 2, "haa.precision": "fp32",
}  # fmt: skip
HAA = {"model.name": "haa_resnet18", "haa.stripe_dim": 4, "haa.last_stride": 2}
SGD = {"train.optim": "sgd"}
STEPS = {"train.lr_scheduler": "multi_step", "train.stepsize": [1]}
FIXBASE = {"train.fixbase_epoch": 1}
STAGED = {"train.staged_lr": True}
VISRANK = {"test.visrank": True}
VIDEO = {"data.type": "video", "video.seq_len": 2}
TWO_SOURCES = {"data.sources": ["drawn_people", "market1501"], "data.targets": "drawn_people"}

# For each key: a non-default value, and the context in which it must change a run's results.
EFFECTIVE_VALUES = {
    "model.name": ("pcb", {}), "model.load_weights": ("start/model.pth", {}), "model.resume": ("start/last.pth", {}),
    "data.sources": ("market1501", {}), "data.targets": ("market1501", {}), "data.save_dir": ("out/other", {}),
    "data.workers": (3, {}), "data.height": (48, {}), "data.width": (24, {}), "data.k_tfm": (2, {"data.workers": 0}),
    "data.combineall": (True, {"data.targets": "market1501"}), "data.transforms": ("color_jitter", {}),
    "data.norm_mean": ([0.1] * 3, {"haa.brighten": False}), "data.norm_std": ([0.5] * 3, {"haa.brighten": False}),
    "cuhk03.use_metric_cuhk03": (True, {}), "test.tracklets": (True, {}), "haa.keep_better": (True, {}),
    "test.flip": (True, {}), "haa.imprint": (True, {}), "haa.drop_path": (0.9, {"haa.backbone": "test_vit"}),
    "haa.frozen_blocks": (1, {"haa.backbone": "test_vit"}), "haa.lookalikes": (1, {}),
    "data.type": ("video", {}), "video.seq_len": (1, VIDEO), "video.sample_method": ("random", VIDEO),
    "sampler.train_sampler": ("RandomSampler", {}), "sampler.num_instances": (2, {}),
    "sampler.num_cams": (2, {"sampler.train_sampler": "RandomDomainSampler"}),
    "sampler.num_datasets": (2, {"sampler.train_sampler": "RandomDatasetSampler", **TWO_SOURCES}),
    "train.optim": ("adamw", {}), "train.lr": (0.01, {}), "train.weight_decay": (0.1, {}), "train.max_epoch": (1, {}),
    "train.start_epoch": (1, {}), "train.batch_size": (8, {}), "train.fixbase_epoch": (1, {}),
    "train.open_layers": ("stream", FIXBASE), "train.staged_lr": (True, {}), "train.new_layers": ("stream", STAGED),
    "train.base_lr_mult": (0.5, STAGED), "train.lr_scheduler": ("smooth_cosine", {}), "train.stepsize": ([5], STEPS),
    "train.gamma": (0.5, STEPS), "train.print_freq": (1, {}), "train.seed": (2, {}),
    "sgd.momentum": (0.5, SGD), "sgd.dampening": (0.5, SGD), "sgd.nesterov": (True, SGD),
    "rmsprop.alpha": (0.5, {"train.optim": "rmsprop"}), "adam.beta1": (0.5, {}), "adam.beta2": (0.5, {}),
    "loss.name": ("softmax", {}), "loss.softmax.label_smooth": (False, {}), "loss.triplet.margin": (0.01, {}),
    "loss.triplet.weight_t": (9, {}), "loss.triplet.weight_x": (9, {}),
    "test.ranks": ([2], {}), "test.rerank": (True, {}), "test.eval_freq": (1, {}), "test.visrank": (True, {}),
    "test.start_eval": (2, {"test.eval_freq": 1}), "test.visrank_topk": (2, VISRANK), "test.batch_size": (5, {}),
    "haa.apart": (0, HAA), "haa.warmup": (0.9, {}), "haa.weight_clothing": (0, HAA), "haa.weight_circle": (0, {}),
    "haa.clothing_csv": ("clothing.csv", HAA), "haa.cosine_margin": (0, {}), "haa.low_light": (1, {}),
    "haa.small_first": (0.5, {}), "haa.clip_grad": (1e-9, {}), "haa.precision": ("bf16", {}),
    "haa.checkpoint_minutes": (1e-9, {}), "haa.backbone_lr_mult": (0.1, {}), "haa.layer_decay": (0.5, {}),
    "haa.gate_lr": (0.1, HAA), "haa.lr_factors": ([[0.5, 0.1]], {"train.lr_scheduler": "piecewise"}),
    "haa.losses": ("[{name: feature_norm, weight: 9}]", {}), "haa.augmentations": ("low_light", {}),
    "haa.holdout": (2, {}), "haa.compare_fusion": (0.3, HAA),
    "haa.layout": ("{person}_c*", {"data.sources": "directory"}),
    "haa.backbone": ("test_vit", {}), "haa.last_stride": (2, {}), "haa.stream": ("tokens", {}), "haa.dim": (4, {}),
    "haa.adapter_rank": (2, {"haa.backbone": "test_vit"}), "haa.global_pooling": ("gmp", {}),
    "haa.brighten": (False, {"haa.low_light": 1}), "haa.alignment": ("box", {}),
    "haa.hallucinate": (True, {"haa.alignment": "box"}), "haa.pooling": ("gap", HAA), "haa.stripe_dim": (2, HAA),
    "haa.head_crop": ([2, 3], HAA), "haa.fusion": ("concat", HAA), "haa.head_weight": (0.1, HAA),
    "haa.share_backbone": (True, {"model.name": "haa_dinov2", "haa.backbone": "test_vit"}),
    "haa.depth": (1, {"haa.backbone": "test_vit"}), "haa.working_size": ([48, 24], {}),
    "haa.feature": ("global", HAA), "haa.localizer": ("fixed", HAA),
    # torchreid's models, whose features have any length
    "test.dist_metric": ("cosine", {"model.name": "resnet18"}),
    "test.normalize_feature": (True, {"model.name": "resnet18"}),
}  # fmt: skip

UNIT_NORM_KEYS = {"test.dist_metric", "test.normalize_feature"}
"""The plugin's models have unit-norm features, which already rank as these keys ask."""

# For the other keys: a value, its context, and the error that shows that it was read.
NO_EFFECT = "has no effect"
REJECTED_VALUES = {
    "model.pretrained": (True, {"haa.backbone": "resnet10t.no_such_tag"}, "cannot get the pretrained weights"),
    "data.root": ("absent", {"data.sources": "market1501"}, "no such directory"),
    "data.split_id": (1, {}, NO_EFFECT), "data.load_train_targets": (True, {}, NO_EFFECT),
    "sampler.train_sampler_t": ("SequentialSampler", {}, NO_EFFECT),
    "market1501.use_500k_distractors": (True, {"data.targets": "market1501"}, "images: no such directory"),
    "cuhk03.labeled_images": (True, {}, NO_EFFECT), "cuhk03.classic_split": (True, {}, NO_EFFECT),
    "video.pooling_method": ("max", VIDEO, "must be 'avg'"), "haa.backend": ("openvino", {}, NO_EFFECT),
    "test.evaluate": (True, {}, "no weights to test"), "haa.compile": ("always", {}, "the compiler was called"),
    "haa.device": ("cuda", {}, "GPUs"),
    "haa.backbone_weights": ("absent.pth", {}, "no such weights"),
    "haa.localizer_weights": ("absent.pth", HAA, "no such weights"),
    "haa.joints_weights": ("absent.pth", {"haa.alignment": "box"}, "no such weights"),
    "haa.hallucinator_weights": ("absent.pth", {"haa.alignment": "box", "haa.hallucinate": True}, "no such weights"),
}  # fmt: skip


CONTEXT_FREE_KEYS = {"data.k_tfm", "data.norm_mean", "data.norm_std"}
"""Keys whose context only isolates their effect."""
CONTEXT_DEPENDENT_KEYS = [
    key
    for key, (_, context) in EFFECTIVE_VALUES.items()
    if context and key in KEYS.keys() - UNIT_NORM_KEYS - CONTEXT_FREE_KEYS
]


class FeatureNormLoss(haa_plugin.Loss):
    def forward(self, outputs, batch):
        return outputs.feature.square().mean()


class FakeSummaryWriter(list):
    """Records the names of the scalars, without TensorBoard's writer thread."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def add_scalar(self, name, *_):
        self.append(name)


def build_overrides(dataset_root, changes):
    overrides = BASE | {"data.root": dataset_root} | changes
    if overrides["model.name"] == "resnet18":
        del overrides["haa.backbone"], overrides["haa.dim"]
    return overrides


def run_and_summarize(dataset_root, changes):
    """Return what a run computes and writes, without the records of its settings."""
    overrides = build_overrides(dataset_root, changes)
    calls = []
    weight_sums = []
    scalar_names = FakeSummaryWriter()

    def read_batches(images, size, batch_size, read=batching.read_batches):
        calls.append(batch_size)
        return read(images, size, batch_size)

    def record_weights(model, *_, **__):
        weight_sums[:] = [value.double().sum().item() for key, value in model.state_dict().items() if key != "record"]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RunDirectory, "save", lambda *_, **__: calls.append("checkpoint"))
        patch.setattr(batching, "read_batches", read_batches)
        patch.setattr(results, "save_model", record_weights)
        patch.setattr(trainer, "SummaryWriter", lambda _: scalar_names)
        metrics = run_training(None, overrides)
    directory = Path(overrides["data.save_dir"])
    image_sizes = sorted(path.stat().st_size for path in directory.glob("visrank_*/*"))
    loader_line = (directory / "log.txt").read_text().splitlines()[1]
    shutil.rmtree("out")
    return directory, metrics, weight_sums, image_sizes, scalar_names.count("Train/lr"), loader_line, calls


@pytest.fixture(scope="module")
def get_baseline(dataset_root):
    """Return the summary of a context's run, which is trained once per module."""
    summarize = functools.cache(lambda context_json: run_and_summarize(dataset_root, json.loads(context_json)))
    return lambda context: summarize(json.dumps(context))


@pytest.fixture(autouse=True)
def _write_input_files(tmp_path, dataset_root):
    (tmp_path / "clothing.csv").write_text(
        "path,clothing\n0002_c1_0.png,black\n0002_c2_0.png,black\n0004_c1_1.png,black"
    )
    (tmp_path / "directory").symlink_to(dataset_root / "drawn_people/train")


def test_key_tables_cover_every_key():
    assert sorted([*EFFECTIVE_VALUES, *REJECTED_VALUES]) == sorted(KEYS.keys() | OPTION_KEYS)


def test_evaluation_keys_are_declared():
    assert KEYS.keys() | OPTION_KEYS > TEST_KEYS


def test_baseline_run_is_deterministic(dataset_root, get_baseline):
    assert run_and_summarize(dataset_root, {}) == get_baseline({})


@pytest.mark.parametrize("key", EFFECTIVE_VALUES)
def test_key_changes_run(key, dataset_root, get_baseline):
    value, context = EFFECTIVE_VALUES[key]
    if str(value).startswith("start/"):
        run_training(None, build_overrides(dataset_root, {"data.save_dir": "start", "train.max_epoch": 1}))
    assert run_and_summarize(dataset_root, context | {key: value}) != get_baseline(context)


@pytest.mark.parametrize("key", sorted(CONTEXT_FREE_KEYS))
def test_key_changes_run_without_context(key, dataset_root, get_baseline):
    assert run_and_summarize(dataset_root, {key: EFFECTIVE_VALUES[key][0]}) != get_baseline({})


@pytest.mark.parametrize("key", CONTEXT_DEPENDENT_KEYS)
def test_key_is_rejected_without_context(key, dataset_root):
    with pytest.raises(HAAError, match=rf"^{re.escape(key)} (has no effect|(needs|requires) a ViT|trains on the test)"):
        run_training(None, build_overrides(dataset_root, {key: EFFECTIVE_VALUES[key][0]}))


@pytest.mark.parametrize("key", REJECTED_VALUES)
def test_key_is_read_and_rejected(key, dataset_root, monkeypatch):
    def compile_and_fail(*_, **__):
        raise HAAError("the compiler was called")

    monkeypatch.setattr(torch, "compile", compile_and_fail)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    value, context, message = REJECTED_VALUES[key]
    with pytest.raises(HAAError, match=message):
        run_training(None, build_overrides(dataset_root, {"haa.device": "cpu"} | context | {key: value}))


def test_evaluation_rejects_every_training_key(run_directory, dataset_root):
    for key in EFFECTIVE_VALUES.keys() - TEST_KEYS:
        overrides = {"data.root": dataset_root, "data.sources": "drawn_people", key: EFFECTIVE_VALUES[key][0]}
        with pytest.raises(HAAError, match=f"{key} has no effect"):
            run_evaluation(None, overrides, run_directory / "model.pth")
