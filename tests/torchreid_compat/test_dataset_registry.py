import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import haa_plugin
from haa_plugin.errors import HAAError
from haa_plugin.io.image import read_image
from haa_plugin.torchreid_compat.dataset_registry import read_registered_splits
from helpers import build_data_manager, build_train_command, open_dataset, read_metrics, write_random_images


def get_ids(records):
    return [record[1:3] for record in records]


def write_cuhk03_np_layout():
    names = ["bounding_box_train/0001_c1_1.png", "query/0002_c1_1.png", "bounding_box_test/0002_c2_6.png"]
    write_random_images("cuhk03-np/labeled", names)


def write_torchreid_cuhk03_layout():
    directory = Path("cuhk03").absolute()
    records = {
        "train": ("1_001_1_01.png", 0, 0),
        "query": ("1_002_1_01.png", 2, 0),
        "gallery": ("1_002_2_06.png", 2, 1),
    }
    write_random_images(directory / "images_labeled", [name for name, *_ in records.values()])
    (directory / "images_detected").mkdir()
    (directory / "cuhk03_release").mkdir()
    (directory / "cuhk03_release/cuhk-03.mat").touch()
    splits = {split: [[str(directory / "images_labeled" / name), *ids]] for split, (name, *ids) in records.items()}
    for protocol, kind in itertools.product(("classic", "new"), ("labeled", "detected")):
        (directory / f"cuhk03_new_protocol_config_{kind}.mat").touch()
        (directory / f"splits_{protocol}_{kind}.json").write_text(json.dumps([splits]))


@pytest.mark.parametrize("write_layout", [write_cuhk03_np_layout, write_torchreid_cuhk03_layout])
def test_cuhk03_reads_both_layouts(write_layout):
    write_layout()
    dataset = open_dataset("cropcuhk03_s25_o25", ".")
    assert get_ids(dataset.train + dataset.query + dataset.gallery) == [(0, 0), (2, 0), (2, 1)]
    assert read_image(dataset.query[0][0]).shape == (16, 8, 3)


def test_read_registered_splits_does_not_download():
    with pytest.raises(HAAError, match="Nothing is downloaded"):
        read_registered_splits("dukemtmcreid", ".")


def test_register_dataset_rejects_builtin_name():
    with pytest.raises(HAAError, match="is taken"):
        haa_plugin.register_dataset("market1501", ".")


def test_register_dataset_holds_out_test_identities():
    write_random_images(
        "data", [f"{pid}/{shot}.png" for pid in ("Zoë", "007", "7", "a b", "人", "x", "y") for shot in range(3)]
    )
    haa_plugin.register_dataset("test_custom", "data")
    assert build_data_manager(".", sources="test_custom").num_train_pids == 5


@pytest.mark.parametrize("pattern", ["train/p{pid}/{shot}.png", "{pid}_c1_{shot}.png"])
def test_source_needs_no_test_split_with_another_target(pattern, dataset_root, run_cli):
    write_random_images("data", [pattern.format(pid=pid, shot=shot) for pid in range(1, 9) for shot in range(2)])
    run_cli(*build_train_command(dataset_root, "out", "train.max_epoch", 1, "-s", "data", "-t", "drawn_people"))
    assert torch.load("out/model.pth")["num_classes"] == 8
    assert list(read_metrics("out")) == ["drawn_people"]
    haa_plugin.register_dataset("test_custom", "data", test_share=0)
    assert build_data_manager(dataset_root, sources="test_custom", targets="drawn_people").num_train_pids == 8


def test_single_shot_score_is_mean_over_split_ids(run_directory, run_cli):
    grid = itertools.product(("partial", "whole"), range(1, 5), range(1, 4))
    write_random_images("partial_reid", [f"{kind}_body_images/{pid:03d}_{shot:03d}.jpg" for kind, pid, shot in grid])
    trials = [open_dataset("partial_reid", ".", split_id=split_id) for split_id in range(10)]
    assert [get_ids(trial.gallery) for trial in trials] == [[(pid, 1) for pid in range(1, 5)]] * 10
    assert trials[0].gallery != trials[1].gallery
    weights = run_directory / "model.pth"
    overrides = ("data.save_dir", "out", "haa.precision", "fp32")
    assert "mean of 10 " in run_cli("test", "--weights", weights, "--root", ".", "-t", "partial_reid", *overrides)
    extractor = haa_plugin.Extractor(weights, precision="fp32")
    query_paths, query_pids, *_ = zip(*trials[0].query, strict=True)
    query_features = extractor(query_paths)
    scores = []
    for trial in trials:
        gallery_paths, gallery_pids, *_ = zip(*trial.gallery, strict=True)
        scores.append(haa_plugin.evaluate(query_features, extractor(gallery_paths), query_pids, gallery_pids).mAP)
    assert read_metrics("out")["partial_reid"]["mAP"] == pytest.approx(np.mean(scores))
