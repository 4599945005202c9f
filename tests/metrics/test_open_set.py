"""The true accept rate and the detection and identification rate, against their definitions."""

from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import haa_plugin
from haa_plugin.metrics import distances
from helpers import make_clustered_features


@given(st.integers(0, 999), st.sampled_from([3, 40]), st.booleans())
def test_open_set_metrics_match_definitions(seed, identity_count, has_ties):
    query, gallery, *labels = make_clustered_features(identity_count, 300, 200, seed=seed, noise=0.8)
    query_pids, gallery_pids, query_cameras, gallery_cameras = labels
    if has_ties:
        query, gallery = query.round(), gallery.round()
    matrix = cdist(query, gallery, "sqeuclidean")
    is_genuine = query_pids[:, None] == gallery_pids
    is_evaluated = is_genuine & (query_cameras[:, None] != gallery_cameras)
    with pytest.MonkeyPatch.context() as patch, nullcontext() if is_evaluated.any(1).all() else pytest.warns():
        patch.setattr(distances, "BLOCK_SIZE", 1)
        scores = haa_plugin.evaluate(query, gallery, *labels)

    impostors = np.sort(matrix[~is_genuine])
    expected_tar = (matrix[is_evaluated] < impostors[len(impostors) // 1000]).mean()
    alarm_threshold = np.sort(np.where(is_genuine, np.inf, matrix).min(1))[30]
    is_identified = (scores.first_match == 1) & (np.where(is_evaluated, matrix, np.inf).min(1) < alarm_threshold)
    assert pytest.approx([expected_tar, is_identified[is_evaluated.any(1)].mean()]) == [scores.TAR, scores.DIR]
