"""Pooling of frame features."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from haa_plugin.inference.pooling import pool_features


def normalize_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def pool_naively(features):
    directions = normalize_rows(features)
    weights = np.ones(len(features))
    for _ in range(2 if len(features) > 1 else 0):
        weighted = directions * weights[:, None]
        other_means = [normalize_rows(np.delete(weighted, index, 0).sum(0)) for index in range(len(features))]
        weights = np.maximum((directions * other_means).sum(1), 0.05)
    return normalize_rows(weights @ directions) * np.linalg.norm(features, axis=1).mean()


@given(st.lists(st.integers(0, 6), min_size=1, max_size=30), st.sampled_from([8, 20_000]))
def test_pool_features_matches_naive_implementation(labels, dim):
    group_ids = np.unique(labels, return_inverse=True)[1]
    features = np.random.default_rng(0).normal(0.5, 1, (len(labels), dim))
    expected = [pool_naively(features[group_ids == group]) for group in range(group_ids.max() + 1)]
    assert np.allclose(pool_features(features, group_ids), expected, rtol=0, atol=1e-9)


def test_pool_features_downweights_outliers():
    rng = np.random.default_rng(0)
    centers = normalize_rows(rng.normal(size=(200, 64)))
    frames = normalize_rows(centers[:, None] + 0.08 * rng.normal(size=(200, 8, 64)))
    frames[:, :3] = normalize_rows(rng.normal(size=(200, 3, 64)))
    pooled_features = pool_features(frames.reshape(-1, 64), np.arange(200).repeat(8))
    mean_cosine = np.vecdot(normalize_rows(frames.mean(1)), centers).mean()
    assert np.vecdot(pooled_features, centers).mean() > mean_cosine + 0.04


def test_pool_features_ignores_order_and_keeps_scale_and_dtype():
    features = np.random.default_rng(0).random((8, 64), np.float32)
    np.testing.assert_allclose(pool_features(3 * features[::-1]), 3 * pool_features(features), rtol=1e-5)
    assert pool_features(features).dtype == np.float32


@pytest.mark.parametrize("frame_count", [1, 2])
def test_pool_features_is_plain_mean_for_up_to_two_frames(frame_count):
    features = normalize_rows(np.random.default_rng(0).random((frame_count, 64)))
    np.testing.assert_allclose(pool_features(features)[0], normalize_rows(features.sum(0)))
