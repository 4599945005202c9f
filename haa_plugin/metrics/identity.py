"""Agreement between predicted and true identities."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from haa_plugin.errors import HAAError


class IdentityMetrics(NamedTuple):
    """Fractions from 0 to 1.

    Attributes:
        idf1: The fraction of items that the best one-to-one mapping of identities gets right (Ristani et al. 2016).
        pair_precision: The fraction of linked pairs that show one identity; 1 if no pair is linked.
        pair_recall: The fraction of genuine pairs that are linked; 1 if there is none.
    """

    idf1: float
    pair_precision: float
    pair_recall: float


def compute_identity_metrics(pids: ArrayLike, identity_ids: ArrayLike) -> IdentityMetrics:
    """Score a partition of items, such as tracklets, each of which counts once.

    Args:
        pids: (N,) true identities, with N >= 1.
        identity_ids: (N,) predicted identities.

    Returns:
        IDF1, and the precision and recall of pairs.

    Raises:
        HAAError: If the arguments are empty or differ in shape.
    """
    if np.ndim(pids) != 1 or np.shape(pids) != np.shape(identity_ids) or not np.size(pids):
        raise HAAError(
            f"pids and identity_ids must have one shape (N,) with N >= 1, got {np.shape(pids)} and "
            f"{np.shape(identity_ids)}"
        )
    rows = np.unique(pids, return_inverse=True)[1]
    columns = np.unique(identity_ids, return_inverse=True)[1]
    counts = sparse.csr_array((np.ones(len(rows)), (rows, columns)))
    # A dummy column per row makes a full matching exist. Adding 1 to every edge keeps the dummy weights non-zero.
    graph = sparse.hstack([counts + counts.sign(), sparse.eye_array(counts.shape[0])], format="csr")
    matched_rows, matched_columns = min_weight_full_bipartite_matching(graph, maximize=True)
    correct_count = graph[matched_rows, matched_columns].sum() - counts.shape[0]
    correct_pairs, linked_pairs, genuine_pairs = (
        float(sizes @ (sizes - 1)) for sizes in (counts.data, counts.sum(0), counts.sum(1))
    )
    return IdentityMetrics(
        idf1=float(correct_count / len(rows)),
        pair_precision=correct_pairs / linked_pairs if linked_pairs else 1.0,
        pair_recall=correct_pairs / genuine_pairs if genuine_pairs else 1.0,
    )
