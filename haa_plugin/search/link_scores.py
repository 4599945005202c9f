"""The similarity score of two tracklets, and its threshold. Both adapt to a site without labels."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from haa_plugin.search.link_neighbors import Neighbors, find_neighbors, normalize_rows, sample_rows

CHUNK_SIZE = 2048
SAMPLE_SIZE = 1024
DUPLICATE_SIMILARITY = 0.6
"""Tracklets this similar count as one in the site's statistics, so that a frequent identity does not dominate them."""
PRIOR_COUNT = 10
"""A mean of this many distinct tracklets is subtracted at half weight, since it is partly their own appearance."""
DENSITY_NEIGHBOR_COUNT = 3
OFFSET_RANGE = (-0.05, 0.05)
"""Without limits, people who are seen once would attract each other, and frequent identities would be split."""
MIN_IMPOSTOR_PAIR_COUNT = 30
MIN_DISTINCT_COUNT = 20
EXPECTED_IMPOSTOR_COUNT = 0.4
"""The number of impostors per tracklet that a normal distribution puts above the site's threshold."""
PRIOR_STANDARD_DEVIATION = 0.17
PRIOR_PAIR_COUNT = 100
"""The impostor scores of the validation sets, whose mean is 0, stabilize an estimate with the weight of these pairs."""
MIN_THRESHOLD = 0.4
MAX_THRESHOLD = 0.95
PACKAGED_THRESHOLD = 0.6
UNCENTERED_THRESHOLD = 0.65
"""Replaces ``PACKAGED_THRESHOLD`` to the degree that a site has too few tracklets to subtract their mean."""
BEST_MATCH_FRACTION = 0.65
BEST_MATCH_SAMPLE_SIZE = 256


@dataclass(frozen=True)
class ScoreModel:
    """The score of tracklets i and j is ``features[i] @ features[j] - offsets[i] - offsets[j]``.

    It is cross-domain similarity local scaling (Conneau et al. 2018), on features less their camera's mean. Since it is
    bilinear, the mean score between two clusters is the score of their mean features and offsets.

    Attributes:
        features: (N, D) unit vectors.
        offsets: (N,) penalties, which are positive for tracklets that resemble many others.
        distinct_count: The number of dissimilar tracklets in a sample of ``SAMPLE_SIZE``.
        neighbors: The nearest neighbors of ``features``.
    """

    features: np.ndarray
    offsets: np.ndarray
    distinct_count: int
    neighbors: Neighbors

    def score_pairs(self, pairs: np.ndarray) -> np.ndarray:
        """Return the (P,) scores of (P, 2) indices."""
        return np.vecdot(self.features[pairs[:, 0]], self.features[pairs[:, 1]]) - self.offsets[pairs].sum(1)


class LinkThreshold(NamedTuple):
    """The mean score above which two clusters are merged.

    Attributes:
        value: The score.
        source: ``"site"`` if it was estimated from overlapping tracklets, ``"packaged"`` or ``"argument"``.
        impostor_pair_count: The number of sampled pairs that overlap in time on one camera.
    """

    value: float
    source: str
    impostor_pair_count: int

    def __str__(self) -> str:
        pairs = f"{self.impostor_pair_count} pairs of tracklets that overlap in time"
        origin = {
            "site": f"estimated from {pairs}",
            "packaged": f"the conservative default, because the site is too small for an estimate ({pairs})",
            "argument": "as specified",
        }
        return f"Score threshold {self.value:.2f}: {origin[self.source]}."


def fit_score_model(features: np.ndarray, camera_indices: np.ndarray) -> ScoreModel:
    """Subtract the site's and each camera's mean, and measure the density around each tracklet.

    Args:
        features: (N, D) features, with N >= 1. They are not modified.
        camera_indices: (N,) integers.

    Returns:
        The scores of these tracklets.
    """
    features = normalize_rows(features.astype(np.float32))
    sample = sample_rows(len(features), SAMPLE_SIZE)
    duplicate_counts = (features[sample] @ features[sample].T > DUPLICATE_SIMILARITY).sum(1).clip(min=1)
    site_mean = np.average(features[sample], 0, 1 / duplicate_counts).astype(np.float32)
    distinct_count = int(_group_duplicates(features[sample], site_mean).max()) + 1
    site_weight = _get_weight(distinct_count)
    for camera_index in np.unique(camera_indices):
        rows = np.flatnonzero(camera_indices == camera_index)
        camera_features = features[rows[sample_rows(len(rows), SAMPLE_SIZE // 4)]]
        camera_labels = _group_duplicates(camera_features, site_mean)
        camera_mean = _average_groups(camera_features, camera_labels).mean(0)
        camera_weight = _get_weight(int(camera_labels.max()))
        mean = site_weight * (camera_weight * camera_mean + (1 - camera_weight) * site_mean)
        for start in range(0, len(rows), CHUNK_SIZE):
            features[rows[start : start + CHUNK_SIZE]] -= mean
    normalize_rows(features)

    neighbors = find_neighbors(features)
    offsets = np.zeros(len(features), np.float32)
    if distinct_count >= MIN_DISTINCT_COUNT:
        densities = neighbors.similarities[:, :DENSITY_NEIGHBOR_COUNT].mean(1)
        offsets = ((densities - densities.mean()) / 2).clip(*OFFSET_RANGE)
    return ScoreModel(features, offsets, distinct_count, neighbors)


def _get_weight(distinct_count: int) -> float:
    return distinct_count**2 / (distinct_count**2 + PRIOR_COUNT**2)


def _group_duplicates(features: np.ndarray, site_mean: np.ndarray) -> np.ndarray:
    if len(features) == 1:
        return np.zeros(1, int)
    centered = normalize_rows(features - site_mean)
    tree = linkage(squareform((1 - centered @ centered.T).clip(min=0), checks=False), "average")
    return fcluster(tree, 1 - DUPLICATE_SIMILARITY, "distance") - 1


def _average_groups(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.stack([features[labels == label].mean(0) for label in range(labels.max() + 1)])


def estimate_threshold(model: ScoreModel, camera_indices: np.ndarray, impostor_pairs: np.ndarray) -> LinkThreshold:
    """Estimate the threshold from known impostors or, if there are too few, return the packaged one.

    Args:
        model: The scores of N tracklets.
        camera_indices: (N,) integers.
        impostor_pairs: (P, 2) indices of tracklets that overlap in time on one camera.

    Returns:
        The threshold. A sample of impostors rarely reaches the relevant tail, so a normal distribution extrapolates it.
    """
    scores = model.score_pairs(impostor_pairs)
    if len(scores) >= MIN_IMPOSTOR_PAIR_COUNT and model.distinct_count >= MIN_DISTINCT_COUNT:
        source = "site"
        z_score = -NormalDist().inv_cdf(EXPECTED_IMPOSTOR_COUNT / len(model.features))
        estimates = (scores.mean() + z_score * scores.std(ddof=1), z_score * PRIOR_STANDARD_DEVIATION)
        value = max(MIN_THRESHOLD, np.average(estimates, weights=(len(scores), PRIOR_PAIR_COUNT)))
    else:
        source = "packaged"
        value = np.interp(_get_weight(model.distinct_count), [0, 1], [UNCENTERED_THRESHOLD, PACKAGED_THRESHOLD])
        value = scores.max(initial=value)
    # Where genuine pairs score far above the impostors, a higher threshold costs no recall.
    value = max(value, BEST_MATCH_FRACTION * _estimate_best_match_score(model, camera_indices))
    return LinkThreshold(min(float(value), MAX_THRESHOLD), source, len(scores))


def _estimate_best_match_score(model: ScoreModel, camera_indices: np.ndarray) -> float:
    """Return the median score of a tracklet's best match on another camera, or -inf with one camera."""
    rows = sample_rows(len(model.features), BEST_MATCH_SAMPLE_SIZE)
    scores = model.features[rows] @ model.features.T
    scores -= model.offsets
    scores[camera_indices[rows, None] == camera_indices] = -np.inf
    return float(np.median(scores.max(1) - model.offsets[rows]))
