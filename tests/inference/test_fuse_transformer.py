"""Folding of a ViT block's scales into its weights."""

import copy

import pytest
import torch
from timm.models.vision_transformer import Block
from torch import nn

from haa_plugin.inference.fuse_conv_bn import replace_modules
from haa_plugin.inference.fuse_transformer import fuse_transformer_blocks
from haa_plugin.inference.quantization import SmoothedLinear


def build_block(**options):
    block = Block(16, num_heads=2, **options).eval().requires_grad_(False)
    for parameter in block.parameters():
        parameter.normal_(std=0.5)
    return block


def smooth_block(block):
    layers = [layer for layer in block.modules() if type(layer) is nn.Linear]
    replace_modules(block, {layer: SmoothedLinear(layer, 0.1 + 9 * torch.rand(layer.in_features)) for layer in layers})


@pytest.mark.parametrize("is_smoothed", [False, True])
@pytest.mark.parametrize("options", [{}, {"init_values": 0.1, "qkv_bias": True}, {"init_values": 0.1, "qk_norm": True}])
def test_fuse_transformer_blocks_preserves_output(options, is_smoothed):
    block = build_block(**options)
    fused_block = copy.deepcopy(block)
    if is_smoothed:
        smooth_block(fused_block)
    fuse_transformer_blocks(fused_block)
    tokens = torch.randn(3, 5, 16)
    torch.testing.assert_close(fused_block(tokens), block(tokens), atol=1e-4, rtol=1e-4)


def test_fuse_transformer_blocks_leaves_only_scale_after_activation():
    block = build_block(init_values=0.1)
    smooth_block(block)
    fuse_transformer_blocks(block)
    assert [name for name in block.state_dict() if name.endswith(("scale", "gamma"))] == ["mlp.fc2.scale"]
