"""LoRA (Hu et al. 2022): the pretrained weights are frozen, and a low-rank update to them is trained."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class LoRALinear(nn.Module):
    """A linear layer whose weight is ``frozen + up @ down``, without the paper's alpha / r scale.

    Args:
        layer: The pretrained layer, which this one equals at initialization. Its bias stays trainable.
        rank: The rank of the update.
    """

    frozen: Tensor

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.register_buffer("frozen", layer.weight.detach())
        self.bias = layer.bias
        self.down = nn.Parameter(torch.empty(rank, layer.in_features))
        self.up = nn.Parameter(torch.zeros(layer.out_features, rank))
        nn.init.kaiming_uniform_(self.down, a=5**0.5)

    @property
    def weight(self) -> Tensor:
        return self.frozen + self.up @ self.down

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda:  # on a GPU, extra passes over the activations cost more than the full matrix's gradient
            return F.linear(x, self.weight, self.bias)
        return F.linear(x, self.frozen, self.bias) + F.linear(F.linear(x, self.down), self.up)

    @torch.no_grad()
    def to_linear(self) -> nn.Linear:
        """Return an equivalent ``nn.Linear`` with the update merged into its weight."""
        layer = nn.Linear(self.frozen.shape[1], self.frozen.shape[0], device="meta")
        layer.weight = nn.Parameter(self.weight)
        layer.bias = self.bias
        return layer


def apply_lora(network: nn.Module, rank: int) -> None:
    """Replace every linear layer with a LoRA layer, and freeze convolutions and the position embedding.

    Normalization layers and biases stay trainable. Frozen parameters become buffers, because torchreid unfreezes
    every parameter each epoch.

    Args:
        network: The network to modify in place.
        rank: The rank of each update.
    """
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear):
                setattr(parent, name, LoRALinear(layer, rank))
            elif isinstance(layer, nn.Conv2d):
                _convert_to_buffer(layer, "weight")
    if isinstance(getattr(network, "pos_embed", None), nn.Parameter):
        _convert_to_buffer(network, "pos_embed")


def _convert_to_buffer(module: nn.Module, name: str) -> None:
    value = getattr(module, name).detach()
    delattr(module, name)
    module.register_buffer(name, value)
