import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from torchreid.utils import re_ranking

from haa_plugin.metrics import distances, rerank
from helpers import make_clustered_features


@pytest.mark.parametrize(
    ("query_count", "gallery_count", "k1", "k2"), [(150, 260, 20, 6), (20, 90, 7, 1), (2, 9, 20, 6), (1, 2, 20, 6)]
)
def test_reranking_matches_torchreid(query_count, gallery_count, k1, k2, monkeypatch):
    monkeypatch.setattr(rerank, "TILE_SIZE", 64)
    monkeypatch.setattr(distances, "BLOCK_SIZE", 1)
    query, gallery, *_ = make_clustered_features(25, query_count, gallery_count)
    matrices = [cdist(*pair, "sqeuclidean") for pair in ((query, gallery), (query, query), (gallery, gallery))]
    features = distances.as_features(query.astype(np.float32), gallery.astype(np.float32))
    actual = torch.cat(list(rerank.iterate_reranked_blocks(*features, k1, k2)))
    np.testing.assert_allclose(actual.numpy(), re_ranking(*matrices, k1=k1, k2=k2), atol=1e-5)


def test_reranking_is_finite_on_identical_features():
    assert next(rerank.iterate_reranked_blocks(torch.ones(3, 4), torch.ones(60, 4))).isfinite().all()
