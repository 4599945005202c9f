import numpy as np
import pytest
import torch

from haa_plugin.layers import boxes, pixels
from haa_plugin.partial.aligner import Aligner
from haa_plugin.partial.skeleton import Joints
from haa_plugin.transforms import crops

TARGET_BOXES = torch.tensor([[0.1, 0.2, 0.6, 0.7]] * 4)
ASPECT = torch.ones(4)


@pytest.fixture(scope="module")
def target_points():
    """The mean skeleton, as seen in the crops of TARGET_BOXES."""
    return boxes.to_crop_coordinates(Aligner().network.reference.points.expand(4, 14, 2), TARGET_BOXES)


@pytest.mark.parametrize(("method", "min_iou"), [("box", 0.7), ("joints", 0.55)])
def test_aligner_locates_synthetic_crops(method, min_iou, synthetic_images):
    aligner = Aligner(method)
    for name, sampled_boxes in crops.sample_evaluation_boxes(len(synthetic_images), np.random.default_rng(0)).items():
        crop_boxes = crops.round_boxes(sampled_boxes, synthetic_images.images)
        predicted = aligner.locate(
            pixels.normalize_pixels(crops.render_crops(synthetic_images.images, crop_boxes, (384, 128)))
        )
        assert boxes.compute_iou(predicted, torch.from_numpy(crop_boxes).float()).mean() > min_iou, name


@pytest.mark.parametrize("method", ["box", "joints"])
def test_aligner_gives_blank_images_the_full_canvas(method):
    blank_images = pixels.normalize_pixels(torch.tensor([0, 128, 255]).view(3, 1, 1, 1).expand(3, 3, 64, 32))
    assert Aligner(method).locate(blank_images).tolist() == [[0, 0, 1, 1]] * 3


def test_aligner_fits_a_custom_detector(target_points, images):
    aligner = Aligner(detector=lambda _: Joints(target_points, torch.ones(4, 14)))
    torch.testing.assert_close(aligner.locate(images, aspect=ASPECT), TARGET_BOXES)


def test_aligner_falls_back_to_regression_per_image(target_points, images):
    confidence = torch.ones(4, 14)
    confidence[2] = 0
    confidence[3, 1:] = 0
    actual = Aligner(detector=lambda _: Joints(target_points, confidence)).locate(images, aspect=ASPECT)
    expected = torch.cat([TARGET_BOXES[:2], Aligner().locate(images, aspect=ASPECT)[2:]])
    torch.testing.assert_close(actual, expected)


def test_calibrate_accepts_a_low_confidence_detector(target_points, images):
    confidence = torch.linspace(0.1, 0.2, 4)[:, None].expand(4, 14)  # all below the uncalibrated threshold of 0.25
    aligner = Aligner(detector=lambda _: Joints(target_points, confidence))
    assert boxes.compute_iou(aligner.locate(images, aspect=ASPECT), TARGET_BOXES).max() < 0.5
    aligner.calibrate([images])
    torch.testing.assert_close(aligner.locate(images, aspect=ASPECT), TARGET_BOXES)
