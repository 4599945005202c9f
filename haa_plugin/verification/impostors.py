"""A calibration from impostor pairs alone, such as tracklets that overlap in time on one camera."""

import numpy as np

from haa_plugin.verification.calibration import Calibration, Point
from haa_plugin.verification.estimation import build_rate_grid

MIN_PAIR_COUNT = 100
MIN_TAIL_PAIR_COUNT = 3
"""The lowest measured rate has this many pairs below its threshold."""


def fit_impostor_calibration(
    image_distances: np.ndarray, tracklet_distances: np.ndarray, identity_count: int
) -> Calibration:
    """Fit thresholds to the quantiles of impostor distances.

    Args:
        image_distances: (P,) Euclidean distances between single images, with P >= ``MIN_PAIR_COUNT``.
        tracklet_distances: (P,) distances between pooled features.
        identity_count: The estimated number of identities in the pairs.

    Returns:
        A calibration that is not worst-case. A ``Verifier`` therefore uses it only to lower another one's threshold.
    """
    rates = build_rate_grid(MIN_TAIL_PAIR_COUNT / len(image_distances))

    def fit_distances(distances: np.ndarray) -> Calibration:
        thresholds = np.quantile(distances, rates).clip(min=1e-6)
        points = tuple(
            Point(rate=rate, threshold=threshold, true_accept=0, spread=1)
            for rate, threshold in zip(rates.tolist(), thresholds.tolist(), strict=True)
        )
        return Calibration(points=points, people=identity_count, source="overlapping tracklets")

    return fit_distances(image_distances).replace(tracklets=fit_distances(tracklet_distances))
