from itertools import combinations

import motmetrics
import numpy as np
import pytest

from haa_plugin import HAAError
from haa_plugin.metrics.identity import compute_identity_metrics


def generate_labels(seed):
    rng = np.random.default_rng(seed)
    pids = rng.integers(rng.integers(1, 12), size=40)
    return pids, np.where(rng.random(40) < rng.random(), pids, rng.integers(rng.integers(1, 20), size=40))


@pytest.mark.parametrize("seed", range(8))
def test_idf1_equals_py_motmetrics(seed):
    pids, identity_ids = generate_labels(seed)
    accumulator = motmetrics.MOTAccumulator(auto_id=True)
    for pid, identity_id in zip(pids, identity_ids, strict=True):
        accumulator.update([pid], [identity_id], [[0.0]])
    expected = motmetrics.metrics.create().compute(accumulator, metrics=["idf1"], return_dataframe=False)["idf1"]
    assert compute_identity_metrics(pids, identity_ids).idf1 == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_pair_metrics_equal_an_enumeration_of_pairs(seed):
    pids, identity_ids = generate_labels(seed)
    genuine, linked = (
        {(first, second) for first, second in combinations(range(40), 2) if labels[first] == labels[second]}
        for labels in (pids, identity_ids)
    )
    expected = (len(genuine & linked) / len(linked), len(genuine & linked) / len(genuine))
    assert compute_identity_metrics(pids, identity_ids)[1:] == pytest.approx(expected)


def test_identity_metrics_are_perfect_for_correct_singletons():
    assert compute_identity_metrics(["a", "b"], [5, 3]) == (1, 1, 1)


def test_identity_metrics_reject_different_lengths():
    with pytest.raises(HAAError, match=r"got \(2,\) and \(1,\)"):
        compute_identity_metrics([1, 2], [1])
