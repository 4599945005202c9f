"""Metrics that use one threshold for all queries, accumulated over blocks of sorted distances."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

FALSE_ACCEPT_RATE = 0.001
FALSE_ALARM_RATE = 0.1


class _Distances(NamedTuple):
    genuine: np.ndarray
    evaluated_genuine: np.ndarray
    nearest_genuine: np.ndarray
    nearest_impostor: np.ndarray


class OpenSetAccumulator:
    """Accumulates the true accept rate and the detection and identification rate.

    Only the smallest distances can be below the threshold, so only those are kept.

    Args:
        pair_count: The number of query-gallery pairs.
        genuine_count: The number of those that show one identity.
    """

    def __init__(self, pair_count: int, genuine_count: int) -> None:
        self.max_false_accepts = int(FALSE_ACCEPT_RATE * (pair_count - genuine_count))
        self.keep_count = self.max_false_accepts + genuine_count + 1
        self.distance_bound = np.inf
        self.smallest_distances: list[np.ndarray] = []
        self.blocks: list[_Distances] = []

    def add(
        self, sorted_distances: Tensor, genuine_distances: Tensor, is_valid: Tensor, is_evaluated: Tensor, ranks: Tensor
    ) -> None:
        """Add a block of Q queries.

        Args:
            sorted_distances: (Q, G) distances to the gallery, in ascending order.
            genuine_distances: (Q, K) padded distances to the images of each query's identity.
            is_valid: (Q, K) mask that is False for padding.
            is_evaluated: (Q, K) mask of the genuine pairs that the protocol counts.
            ranks: (Q, K) indices of `genuine_distances` in `sorted_distances`.
        """
        bounds = torch.full_like(sorted_distances[:, :1], self.distance_bound)
        column_count = int(torch.searchsorted(sorted_distances, bounds).max())
        self.smallest_distances.append(sorted_distances[:, :column_count].cpu().numpy().flatten())
        if sum(map(len, self.smallest_distances)) > 2 * self.keep_count:
            smallest = np.partition(np.concatenate(self.smallest_distances), self.keep_count - 1)[: self.keep_count]
            self.smallest_distances = [smallest.copy()]
            self.distance_bound = float(smallest[-1])

        gallery_size = sorted_distances.shape[1]
        impostor_ranks = (ranks == torch.arange(ranks.shape[1], device=ranks.device)).sum(1, keepdim=True)
        nearest_impostor = sorted_distances.gather(1, impostor_ranks.clamp(max=gallery_size - 1))
        block = (
            genuine_distances[is_valid],
            genuine_distances[is_evaluated],
            genuine_distances.where(is_evaluated, np.inf).amin(1),
            nearest_impostor.where(impostor_ranks < gallery_size, np.inf)[:, 0],
        )
        self.blocks.append(_Distances(*(values.cpu().numpy() for values in block)))

    def compute_rates(self, first_match_ranks: np.ndarray) -> tuple[float, float]:
        """Compute both metrics.

        Args:
            first_match_ranks: (Q,) rank from 1 of each query's first correct match, or 0 if it has none.

        Returns:
            The true accept rate at `FALSE_ACCEPT_RATE`, and the detection and identification rate at
            `FALSE_ALARM_RATE`.
        """
        distances = _Distances(*map(np.concatenate, zip(*self.blocks, strict=True)))
        evaluated = distances.evaluated_genuine
        nearer_counts = np.sort(np.concatenate(self.smallest_distances)).searchsorted(evaluated, "right")
        false_accept_counts = nearer_counts - np.sort(distances.genuine).searchsorted(evaluated, "right")
        is_accepted = (false_accept_counts <= self.max_false_accepts) & (evaluated < self.distance_bound)

        false_alarm_counts = np.sort(distances.nearest_impostor).searchsorted(distances.nearest_genuine, "right")
        is_identified = (first_match_ranks == 1) & (false_alarm_counts <= FALSE_ALARM_RATE * len(first_match_ranks))
        return float(is_accepted.mean()), float(is_identified[first_match_ranks > 0].mean())
