import pytest

from haa_plugin.checkpoint.auxiliary import load_auxiliary_model
from haa_plugin.layers import boxes
from haa_plugin.layers.localizer import Localizer
from helpers import as_batch


@pytest.mark.parametrize("size", [(384, 128), (256, 128), (100, 37)])
def test_bundled_localizer_finds_heads_at_any_input_size(size, synthetic_images):
    predicted = load_auxiliary_model("localizer", Localizer).locate(as_batch(synthetic_images.images, size))
    assert boxes.compute_iou(predicted, synthetic_images.boxes).mean() > 0.87
