"""The resize inside an export, against Pillow."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from haa_plugin.inference.preprocessing import PixelPreprocessor
from haa_plugin.models.config import ModelConfig


@given(height=st.integers(1, 300), width=st.integers(1, 200))
def test_pixel_preprocessor_matches_pillow_within_one_level_per_pass(height, width):
    image = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    config = ModelConfig(input_size=(42, 14), normalization=((0, 0, 0), (1 / 255,) * 3))
    actual = PixelPreprocessor(config)(torch.from_numpy(image[None]))[0].permute(1, 2, 0).round().numpy()
    errors = actual - np.array(Image.fromarray(image).resize((14, 42), Image.Resampling.BILINEAR))
    assert np.abs(errors).max() <= 2
    assert np.abs(errors).mean() < 0.2
