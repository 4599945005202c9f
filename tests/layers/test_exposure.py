import pytest
import torch

from haa_plugin.layers import pixels
from haa_plugin.layers.exposure import AutoExposure


@pytest.fixture
def scene():
    """Black clothing below a well-lit head."""
    scene = torch.full((1, 3, 128, 64), 20.0)
    scene[:, :, :32] = torch.tensor([200.0, 180, 90])[:, None, None]
    return scene


def test_exposure_preserves_well_lit_black_clothing(scene):
    assert torch.equal(AutoExposure()(pixels.normalize_pixels(scene)), pixels.normalize_pixels(scene))


@pytest.mark.parametrize("gain", [0.1, 0.5])
def test_exposure_inverts_dimming(scene, gain):
    restored = 255 * pixels.denormalize_pixels(AutoExposure()(pixels.normalize_pixels(scene * gain)))
    torch.testing.assert_close(restored, scene * 0.6 * 255 / 200, atol=0.01, rtol=0)


def test_exposure_is_finite_on_a_black_image(scene):
    assert AutoExposure()(pixels.normalize_pixels(scene * 0)).isfinite().all()
