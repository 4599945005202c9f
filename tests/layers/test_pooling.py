import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from haa_plugin.layers.pooling import GeM, split_stripes


@pytest.mark.parametrize("p", [1.0, 3.0, 7.5])
def test_gem_matches_the_generalized_mean(p):
    maps = torch.rand(2, 5, 4, 3) + 0.01
    torch.testing.assert_close(GeM(p)(maps), maps.pow(p).mean((2, 3)).pow(1 / p))


@pytest.mark.parametrize("scale", [0.0, 6e4])
def test_gem_has_finite_gradients_at_fp16_extremes(scale):
    pooling = GeM(12.0)
    maps = (torch.rand(2, 5, 4, 3) * scale).half().requires_grad_()
    pooling(maps).sum().backward()
    assert maps.grad.isfinite().all()
    assert pooling.p.grad.isfinite().all()


@given(st.integers(1, 30), st.integers(1, 6))
def test_split_stripes_covers_every_row(height, count):
    stripes = split_stripes(torch.arange(height).view(1, 1, -1, 1), count)
    assert len(stripes) == count
    assert all(stripe.numel() for stripe in stripes)
    assert set(torch.cat(stripes, 2).flatten().tolist()) == set(range(height))
