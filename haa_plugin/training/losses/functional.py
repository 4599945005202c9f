"""Loss functions: HAA's equations, CosFace and the circle loss. They compute in float32 for any input dtype."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

MASKED_LOGIT = -1e4
"""Finite, so that a fully masked row contributes nothing and has no NaN gradient."""


def identity_loss(logits: Sequence[Tensor], pids: Tensor, smoothing: float = 0.1) -> Tensor:
    """Compute the cross-entropy (HAA equation 8), with label smoothing and as a mean instead of a sum.

    Args:
        logits: (N, num_classes) logits of each classifier.
        pids: (N,) identity labels.
        smoothing: The label smoothing.

    Returns:
        The mean over classifiers and images.
    """
    return F.cross_entropy(torch.cat(list(logits)).float(), pids.repeat(len(logits)), label_smoothing=smoothing)


def compute_cosface_logits(cosines: Tensor, pids: Tensor, margin: float, scale: float = 32) -> Tensor:
    """Compute the logits of CosFace (Wang et al. 2018).

    Args:
        cosines: (N, num_classes) cosines between features and class weights.
        pids: (N,) identity labels.
        margin: The value that is subtracted from the target class's cosine.
        scale: The inverse temperature.

    Returns:
        (N, num_classes) logits.
    """
    is_target = pids[:, None] == torch.arange(cosines.shape[1], device=pids.device)
    return scale * (cosines.float() - margin * is_target)


def triplet_loss(features: Sequence[Tensor], pids: Tensor, margin: float) -> Tensor:
    """Compute the batch-hard triplet loss (HAA equation 9), as a mean instead of a sum.

    Args:
        features: (N, D) features of each head.
        pids: (N,) identity labels.
        margin: The margin, in Euclidean distance.

    Returns:
        The mean over heads and anchors. An anchor without a negative contributes 0.
    """
    gram = torch.stack([feature.float() @ feature.float().T for feature in features])
    squared_norms = gram.diagonal(dim1=1, dim2=2)
    distances = (squared_norms[:, :, None] + squared_norms[:, None] - 2 * gram).clamp(min=1e-6).sqrt()
    is_positive = pids[:, None] == pids
    hardest_positive = distances.masked_fill(~is_positive, 0).amax(2)
    hardest_negative = distances.masked_fill(is_positive, torch.inf).amin(2)
    return F.relu(margin + hardest_positive - hardest_negative).mean()


def circle_loss(feature: Tensor, pids: Tensor, margin: float = 0.25, scale: float = 32) -> Tensor:
    """Compute the pairwise circle loss (Sun et al. 2020), on the cosines that retrieval ranks by.

    Args:
        feature: (N, D) features.
        pids: (N,) identity labels.
        margin: The relaxation margin m.
        scale: The scale gamma.

    Returns:
        The mean over anchors. An anchor without a positive or without a negative contributes 0.
    """
    normalized = F.normalize(feature.float())
    cosines = normalized @ normalized.T
    is_positive = pids[:, None] == pids
    is_diagonal = torch.eye(len(pids), dtype=torch.bool, device=pids.device)
    positive_logits = scale * (1 + margin - cosines.detach()).relu() * (1 - margin - cosines)
    negative_logits = scale * (margin + cosines.detach()).relu() * (cosines - margin)
    positive_term = positive_logits.masked_fill(~is_positive | is_diagonal, MASKED_LOGIT).logsumexp(1)
    negative_term = negative_logits.masked_fill(is_positive, MASKED_LOGIT).logsumexp(1)
    return F.softplus(positive_term + negative_term).mean()


def affinity_loss(student: Tensor, teacher: Tensor, temperature: float = 0.1) -> Tensor:
    """Compute KL(teacher || student) between each image's softmax similarities to the rest of the batch.

    Args:
        student: (N, Ds) L2-normalized features.
        teacher: (N, Dt) L2-normalized features.
        temperature: The softmax temperature.

    Returns:
        The mean over images.
    """
    is_diagonal = torch.eye(len(student), dtype=torch.bool, device=student.device)
    student_log_probs, teacher_log_probs = (
        (features @ features.T / temperature).masked_fill(is_diagonal, MASKED_LOGIT).log_softmax(1)
        for features in (student, teacher)
    )
    return F.kl_div(student_log_probs, teacher_log_probs, reduction="batchmean", log_target=True)


def box_loss(boxes: Tensor, targets: Tensor) -> Tensor:
    """Compute half the mean squared distance between (N, 4) ``boxes`` and ``targets`` (HAA equation 10)."""
    return (boxes.float() - targets).square().sum(1).mean() / 2
