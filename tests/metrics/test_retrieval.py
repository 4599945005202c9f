import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from torchreid.metrics import evaluate_rank

from haa_plugin import HAAError, evaluate
from haa_plugin.metrics import distances
from haa_plugin.metrics.retrieval import evaluate_distances, is_junk
from helpers import make_clustered_features

pytestmark = pytest.mark.filterwarnings("ignore:.*queries have no match")


def score_naively(query, gallery, query_pids, gallery_pids, query_cams, gallery_cams):
    """Return the average precision, inverse negative penalty and first rank of each query that has a match."""
    results = []
    for row, pid, camera in zip(cdist(query, gallery, "sqeuclidean"), query_pids, query_cams, strict=True):
        order = sorted(range(len(gallery)), key=row.__getitem__)
        order = [index for index in order if (gallery_pids[index], gallery_cams[index]) != (pid, camera)]
        if ranks := [rank for rank, index in enumerate(order, 1) if gallery_pids[index] == pid]:
            average_precision = np.mean([hit_count / rank for hit_count, rank in enumerate(ranks, 1)])
            results.append((average_precision, len(ranks) / ranks[-1], ranks[0]))
    return np.array(results)


@given(
    st.integers(1, 6),
    st.integers(1, 12),
    st.integers(1, 40),
    st.integers(0, 99),
    st.sampled_from([np.float16, np.float32, np.float64, np.int64]),
)
def test_evaluate_matches_a_naive_ranking_with_ties(identity_count, query_count, gallery_count, seed, dtype):
    query, gallery, *labels = make_clustered_features(identity_count, query_count, gallery_count, dim=2, seed=seed)
    expected = score_naively(query.round(), gallery.round(), *labels)
    assume(len(expected))
    scores = evaluate(query.round().astype(dtype), torch.from_numpy(gallery.round().astype(dtype)), *labels)
    assert (scores.mAP, scores.mINP) == pytest.approx(expected[:, :2].mean(0))
    assert scores.cmc == pytest.approx([(expected[:, 2] <= rank).mean() for rank in range(1, 51)])
    assert scores.unmatched_count == query_count - len(expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_evaluate_matches_torchreid_across_blocks(metric, monkeypatch):
    monkeypatch.setattr(distances, "BLOCK_SIZE", 1)
    query, gallery, *labels = make_clustered_features(40, 300, 700)
    matrix = cdist(query, gallery, metric)
    expected_cmc, expected_map = evaluate_rank(matrix, *labels, use_cython=False)
    for scores in (evaluate(query, gallery, *labels, metric=metric), evaluate_distances(matrix, *labels)):
        assert scores.mAP == pytest.approx(expected_map)
        assert scores.cmc == pytest.approx(expected_cmc, abs=1e-6)


def test_evaluate_is_accurate_far_from_the_origin():
    query, gallery, *labels = make_clustered_features(10, 30, 90)
    shifted = [(features + 1e4).astype(np.float32) for features in (query, gallery)]
    assert evaluate(*shifted, *labels).mAP == pytest.approx(score_naively(*shifted, *labels)[:, 0].mean(), abs=1e-4)


def test_single_shot_depends_only_on_the_seed():
    inputs = make_clustered_features(30, 300, 240, noise=1.3)
    first, repeated, reseeded = (evaluate(*inputs, single_shot=True, seed=seed).cmc for seed in (0, 0, 1))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, reseeded)


def test_single_shot_agrees_with_torchreid():
    query, gallery, *labels = make_clustered_features(30, 300, 240, noise=1.3)
    np.random.seed(0)
    expected, _ = evaluate_rank(cdist(query, gallery), *labels, max_rank=10, use_metric_cuhk03=True, use_cython=False)
    assert evaluate(query, gallery, *labels, single_shot=True, max_rank=10).cmc == pytest.approx(expected, abs=0.04)


def test_evaluate_skips_unmatched_queries_with_string_pids_and_no_cameras():
    with pytest.warns(UserWarning, match="1 of 2 queries have no match"):
        scores = evaluate([[0.0], [5.0]], [[1.0], [2.0], [3.0]], ["zoë", "max"], ["ann", "zoë", "zoë"])
    assert scores.mAP == pytest.approx((1 / 2 + 2 / 3) / 2)
    assert scores.first_match.tolist() == [2, 0]


def test_evaluate_rejects_a_single_camera():
    query, gallery, query_pids, gallery_pids, *_ = make_clustered_features(3, 4, 9)
    with pytest.raises(HAAError, match="no query has a true match"):
        evaluate(query, gallery, query_pids, gallery_pids, [0] * 4, [0] * 9)


def test_evaluate_rejects_a_label_count_mismatch():
    query, gallery, query_pids, gallery_pids, *cameras = make_clustered_features(3, 4, 9)
    with pytest.raises(HAAError, match=r"gallery_pids must have 9 entries.*got 8"):
        evaluate(query, gallery, query_pids, gallery_pids[1:], *cameras)


def test_evaluate_rejects_a_missing_label():
    with pytest.raises(HAAError, match="gallery_pids must be numbers or strings, got None"):
        evaluate([[0.0]], [[0.0], [1.0]], [1], [1, None])


def test_evaluate_rejects_nan_features():
    query, gallery, *labels = make_clustered_features(3, 4, 9)
    gallery[2, 3] = np.nan
    with pytest.raises(HAAError, match="1 of 9 gallery features are NaN"):
        evaluate(query, gallery, *labels)


@pytest.mark.parametrize(
    ("query_pids", "gallery_pids"),
    [
        ([5], [-1, 5, 6]),
        ([5.0], [-1.0, 5.0, 6.0]),
        (torch.tensor([5]), torch.tensor([-1, 5, 6], dtype=torch.int8)),
        (["5"], ["-1", "5", "6"]),
        (["5.0"], ["-1.0", "5.0", "6.0"]),
        (["0005"], ["-001", "0005", "0006"]),
        (["ann"], [" -1", "ann", "bob"]),
        (["ann"], [-1, "ann", "bob"]),
        (np.array(["ann"], object), np.array([-1, "ann", "bob"], object)),
        ([b"5"], [b"-1", b"5", b"6"]),
    ],
    ids=str,
)
def test_evaluate_skips_a_junk_nearest_neighbor(query_pids, gallery_pids):
    assert evaluate([[1, 0]], [[1, 0.1], [1, 0.2], [0, 1]], query_pids, gallery_pids, [0], [1, 1, 1]).mAP == 1


def test_is_junk_excludes_distractors_and_other_negative_pids():
    assert is_junk(["0", "1", "-2", "-10", "-11", "-1a", "-1"]).tolist() == [False] * 6 + [True]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", ["plain", "cosine", "rerank", "single_shot", "distances"])
@pytest.mark.parametrize("dtype", [int, str])
def test_evaluate_with_junk_equals_evaluate_without_it(mode, dtype):
    def compute_scores(query, gallery, query_pids, gallery_pids, *cameras):
        labels = (query_pids.astype(dtype), gallery_pids.astype(dtype), *cameras)
        if mode == "distances":
            return evaluate_distances(cdist(query, gallery), *labels)
        metric = "cosine" if mode == "cosine" else "euclidean"
        return evaluate(
            query, gallery, *labels, metric=metric, rerank=mode == "rerank", single_shot=mode == "single_shot"
        )

    inputs = make_clustered_features(12, 60, 300)
    query, gallery, query_pids, gallery_pids, *_ = inputs
    query_pids[::7] = -1
    gallery_pids[::3] = -1
    query[0] = gallery[0] = np.nan  # junk rows are not even validated
    keep_masks = [query_pids != -1, gallery_pids != -1] * 3
    expected = compute_scores(*(values[mask] for values, mask in zip(inputs, keep_masks, strict=True)))
    actual = compute_scores(*inputs)
    assert actual.to_dict(range(1, 51)) == expected.to_dict(range(1, 51))
    assert np.array_equal(actual.ap[query_pids != -1], expected.ap)
    assert np.isnan(actual.ap[::7]).all()
    assert not actual.first_match[::7].any()


@pytest.mark.parametrize(("query_pid", "gallery_pid", "name"), [(-1, 1, "query_pids"), (1, -1, "gallery_pids")])
def test_evaluate_rejects_a_split_of_only_junk(query_pid, gallery_pid, name):
    with pytest.raises(HAAError, match=f"{name} must contain a pid other than -1"):
        evaluate([[0.0]], [[0.0]], [query_pid], [gallery_pid])
