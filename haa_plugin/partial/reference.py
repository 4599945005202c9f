"""The Partial Matching Net's alignment: a mean skeleton, the three-sigma rule and a least-squares fit."""

import torch
from torch import Tensor, nn

from haa_plugin.partial.skeleton import JOINT_NAMES, LEFT, MIRRORED, RIGHT, Joints, select_joints

MAX_SIGMAS = 3
SCALE_RANGE = (0.15, 1.5)
"""The minimum and maximum height of a fitted crop, as a fraction of the canvas's height."""


def normalize_sides(joints: Joints) -> Joints:
    """Swap the left and right joints of back views. Otherwise the mean skeleton would have no width."""
    points, confidence = joints
    has_pair = (select_joints(confidence, RIGHT) > 0) & (select_joints(confidence, LEFT) > 0)
    x_offsets = (select_joints(points, RIGHT) - select_joints(points, LEFT))[..., 0]
    is_back_view = (x_offsets * has_pair).sum(1) > 0
    return Joints(
        torch.where(is_back_view[:, None, None], select_joints(points, MIRRORED), points),
        torch.where(is_back_view[:, None], select_joints(confidence, MIRRORED), confidence),
    )


class MeanSkeleton(nn.Module):
    """The (14, 2) mean joint positions on the full-body canvas, and one detector's (14,) confidence statistics."""

    points: Tensor
    confidence_mean: Tensor
    confidence_std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("points", torch.zeros(len(JOINT_NAMES), 2))
        self.register_buffer("confidence_mean", torch.ones(len(JOINT_NAMES)))
        self.register_buffer("confidence_std", torch.full((len(JOINT_NAMES),), 0.25))

    def fit_points(self, joints: Joints) -> None:
        """Set the skeleton to the mean of the ``joints`` of full-body images."""
        points, confidence = normalize_sides(joints)
        is_detected = (confidence > 0)[..., None]
        self.points.copy_((points * is_detected).sum(0) / is_detected.sum(0).clamp(min=1))

    def fit_confidence(self, joints: Joints) -> None:
        """Set the confidence statistics from the ``joints`` that a detector predicts on the training set."""
        confidence = normalize_sides(joints).confidence
        self.confidence_mean.copy_(confidence.mean(0))
        self.confidence_std.copy_(confidence.std(0, correction=0))

    def forward(self, joints: Joints, aspect: Tensor) -> tuple[Tensor, Tensor]:
        """Fit one scale and a translation from each crop's reliable joints to the mean skeleton, by least squares.

        A joint is reliable unless its confidence is more than three standard deviations *below* its mean. The
        paper's rule would also drop unusually confident joints.

        Args:
            joints: The joints of N crops, in crop coordinates.
            aspect: (N,) crop widths over heights, both in canvas coordinates: 1 for a crop of the canvas's shape.

        Returns:
            The (N, 4) boxes of the crops on the canvas, and an (N,) mask of the fits that are well determined.
        """
        points, confidence = normalize_sides(joints)
        is_reliable = (confidence > 0) & (confidence >= self.confidence_mean - MAX_SIGMAS * self.confidence_std)
        weights = is_reliable[..., None] / is_reliable.sum(1).clamp(min=1)[:, None, None]
        unit_size = torch.stack([aspect, torch.ones_like(aspect)], 1)
        source = points * unit_size[:, None]
        source_mean = (weights * source).sum(1)
        target_mean = (weights * self.points).sum(1)
        source = source - source_mean[:, None]
        target = self.points - target_mean[:, None]
        # Residuals are measured in pixels, and the canvas is half as wide as it is high.
        weights = torch.cat([weights / 4, weights], 2)
        variance = (weights * source * source).sum((1, 2))
        scale = (weights * source * target).sum((1, 2)) / variance.clamp(min=1e-6)
        is_valid = (variance > 1e-4) & (scale > 0)
        scale = scale.clamp(*SCALE_RANGE)[:, None]
        top_left = target_mean - scale * source_mean
        return torch.cat([top_left, top_left + scale * unit_size], 1), is_valid
