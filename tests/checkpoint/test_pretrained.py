"""The packaged models."""

import json
import re
from functools import partial

import huggingface_hub.constants
import pytest
import torch
import torchreid

import haa_plugin
from haa_plugin import Extractor, Gallery, HAAError
from haa_plugin.checkpoint import pretrained
from haa_plugin.io.discovery import list_images
from haa_plugin.io.files import hash_file
from haa_plugin.models.variants import VARIANTS
from helpers import build_data_manager

RELEASED = {
    "haa_small_v1": (
        "f0adb9b1b42bd8c5d5ab3fe75c07249391aec8a676c7904c0f466f5ed3ccfb87",
        "465125ed7178adf53fe7f46fb0bb149f8efcbc143ced96977fb28a0734e28e5f",
    ),
    "haa_small_v2": (
        "aa806b748fadf8f02638cbabfba1ea98189f53a77c76eacb6da95a92baae5ad5",
        "9131a217cd9b714fb11486157e885e3671536094cd62ed26914f011b03a13c13",
    ),
    "haa_base_v2": (
        "de9a647944bf6cf9970f47c080c0761a45419c9ba51489f8e698bf9fe2b35b8a",
        "b07122e987d7c2fd4c94ee77b36c55b92f140fabddd32459b4815af54cca9d4c",
    ),
    "haa_base_v1": (
        "f2b74b0fd11628a1a59ef91e9d621d5037c88928462d04b56db6e9da056404e5",
        "4974ccf7341ee6bfa176745d5ae6c51911835b7ee4da59f4d2c5b2b5cd284aaa",
    ),
}
"""The file's checksum and its features' fingerprint. Users' galleries depend on both."""


@pytest.mark.parametrize("version", pretrained.VERSIONS)
def test_released_file_is_unchanged(version):
    path = pretrained.get_bundled_path(version)
    assert hash_file(path) == RELEASED[version][0]
    assert path.with_suffix(".md").exists()
    assert path.stat().st_size < (25e6 if version.startswith("haa_small") else 12e6)


@pytest.mark.parametrize("version", pretrained.VERSIONS)
def test_released_model_keeps_its_fingerprint(version):
    try:
        extractor = Extractor(version)
    except HAAError as error:
        if version.startswith("haa_base") and "cannot download" in str(error):
            pytest.skip("its backbone is not in the Hugging Face cache")
        raise
    assert extractor.fingerprint == RELEASED[version][1]
    assert extractor.description.options == VARIANTS[version]
    assert haa_plugin.Calibration.from_extractor(extractor).tracklets
    assert Extractor(torchreid.models.build_model(version, 5)).fingerprint == RELEASED[version][1]


@pytest.mark.parametrize(
    "load", [Extractor, haa_plugin.load_model, partial(torchreid.models.build_model, num_classes=5)]
)
def test_haa_base_is_rejected_without_its_base_weights(load, monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(HAAError, match=r"haa_base: hf://timm/.*cannot download"):
        load("haa_base")


def test_index_and_search_default_to_the_packaged_model(dataset_root, run_cli):
    query, *gallery = list_images(dataset_root / "drawn_people/gallery")[:4]
    run_cli("index", *gallery, "--gallery", "g.db")
    assert Gallery("g.db").storage.read_meta()["weights"] == pretrained.LATEST_VERSIONS["haa_small"]
    (result,) = json.loads(run_cli("search", query, "--gallery", "g.db", "--format", "json"))
    assert result["matches"][0]["rule"]["borrowed"]


def test_evaluation_defaults_to_the_packaged_model(dataset_root, run_cli):
    output = run_cli("test", "--root", dataset_root, "-t", "drawn_people")
    (fused_map,) = re.findall(r"fused +([\d.]+)", output)
    assert float(fused_map) > 45  # chance is 20


def test_gallery_keeps_the_version_that_created_it(dataset_root, run_cli):
    first, second, *_ = list_images(dataset_root / "drawn_people/gallery")
    run_cli("index", first, "--gallery", "g.db", "--weights", "haa_small_v1")
    run_cli("index", second, "--gallery", "g.db")
    assert Gallery("g.db").storage.read_meta()["weights"] == "haa_small_v1" != pretrained.LATEST_VERSIONS["haa_small"]
    (result,) = json.loads(run_cli("search", second, "--gallery", "g.db", "--format", "json"))
    assert max(match["distance"] for match in result["matches"]) > 0.01
    assert "haa_small_v1" in run_cli("search", second, "--gallery", "g.db", "--weights", "haa_small", fails=True)


def test_torchreid_extracts_with_and_trains_the_packaged_model(dataset_root):
    extractor = Extractor(precision="fp32")
    paths = list(map(str, list_images(dataset_root / "drawn_people/query")))[:4]
    torchreid_features = torchreid.utils.FeatureExtractor("haa_small", device="cpu", verbose=False)(paths)
    assert torch.cosine_similarity(torchreid_features, extractor(paths)).min() > 0.97
    model = torchreid.models.build_model("haa_small", 8)
    data = build_data_manager(dataset_root, batch_size_train=32)
    optimizer = torchreid.optim.build_optimizer(model, lr=1e-6)
    scheduler = torchreid.optim.build_lr_scheduler(optimizer)
    torchreid.engine.ImageSoftmaxEngine(data, model, optimizer, scheduler, use_gpu=False).run("log", max_epoch=1)
    finetuned = Extractor("log/model/model.pth.tar-1")
    assert finetuned.fingerprint != extractor.fingerprint
    assert torch.cosine_similarity(finetuned(paths), torchreid_features).min() > 0.7
