"""Distillation from a teacher."""

import torch

import haa_plugin
from haa_plugin.io.discovery import list_images
from haa_plugin.training.losses.functional import affinity_loss
from helpers import as_batch, build_train_command, update_bn_statistics


def test_student_approaches_teacher_and_inherits_training_hashes(run_directory, dataset_root, run_cli):
    paths = list_images(dataset_root / "others/train")
    teacher = haa_plugin.load_model(run_directory / "model.pth")
    update_bn_statistics(teacher, as_batch(paths, (96, 32)))  # otherwise all its features are nearly equal
    teacher_checkpoint = torch.load(run_directory / "model.pth") | {"state_dict": teacher.state_dict()}
    torch.save(teacher_checkpoint, "teacher.pth")
    overrides = ("--sources", dataset_root / "others/annotations.csv", "train.seed", 2, "train.max_epoch", 24)
    overrides += ("data.transforms", "[]", "train.lr", 0.005, "haa.backbone_lr_mult", 1, "haa.apart", 0)
    losses = "[{name: distillation, teacher: teacher.pth, weight: 200}]"
    run_cli(*build_train_command(dataset_root, "baseline", *overrides))
    run_cli(*build_train_command(dataset_root, "student", *overrides, "haa.losses", losses))

    teacher_features = haa_plugin.Extractor("teacher.pth")(paths)
    student_loss = affinity_loss(haa_plugin.Extractor("student/model.pth")(paths), teacher_features)
    baseline_loss = affinity_loss(haa_plugin.Extractor("baseline/model.pth")(paths), teacher_features)
    assert student_loss < 0.7 * baseline_loss
    assert set(teacher_checkpoint["trained_on"].tolist()) < set(torch.load("student/model.pth")["trained_on"].tolist())
