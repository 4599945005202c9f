"""Fusion of the global and the head-shoulder feature (HAA equation 6).

Every fusion takes an (N, Dg) global feature, an (N, Dh) head-shoulder feature and an (N, 2) visibility.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from haa_plugin.utils.precision import disable_autocast

BIAS_GAIN = 10
"""Features have zero mean, so only the bias can encode that black is rare. Unscaled, that takes many epochs."""
CUE_GAIN = 10
"""A cue's slope must change by about 1 to matter, and an optimizer changes it by about its learning rate per step."""
CUE_MOMENTUM = 0.02


class FusionOutput(NamedTuple):
    feature: Tensor
    """(N, Dg + Dh), L2-normalized."""
    weights: Tensor
    """(N, 2) weights of the global and the head-shoulder feature. Each row sums to 1."""
    clothing_logits: Tensor | None
    """(N, 2) logits of "not in black" and "in black", if the fusion is adaptive."""


def fuse_features(global_feature: Tensor, head_shoulder_feature: Tensor, weights: Tensor) -> Tensor:
    """Concatenate two weighted features (equation 6).

    Unlike in the paper, each is L2-normalized first, so that only the weights decide its contribution to a distance.

    Args:
        global_feature: (N, Dg) features.
        head_shoulder_feature: (N, Dh) features.
        weights: (N, 2) weights.

    Returns:
        (N, Dg + Dh) L2-normalized features.
    """
    weighted = [F.normalize(global_feature) * weights[:, :1], F.normalize(head_shoulder_feature) * weights[:, 1:]]
    return F.normalize(torch.cat(weighted, 1))


class FixedFusion(nn.Module):
    """Fuse with constant weights.

    Args:
        head_weight: The head-shoulder feature's weight. 0.5 is plain concatenation.
    """

    def __init__(self, head_weight: float) -> None:
        super().__init__()
        self.head_weight = head_weight

    def set_head_weight(self, head_weight: float) -> None:
        self.head_weight = head_weight

    def forward(
        self, global_feature: Tensor, head_shoulder_feature: Tensor, visibility: Tensor | None = None
    ) -> FusionOutput:
        head_weights = torch.full_like(global_feature[:, :1], self.head_weight)
        weights = torch.cat([1 - head_weights, head_weights], 1)
        return FusionOutput(fuse_features(global_feature, head_shoulder_feature, weights), weights, None)


class AdaptiveFusion(nn.Module):
    """Classify the clothing as black or not from the global feature, and map the probabilities to the two weights.

    This is the paper's adaptive attention (section 3.3), with a softmax after both layers so that the weights stay
    bounded. The classifier's input is detached, so the clothing label cannot change what the global stream learns.

    Args:
        dim: Dg, the size of the global feature.
        head_weight: The head-shoulder feature's weight at initialization.
    """

    prior: Tensor

    def __init__(self, dim: int, head_weight: float) -> None:
        super().__init__()
        self.clothing = nn.Linear(dim, 2)
        nn.init.zeros_(self.clothing.bias)
        self.gate = nn.Linear(2, 2, bias=False)
        nn.init.zeros_(self.gate.weight)
        self.register_buffer("prior", torch.zeros(2))
        self.set_head_weight(head_weight)

    def set_head_weight(self, head_weight: float) -> None:
        """Set the head-shoulder weight that a gate output of zero gives."""
        self.prior.copy_(torch.tensor([1 - head_weight, head_weight]).log())

    def forward(
        self, global_feature: Tensor, head_shoulder_feature: Tensor, visibility: Tensor | None = None
    ) -> FusionOutput:
        with disable_autocast(global_feature):
            logits = F.linear(global_feature.detach(), self.clothing.weight, BIAS_GAIN * self.clothing.bias)
            weights = (self.gate(logits.softmax(1)) + self.prior).softmax(1)
            return FusionOutput(fuse_features(global_feature, head_shoulder_feature, weights), weights, logits)


class VisibilityFusion(nn.Module):
    """Weight the streams by the visible fraction of the body and of the head, and by each feature's norm.

    This fusion is not in the paper. An occluded or blurred region gives a feature of small norm. The four cues are
    centered, so the gate learns only how images differ and the mean weight stays ``head_weight``. Without centering
    it would favor the stream that has overfitted more.

    Args:
        head_weight: The head-shoulder feature's weight for average cues.
    """

    prior: Tensor
    centre: Tensor
    """The running mean of the cues. The spelling is a state-dict key."""

    def __init__(self, head_weight: float) -> None:
        super().__init__()
        self.slopes = nn.Parameter(torch.zeros(4))
        self.register_buffer("centre", torch.tensor([1.0, 1.0, 0.0, 0.0]))
        self.register_buffer("prior", torch.zeros(()))
        self.set_head_weight(head_weight)

    def set_head_weight(self, head_weight: float) -> None:
        self.prior.copy_(torch.tensor(head_weight).logit())

    def forward(self, global_feature: Tensor, head_shoulder_feature: Tensor, visibility: Tensor) -> FusionOutput:
        """``visibility`` (N, 2) is the observed fraction of the full-body canvas and of the head-shoulder box."""
        with disable_autocast(global_feature):
            log_norms = [_compute_log_rms(global_feature), _compute_log_rms(head_shoulder_feature)]
            cues = torch.cat([visibility.float(), *log_norms], 1)
            cue_mean = self.centre
            if self.training:
                cue_mean = cues.mean(0)
                self.centre.lerp_(cue_mean, CUE_MOMENTUM)
            head_weights = (self.prior + CUE_GAIN * ((cues - cue_mean) * self.slopes).sum(1, keepdim=True)).sigmoid()
            weights = torch.cat([1 - head_weights, head_weights], 1)
            return FusionOutput(fuse_features(global_feature, head_shoulder_feature, weights), weights, None)


def _compute_log_rms(features: Tensor) -> Tensor:
    return features.detach().square().mean(1, keepdim=True).clamp(min=1e-6).log() / 2


Fusion = FixedFusion | AdaptiveFusion | VisibilityFusion
