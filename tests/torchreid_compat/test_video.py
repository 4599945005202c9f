from collections import defaultdict

import numpy as np
import pytest
import torch
import torchreid

import haa_plugin
from haa_plugin.io.discovery import list_images
from haa_plugin.torchreid_compat import api
from haa_plugin.torchreid_compat.video import FrameManager
from helpers import build_engine, build_train_command, read_metrics


def group_frames(directory):
    frames = defaultdict(list)
    for path in list_images(directory):
        pid, camera, _ = path.stem.removeprefix("b_").split("_")
        frames[int(pid), int(camera[1:])].append(str(path))
    return frames


@pytest.fixture(autouse=True)
def register_clips(dataset_root, monkeypatch):
    class Clips(torchreid.data.VideoDataset):
        def __init__(self, **arguments):
            train_frames = group_frames(dataset_root / "drawn_people/train")
            test_frames = group_frames(dataset_root / "drawn_people/gallery")
            train = [(frames, pid - 1, camera - 1) for (pid, camera), frames in train_frames.items()]
            query, gallery = (
                [(frames, *key) for key, frames in test_frames.items() if key[1] == camera] for camera in (1, 2)
            )
            super().__init__(train, query, gallery, **arguments)

    monkeypatch.setitem(api.VIDEO_DATASETS, "clips", Clips)


def build_video_manager(**arguments):
    return torchreid.data.VideoDataManager(
        "", "clips", height=96, width=32, workers=0, batch_size_train=4, num_instances=2, **arguments
    )


@pytest.mark.parametrize("seq_len", [1, 2, 5])
def test_frame_manager_matches_torchreid_batches(seq_len):
    manager = build_video_manager(seq_len=seq_len, train_sampler="SequentialSampler", transforms=[])
    for actual, expected in zip(FrameManager(manager).train_loader, manager.train_loader, strict=True):
        assert torch.equal(actual["img"], expected["img"].flatten(0, 1))
        assert torch.equal(actual["pid"], expected["pid"].repeat_interleave(seq_len))


def test_engine_scores_video_by_tracklet(build_tiny_model):
    manager = build_video_manager(seq_len=2, train_sampler="RandomIdentitySampler", sample_method="random")
    scores = build_engine(build_tiny_model("haa_resnet18", 8, "triplet"), manager).run("out", max_epoch=1)
    extractor = haa_plugin.Extractor("out/model.pth")
    target = manager.test_dataset["clips"]
    query, gallery = (torch.stack([extractor.tracklet(record[0]) for record in records]) for records in target.values())
    pids = np.array([record[1] for record in target["query"]])
    assert scores["clips"]["mAP"] == pytest.approx(haa_plugin.evaluate(query, gallery, pids, pids).mAP)


def test_train_and_test_commands_agree_on_video(dataset_root, run_cli):
    overrides = ("data.type", "video", "video.seq_len", 2, "train.max_epoch", 1, "train.batch_size", 8)
    arguments = (*overrides, "-t", "clips", "drawn_people")
    assert "clips (by tracklet)" in run_cli(*build_train_command(dataset_root, "train", *arguments))
    run_cli("test", *build_train_command(dataset_root, "test", *arguments)[1:], "--weights", "train/model.pth")
    assert read_metrics("test")["drawn_people"] == pytest.approx(read_metrics("train")["drawn_people"], abs=0.05)


def test_video_dataset_requires_video_data_type(dataset_root, run_cli):
    assert "data.type video" in run_cli(*build_train_command(dataset_root, "out"), "-t", "clips", fails=True)
