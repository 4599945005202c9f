"""Small functions that several test files use."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
import torchreid

import haa_plugin
from haa_plugin.io.image import write_image
from haa_plugin.layers import pixels
from haa_plugin.models.base import Model
from haa_plugin.transforms.batching import read_batches

TINY = {"backbone": "test_resnet", "dim": 32}
HAA = [sys.executable, "-m", "haa_plugin"]


def as_batch(arrays, size):
    return pixels.normalize_pixels(next(read_batches(arrays, size, len(arrays)))).contiguous()


def build_train_command(root, directory, *extra):
    return [
        *("train", "--root", root, "-s", "drawn_people", "data.save_dir", directory),
        *("model.name", "haa_resnet18", "model.pretrained", "False", "haa.backbone", "test_resnet"),
        *("haa.dim", 32, "haa.stripe_dim", 16, "data.height", 96, "data.width", 32),
        *("data.transforms", "[random_flip,random_crop,color_jitter,random_erase]"),
        *("train.batch_size", 16, "train.max_epoch", 3, *extra),
    ]


def build_data_manager(root, **arguments):
    defaults = {
        "sources": "drawn_people",
        "height": 96,
        "width": 32,
        "batch_size_train": 16,
        "workers": 0,
        "train_sampler": "RandomIdentitySampler",
    }
    return torchreid.data.ImageDataManager(root=str(root), **defaults | arguments)


def open_dataset(name, root, mode="query", **arguments):
    return haa_plugin.torchreid_compat.api.DATASETS[name](root=str(root), mode=mode, verbose=False, **arguments)


def build_engine(model, data, engine=haa_plugin.HAAEngine, **arguments):
    return engine(data, model, torchreid.optim.build_optimizer(model, lr=0.002), use_gpu=False, **arguments)


def write_random_images(directory, names):
    """Write a different image for each name."""
    for name in names:
        rng = np.random.default_rng(list(str(Path(directory, name)).encode(errors="surrogateescape")))
        write_image(Path(directory, name), rng.integers(256, size=(32, 16, 3), dtype=np.uint8))


def read_metrics(directory):
    return json.loads(Path(directory, "metrics.json").read_text())


def run_subprocess(*command, **arguments):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=240, **arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def read_state_dict(path):
    return torch.load(path, weights_only=True)["state_dict"]


def are_state_dicts_equal(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def copy_state_dict(module):
    return {key: value.clone() for key, value in module.state_dict().items()}


def update_bn_statistics(model, images):
    """Give an untrained model real BatchNorm statistics, so that its features differ from image to image."""
    for module in model.modules():
        if hasattr(module, "momentum"):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(images)
    if isinstance(model, Model):
        model.set_config(model.description.replace(input_size=images.shape[2:]))
    return model.eval()


def make_clustered_features(identity_count, query_count, gallery_size, dim=16, seed=0, noise=1.0):
    """Return arguments for ``evaluate``: noisy features around one center per identity, on three cameras."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(identity_count, dim))
    pids = [rng.integers(identity_count, size=count) for count in (query_count, gallery_size)]
    features = [centers[row_pids] + noise * rng.normal(size=(len(row_pids), dim)) for row_pids in pids]
    return (*features, *pids, *(rng.integers(3, size=len(row_pids)) for row_pids in pids))
