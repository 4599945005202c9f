"""Rewrites of timm's ViT blocks that keep their output and remove nodes from the exported graph.

They are applied to modules because ONNX Runtime's transformer optimizer fails on a graph with ``Gelu`` nodes.
"""

from typing import Any

import torch
from timm.layers import Attention, LayerScale, Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from haa_plugin.inference.quantization import SmoothedLinear


class _ExportAttention(nn.Module):
    """Self-attention whose query weights include the softmax scale."""

    def __init__(self, attention: Any, use_contrib_operator: bool) -> None:
        super().__init__()
        self.qkv = attention.qkv
        self.proj = attention.proj
        self.head_count = attention.num_heads
        self.use_contrib_operator = use_contrib_operator

    def forward(self, tokens: Tensor, attn_mask: None = None, is_causal: bool = False) -> Tensor:
        if attn_mask is not None or is_causal:
            raise NotImplementedError("masked attention cannot be converted")
        projections = self.qkv(tokens)
        if self.use_contrib_operator:
            inputs = projections.chunk(3, 2)
            attended = torch.onnx.ops.symbolic(
                "com.microsoft::MultiHeadAttention",
                inputs,
                {"num_heads": self.head_count, "scale": 1.0},
                dtype=tokens.dtype,
                shape=inputs[0].shape,
                version=1,
            )
            return self.proj(attended)
        queries, keys, values = projections.unflatten(2, (3 * self.head_count, -1)).transpose(1, 2).chunk(3, 1)
        attended = (queries @ keys.transpose(2, 3)).softmax(3) @ values
        return self.proj(attended.transpose(1, 2).flatten(2))


@torch.no_grad()
def fuse_transformer_blocks(model: nn.Module, *, use_contrib_operators: bool = False) -> None:
    """Fold the LayerScale, softmax and SmoothQuant scales of each plain ViT block into its weights, in place.

    Args:
        model: A model in evaluation mode. Blocks with any other structure are not changed.
        use_contrib_operators: Whether attention becomes ONNX Runtime's ``MultiHeadAttention`` node. The model can
            then only be exported, not run.
    """
    for block in filter(_is_plain_block, list(model.modules())):
        _fuse_block(block, use_contrib_operators)


def _is_plain_block(block: Any) -> bool:
    if type(block) is not Block or type(block.attn) is not Attention or type(block.mlp) is not Mlp:
        return False
    attention: Any = block.attn
    norms: list[Any] = [block.norm1, block.norm2]
    optional_layers = [getattr(attention, name, None) for name in ("q_norm", "k_norm", "norm", "gate")]
    linear_layers = [attention.qkv, attention.proj, block.mlp.fc1, block.mlp.fc2]
    return (
        all(isinstance(norm, nn.LayerNorm) and norm.elementwise_affine for norm in norms)
        and all(layer is None or type(layer) is nn.Identity for layer in optional_layers)
        and all(type(layer) in (nn.Linear, SmoothedLinear) for layer in linear_layers)
        and all(type(layer) in (nn.Identity, LayerScale) for layer in (block.ls1, block.ls2))
    )


def _fuse_block(block: Any, use_contrib_operators: bool) -> None:
    attention = block.attn
    channel_count = attention.num_heads * attention.head_dim
    attention.qkv = _fold_smoothing(attention.qkv, block.norm1)
    # Attention mixes tokens and not channels, so a scale on its output equals the same scale on the values.
    attention.proj = _fold_smoothing(attention.proj, attention.qkv, slice(2 * channel_count, None))
    block.mlp.fc1 = _fold_smoothing(block.mlp.fc1, block.norm2)
    _scale_outputs(attention.qkv, torch.full((channel_count,), attention.scale), slice(channel_count))
    for name, linear in (("ls1", attention.proj), ("ls2", block.mlp.fc2)):
        if isinstance(layer_scale := getattr(block, name), LayerScale):
            # fc2 keeps its smoothing scale, which cannot move across the activation.
            _scale_outputs(linear.linear if isinstance(linear, SmoothedLinear) else linear, layer_scale.gamma)
            setattr(block, name, nn.Identity())
    block.attn = _ExportAttention(attention, use_contrib_operators)


def _fold_smoothing(layer: nn.Module, producer: nn.Module, channels: slice = slice(None)) -> nn.Module:
    """Move the input scale of ``layer`` into ``channels`` of the output of ``producer``, and return the bare layer."""
    if not isinstance(layer, SmoothedLinear):
        return layer
    _scale_outputs(producer, layer.scale, channels)
    return layer.linear


def _scale_outputs(layer: Any, scale: Tensor, channels: slice = slice(None)) -> None:
    """Multiply the output ``channels`` of a linear layer or a LayerNorm by ``scale``."""
    layer.weight[channels] *= scale if layer.weight.ndim == 1 else scale[:, None]
    if layer.bias is not None:
        layer.bias[channels] *= scale
