import torch

from haa_plugin.layers.attention import HAN


def test_han_matches_equations_2_to_5():
    han = HAN(8)
    maps = torch.rand(8, 2, 4)
    pooled = maps.pow(3).mean((1, 2)).pow(1 / 3)
    channel_gate = torch.sigmoid(han.excite.weight @ torch.relu(han.squeeze.weight @ pooled))
    gated = maps + maps * channel_gate[:, None, None]
    channel_sum = sum(gated[channel] for channel in range(8))
    expected = gated * torch.sigmoid((channel_sum - channel_sum.mean()) / channel_sum.std(correction=0))
    torch.testing.assert_close(han(maps[None]).maps[0], expected, atol=1e-4, rtol=0)


def test_han_does_not_saturate_on_wide_maps():
    maps = torch.rand(2, 2048, 2, 8, requires_grad=True)  # channel sums near 1,000 would saturate a plain sigmoid
    attention = HAN(2048)(maps).attention
    attention[:, :, 0, 0].sum().backward()
    assert attention.std() > 0.1
    assert maps.grad.abs().max() > 1e-4
