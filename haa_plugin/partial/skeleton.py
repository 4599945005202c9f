"""The 14 joints of the Partial Matching Net, and conversions to them."""

from typing import NamedTuple

import torch
from torch import Tensor

JOINT_NAMES = (
    "head", "neck",
    "right_shoulder", "right_elbow", "right_wrist", "left_shoulder", "left_elbow", "left_wrist",
    "right_hip", "right_knee", "right_ankle", "left_hip", "left_knee", "left_ankle",
)  # fmt: skip
HEAD = 0
NECK = 1
SHOULDERS = [2, 5]
HIPS = [8, 11]
RIGHT = [2, 3, 4, 8, 9, 10]
LEFT = [5, 6, 7, 11, 12, 13]
MIRRORED = [0, 1, 5, 6, 7, 2, 3, 4, 11, 12, 13, 8, 9, 10]
BONES = ((0, 1), (1, 2), (2, 3), (3, 4), (1, 5), (5, 6), (6, 7), (1, 8), (8, 9), (9, 10), (1, 11), (11, 12), (12, 13))

# By skeleton size: for each of the 14 joints, the source points that are averaged. The head is the face center.
_SOURCE_INDICES = {
    14: [[k] for k in range(14)],
    17: [[0, 1, 2, 3, 4], [5, 6], [6], [8], [10], [5], [7], [9], [12], [14], [16], [11], [13], [15]],  # COCO
    18: [[0, 14, 15, 16, 17], *([k] for k in range(1, 14))],  # OpenPose
}
SKELETON_SIZES = tuple(_SOURCE_INDICES)


class Joints(NamedTuple):
    points: Tensor
    """(N, 14, 2) x and y in normalized image coordinates. Joints outside the image lie outside [0, 1]."""
    confidence: Tensor
    """(N, 14) in [0, 1]. A missing joint has 0."""


def select_joints(values: Tensor, indices: list[int]) -> Tensor:
    """Return ``values[:, indices]``, without the GPU synchronization that indexing by a list causes."""
    return torch.stack([values[:, index] for index in indices], 1)


def to_joints(points: Tensor, confidence: Tensor) -> Joints:
    """Convert keypoints to the 14 joints.

    Args:
        points: (N, K, 2) keypoints of a 14-point, COCO (K = 17) or OpenPose (K = 18) skeleton.
        confidence: (N, K) confidences, 0 for a missing keypoint.

    Returns:
        For each joint, the mean of its detected source points and their maximum confidence.
    """
    is_detected = (confidence > 0).to(points.dtype)
    means = []
    max_confidences = []
    for group in _SOURCE_INDICES[points.shape[1]]:
        weight = is_detected[:, group, None]
        means.append((points[:, group] * weight).sum(1) / weight.sum(1).clamp(min=1))
        max_confidences.append(confidence[:, group].amax(1))
    return Joints(torch.stack(means, 1), torch.stack(max_confidences, 1))


def compute_head_shoulder_boxes(joints: Joints, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Derive head-shoulder boxes from joints.

    With T the height from the neck to the mean hip, a box spans 0.68 T above the neck to 0.28 T below it, and
    0.62 T on either side of the midpoint of neck and face.

    Args:
        joints: The joints of N images.
        sizes: (N, 2) image widths and heights in pixels.

    Returns:
        (N, 4) boxes clipped to the image, and an (N,) validity mask. A box is valid if the head, the neck, both
        shoulders and a hip are detected, and T is at least 15 pixels.
    """
    points = joints.points * sizes[:, None]
    is_detected = joints.confidence > 0
    has_hip = select_joints(is_detected, HIPS)
    hip_y = (select_joints(points, HIPS)[..., 1] * has_hip).sum(1) / has_hip.sum(1).clamp(min=1)
    neck_y = points[:, NECK, 1]
    center_x = (points[:, HEAD, 0] + points[:, NECK, 0]) / 2
    torso = hip_y - neck_y
    box = torch.stack(
        [center_x - 0.62 * torso, neck_y - 0.68 * torso, center_x + 0.62 * torso, neck_y + 0.28 * torso], 1
    )
    is_valid = select_joints(is_detected, [HEAD, NECK, *SHOULDERS]).all(1) & has_hip.any(1) & (torso >= 15 - 1e-3)
    return (box / sizes.repeat(1, 2)).clamp(0, 1), is_valid
