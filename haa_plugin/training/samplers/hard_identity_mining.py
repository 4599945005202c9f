"""Hard identity mining (Ristani and Tomasi 2018): batching each identity with its nearest identities.

Among randomly drawn identities nearly every negative pair is easy, and gives a pairwise loss little gradient.
"""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from haa_plugin.models.reid_model import ReIDModel

CANDIDATE_COUNT = 64
"""The number of nearest identities from which an identity's hard negatives are taken."""
CHUNK_SIZE = 1024


@torch.no_grad()
def find_nearest_identities(model: ReIDModel) -> Tensor:
    """Return (identities, candidates) labels, nearest first, by the weights of the first stream's classifiers."""
    stream_name = next(name for name in model.branch_dims() if name != "fused")  # which trains only in the joint stage
    classifiers = [layer for layer in model.classifier[f"of_{stream_name}"].modules() if isinstance(layer, nn.Linear)]
    centers = torch.cat([F.normalize(classifier.weight.float()) for classifier in classifiers], 1)
    count = min(CANDIDATE_COUNT, len(centers))
    return torch.cat([(chunk @ centers.T).topk(count).indices for chunk in centers.split(CHUNK_SIZE)]).cpu()


def mine_hard_batches(
    batch_indices: Tensor,
    pids: Tensor,
    nearest_identities: Tensor,
    *,
    instance_count: int,
    hard_negative_count: int,
    rng: np.random.Generator,
) -> Tensor:
    """Reorder an epoch so that similar identities share a batch. Every image occurs as often as the sampler chose.

    Args:
        batch_indices: (steps, batch size) image indices, in consecutive groups of one identity.
        pids: (N,) labels of the training set.
        nearest_identities: The result of :func:`find_nearest_identities`.
        instance_count: The number of images in a group.
        hard_negative_count: The number of groups of near identities to put after each anchor group.
        rng: Shuffles the groups and the batches.

    Returns:
        The reordered (steps, batch size) indices.
    """
    groups = batch_indices.reshape(-1, instance_count)
    group_pids = pids.cpu()[groups[:, 0]].tolist()
    candidates = nearest_identities.tolist()
    shuffled_groups = rng.permutation(len(groups)).tolist()
    unused_groups = defaultdict(list)
    for group in reversed(shuffled_groups):
        unused_groups[group_pids[group]].append(group)
    order = []
    for group in shuffled_groups:
        anchor = group_pids[group]
        if unused_groups[anchor][-1:] == [group]:  # otherwise it has already been another anchor's negative
            negatives = [pid for pid in candidates[anchor] if pid != anchor and unused_groups[pid]]
            order += [unused_groups[pid].pop() for pid in (anchor, *negatives[:hard_negative_count])]
    batches = groups[order].view_as(batch_indices)
    return batches[rng.permutation(len(batches))]  # the last batches had the fewest candidates left
