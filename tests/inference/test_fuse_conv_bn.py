"""Fusion of convolutions and BatchNorms."""

import pytest
import torch
from torch import nn

from haa_plugin.inference.fuse_conv_bn import fuse_conv_bn
from helpers import update_bn_statistics


class PartlyFusableNetwork(nn.Module):
    """One fusable pair, then a convolution with two consumers, one with an activation, and one that is called twice."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(3, 3, 1) for _ in range(4))
        self.norms = nn.ModuleList(nn.BatchNorm2d(3) for _ in range(4))

    def forward(self, x):
        x = self.norms[0](self.convs[0](x))
        shared = self.convs[1](x)
        x = self.norms[1](shared) + shared
        x = self.norms[2](self.convs[2](x).relu_())
        return self.norms[3](self.convs[3](x)) + self.convs[3](x)


@pytest.fixture
def model(images):
    return update_bn_statistics(PartlyFusableNetwork(), images)


def test_fuse_conv_bn_fuses_only_sole_consumer(model, images):
    assert [isinstance(norm, nn.Identity) for norm in fuse_conv_bn(model, images).norms] == [True, False, False, False]


def test_fuse_conv_bn_preserves_output(model, images):
    torch.testing.assert_close(fuse_conv_bn(model, images)(images), model(images), atol=1e-4, rtol=1e-4)
