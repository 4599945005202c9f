"""The aligner on Market-1501. It is skipped unless ``HAA_DATA`` contains that dataset."""

import os

import numpy as np
import pytest
import torch

from haa_plugin.datasets.registry import read_splits
from haa_plugin.io.image import read_image
from haa_plugin.layers import boxes, pixels
from haa_plugin.partial.aligner import Aligner
from haa_plugin.transforms import crops

MIN_MEAN_IOUS = {"area50": 0.78, "area25": 0.69, "upper": 0.75, "legs": 0.75, "whole": 0.85}


@pytest.mark.real_data
def test_aligner_locates_real_crops():
    images = [read_image(sample.path) for sample in read_splits("market1501", os.environ["HAA_DATA"]).query[::6]]
    for name, target_boxes in crops.sample_evaluation_boxes(len(images), np.random.default_rng(0)).items():
        expected = crops.round_boxes(target_boxes, images)
        actual = Aligner().locate(pixels.normalize_pixels(crops.render_crops(images, expected, (256, 128))))
        assert boxes.compute_iou(actual, torch.from_numpy(expected).float()).mean() > MIN_MEAN_IOUS[name]
