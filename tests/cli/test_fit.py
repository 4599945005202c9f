import json
from pathlib import Path

import pytest
import torch

from haa_plugin.datasets.annotations import read_annotations
from haa_plugin.io.discovery import list_images
from haa_plugin.layers import boxes
from haa_plugin.training.runs import RunDirectory
from haa_plugin.training.tasks.inpainting import NETWORKS
from haa_plugin.training.tasks.localizer import LocalizerTask
from helpers import are_state_dicts_equal, as_batch, read_state_dict


def test_fit_localizer_learns_the_labeled_boxes(dataset_root, run_cli, build_tiny_model, monkeypatch):
    monkeypatch.setattr(LocalizerTask, "batch_size", 8)
    paths = list_images(dataset_root / "drawn_people")
    Path("boxes.csv").write_text("\n".join(["image,x1,y1,x2,y2", *(f"{path},4,20,60,70" for path in paths)]))
    run_cli("fit", "localizer", "--boxes", "boxes.csv", "--init", "random", "--epochs", 4, "--out", "out")
    batch = as_batch(paths[:8], (128, 64))
    target = torch.tensor([[4 / 64, 20 / 128, 60 / 64, 70 / 128]])
    refitted = build_tiny_model(localizer_weights="out/localizer.pth").localizer
    assert boxes.compute_iou(refitted.locate(batch), target).mean() > 0.6
    assert boxes.compute_iou(build_tiny_model().localizer.locate(batch), target).mean() < 0.3


def test_fit_does_not_overwrite_a_foreign_scores_file(dataset_root, run_cli):
    Path("scores.json").write_text("user data")
    output = run_cli(
        "fit", "joints", "--images", dataset_root / "others/train", "--epochs", 1, "--out", ".", fails=True
    )
    assert "scores.json" in output
    assert Path("scores.json").read_text() == "user data"


def test_keypoint_labels_give_the_same_boxes_as_box_labels(dataset_root):
    path = dataset_root / "drawn_people/annotations.csv"
    from_keypoints = read_annotations(path, None, keypoints=True).boxes
    torch.testing.assert_close(from_keypoints, read_annotations(path, None, keypoints=False).boxes, atol=1e-3, rtol=0)


def test_fit_joints_fine_tunes_the_bundled_detector(dataset_root, run_cli, build_tiny_model, images):
    run_cli(
        "fit", "joints", "--keypoints", dataset_root / "drawn_people/annotations.csv", "--epochs", 2, "--out", "out"
    )
    refitted = build_tiny_model("aligned_pcb", joints_weights="out/joints.pth").aligner.locate(images)
    bundled = build_tiny_model("aligned_pcb").aligner.locate(images)
    assert 0 < (refitted - bundled).abs().max() < 0.2


@pytest.mark.parametrize("paired_flag", ["--paired", "--no-paired"])
def test_fit_hallucinator_resumes_bit_identically(paired_flag, dataset_root, run_cli, monkeypatch):
    monkeypatch.setitem(NETWORKS, "small", NETWORKS["small"]._replace(width=4, blocks=2, size=(32, 16)))
    flags = ("--images", dataset_root / "others/train", "--epochs", 2, "--device", "cpu", paired_flag)
    command = ("fit", "hallucinator", *flags, "--out")
    run_cli(*command, "uninterrupted")
    original_save = RunDirectory.save

    def save_and_interrupt(*args, **kwargs):
        original_save(*args, **kwargs)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RunDirectory, "save", save_and_interrupt)
        run_cli(*command, "resumed", fails=True)
    output = run_cli(*command, "resumed")
    assert "Resuming after epoch 1" in output
    assert ("paired" in output) == (paired_flag == "--paired")
    expected = read_state_dict("uninterrupted/hallucinator.pth")
    assert are_state_dicts_equal(read_state_dict("resumed/hallucinator.pth"), expected)
    assert len(list_images("uninterrupted/samples")) == 2
    assert "l1_area25_mean_image" in json.loads(Path("uninterrupted/scores.json").read_text())
