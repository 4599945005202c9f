import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torchvision.ops import box_iou

from haa_plugin.layers import boxes

CORNERS = st.floats(-0.25, 0.75)
SIDES = st.floats(0.125, 1)
BOXES = st.builds(lambda x, y, w, h: torch.tensor([[x, y, x + w, y + h]]), CORNERS, CORNERS, SIDES, SIDES)


@given(BOXES)
def test_crop_matches_equation_1(box):
    image = torch.rand(1, 3, 20, 12, generator=torch.Generator().manual_seed(0))
    x1, y1, x2, y2 = box[0].tolist()
    theta = torch.tensor([[[x2 - x1, 0, x1 + x2 - 1], [0, y2 - y1, y1 + y2 - 1]]])
    grid = F.affine_grid(theta, [1, 3, 9, 7], align_corners=False)
    expected = F.grid_sample(image, grid, padding_mode="border", align_corners=False)
    torch.testing.assert_close(boxes.crop_images(image, box, (9, 7)), expected, atol=1e-4, rtol=0)


@given(BOXES, BOXES)
def test_iou_matches_torchvision(box1, box2):
    torch.testing.assert_close(boxes.compute_iou(box1, box2), box_iou(box1, box2)[0])


@given(BOXES)
def test_invert_boxes_is_an_involution(box):
    torch.testing.assert_close(boxes.invert_boxes(boxes.invert_boxes(box)), box, atol=1e-5, rtol=0)


@given(BOXES)
def test_coverage_averages_to_the_clipped_area(box):
    expected = boxes.get_sizes(box.clamp(0, 1)).prod().item()
    assert boxes.compute_coverage(box, (13, 7)).mean() == pytest.approx(expected, abs=1e-5)


def test_insert_crops_pads_with_zeros():
    image = torch.rand(1, 3, 16, 8)
    expected = torch.zeros_like(image)
    expected[..., 8:, 2:6] = image[..., 8:, 2:6]
    canvas, _ = boxes.insert_crops(image[..., 8:, 2:6], torch.tensor([[0.25, 0.5, 0.75, 1.0]]), (16, 8))
    torch.testing.assert_close(canvas, expected)
