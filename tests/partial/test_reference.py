import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from haa_plugin.layers import boxes
from haa_plugin.partial.reference import MeanSkeleton
from haa_plugin.partial.skeleton import MIRRORED, Joints


@pytest.fixture(scope="module")
def skeleton(synthetic_images):
    skeleton = MeanSkeleton()
    skeleton.fit_points(synthetic_images.joints)
    return skeleton


@given(st.floats(0, 0.5), st.floats(0, 0.5), st.floats(0.25, 1), st.floats(0.25, 1), st.booleans())
def test_mean_skeleton_recovers_the_box_of_exact_joints(skeleton, x, y, width, height, is_back_view):
    expected = torch.tensor([[x, y, x + width, y + height]])
    points = boxes.to_crop_coordinates(skeleton.points[None], expected)
    if is_back_view:
        points = points[:, MIRRORED]
    actual, is_valid = skeleton(Joints(points, torch.ones(1, 14)), torch.tensor([width / height]))
    assert is_valid
    assert (actual - expected).abs().max() < 1e-4


def test_mean_skeleton_fits_reliable_joints_by_least_squares(skeleton):
    points = 1.5 * skeleton.points[None] + 0.02 * torch.randn(1, 14, 2)
    points[0, :2] = 9.0
    confidence = torch.ones(1, 14)
    confidence[0, :2] = torch.tensor([0.0, 0.24])  # missing, and below 1 - 3 * 0.25
    source, target = ((values[2:] * torch.tensor([64, 128])).numpy() for values in (points[0], skeleton.points))
    design = np.column_stack([source.ravel(), np.tile(np.eye(2), (12, 1))])
    scale, x, y = np.linalg.lstsq(design, target.ravel(), rcond=None)[0]
    actual, _ = skeleton(Joints(points, confidence), torch.ones(1))
    assert actual[0].tolist() == pytest.approx([x / 64, y / 128, x / 64 + scale, y / 128 + scale], abs=1e-4)
