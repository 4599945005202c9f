"""Conversion of inputs to normalized batches."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import Compose, Normalize, Resize, ToTensor

from haa_plugin import HAAError
from haa_plugin.inference.reader import BatchReader
from haa_plugin.layers import pixels
from haa_plugin.models.config import ModelConfig


@pytest.fixture(params=[None, torch.device("cpu")], ids=["numpy", "torch"])
def reader(request):
    return BatchReader(ModelConfig(input_size=(96, 32)), 4, request.param)


def test_reader_matches_torchvision_transforms(reader, synthetic_images):
    images = [Image.fromarray(image) for image in synthetic_images.images[:6]]
    images[1] = images[1].resize((20, 50))
    transform = Compose([Resize((96, 32)), ToTensor(), Normalize(*reader.model_config.normalization)])
    batches = list(reader(images))
    assert [len(batch) for batch in batches] == [4, 2]
    expected = torch.stack([transform(image) for image in images])
    torch.testing.assert_close(torch.cat(batches), expected, atol=0.02, rtol=0)  # one gray level


def test_resize_image_does_not_change_batch(reader, synthetic_images):
    image = synthetic_images.images[0][:111, :53]
    assert torch.equal(next(reader(reader.resize_image(image))), next(reader(image)))


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1 / 255, 0), (1 / 2550, 0), (1, -116), (torch.nan, 0)])
def test_reader_rejects_unnormalized_tensor(scale, offset, reader, synthetic_images):
    with pytest.raises(HAAError, match="not normalized"):
        reader(pixels.stack_images(synthetic_images.images[:2]).float() * scale + offset)


@pytest.mark.parametrize("image", [None, np.zeros((9, 0, 3), np.uint8), Image.new("RGB", (0, 4)), np.ones((9, 4, 3))])
def test_reader_reports_index_of_invalid_image(image, reader, synthetic_images):
    with pytest.raises(HAAError, match="the image at index 5 "):
        list(reader([*synthetic_images.images[:5], image]))
    with pytest.raises(HAAError, match="the image at index 0 "):
        list(reader(image))
