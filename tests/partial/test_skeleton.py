import torch

from haa_plugin.partial.skeleton import to_joints

POINTS = torch.arange(18.0)[None, :, None].repeat(1, 1, 2)


def test_to_joints_averages_only_detected_openpose_points():
    confidence = torch.ones(1, 18)
    confidence[0, [14, 15, 17]] = 0
    assert to_joints(POINTS, confidence).points[0, :, 0].tolist() == [8, *range(1, 14)]


def test_to_joints_derives_head_and_neck_from_coco():
    assert to_joints(POINTS[:, :17], torch.ones(1, 17)).points[0, :3, 0].tolist() == [2, 5.5, 6]
