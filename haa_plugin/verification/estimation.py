"""Estimates of the impostor and genuine distance distributions, with confidence bounds over identities.

Pairs that share an identity are far from independent, so every bound counts identities rather than pairs.
"""

import math
from collections.abc import Iterator

import numpy as np

from haa_plugin.verification.pairs import Pairs

MIN_DECISION_IDENTITIES = 20
"""With fewer identities, a calibration supports no decision."""
MIN_SUBGROUP_IDENTITIES = 10
RATES_PER_DECADE = 8
MIN_IDENTITY_PAIRS = 3
"""A rate counts as measured if this many pairs of identities are expected below its threshold."""
NORMAL_QUANTILE = 1.645
"""The half-width of a two-sided 90 % interval, in standard errors."""
FALSE_REJECT_RATE = 0.1
COHORT_QUANTILES = (0.04, 0.2)
"""The quantiles of a query's gallery distances from which its threshold is extrapolated.

The lower one adapts to small groups of similar identities. The higher one serves small galleries, and those in which
the query's own identity has more than 4 % of the entries.
"""
MIN_QUANTILE_RANK = 3
MIN_TAIL_RATE = 1e-4


def build_rate_grid(lowest_rate: float) -> np.ndarray:
    """Return log-spaced false match rates from about `lowest_rate` to 0.5."""
    first_step = math.ceil(RATES_PER_DECADE * math.log10(min(lowest_rate, 0.1)))
    return np.append(10 ** (np.arange(first_step, -2) / RATES_PER_DECADE), 0.5)


def get_lowest_measurable_rate(identity_count: int) -> float:
    return MIN_IDENTITY_PAIRS / math.comb(identity_count, 2)


def interpolate_thresholds(rates: np.ndarray, thresholds: np.ndarray, target_rates: np.ndarray) -> np.ndarray:
    """Interpolate a threshold curve, and extend it to lower rates by the power law of its lowest two decades."""
    log_rates = np.log(rates)
    log_targets = np.log(target_rates)
    is_tail = rates <= max(100 * rates[0], rates[1])
    slope = np.polyfit(log_rates[is_tail], np.log(thresholds[is_tail]), 1)[0]
    return np.interp(log_targets, log_rates, thresholds) * np.exp(slope * (log_targets - log_rates[0]).clip(max=0))


def estimate_uncertainty(
    scores: np.ndarray, mask: np.ndarray, pids: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the fraction of the masked (N, N) `scores` up to each threshold, by the jackknife over identities.

    Returns:
        The (T,) fractions, and the (T,) factors within which they hold for other identities with 90 % confidence.
    """
    identity_scores = (np.sort(scores[pids == pid][mask[pids == pid]]) for pid in range(pids.max() + 1))
    counts = np.array([row.searchsorted([*thresholds, np.inf], "right") for row in identity_scores])
    remaining = counts.sum(0) - 2 * counts  # an identity is in as many columns as rows
    standard_errors = np.sqrt((len(counts) - 1) * (remaining[:, :-1] / remaining[:, -1:]).var(0))
    fractions = counts.sum(0)[:-1].clip(min=1) / counts.sum(0)[-1]
    return fractions, np.exp(NORMAL_QUANTILE * standard_errors / fractions)


def estimate_accept_thresholds(pairs: Pairs, rates: np.ndarray) -> np.ndarray:
    """Return the (R,) largest distances that keep each of the `rates` in the worst case.

    A rate must hold for all impostors at its upper confidence bound, and as measured for those of one camera and for
    those within the densest subgroup.
    """
    quantiles = _get_quantiles(pairs.impostor_distances, rates)
    factors = estimate_uncertainty(pairs.distances, pairs.is_impostor, pairs.pids, quantiles)[1]
    upper_rates = np.maximum.accumulate(rates * factors) * np.linspace(1, 1.001, len(rates))  # strictly increasing
    curves = [interpolate_thresholds(upper_rates, quantiles, rates)]
    for rows in [np.ones(len(pairs.pids), bool), pairs.is_in_densest_subgroup]:
        identity_count = len(np.unique(pairs.pids[rows]))
        for mask in _iterate_camera_masks(pairs):
            distances = np.sort(pairs.distances[np.triu(mask & rows & rows[:, None])])
            if identity_count >= MIN_SUBGROUP_IDENTITIES and len(distances) >= identity_count:
                measured_rates = build_rate_grid(get_lowest_measurable_rate(identity_count))
                curves.append(interpolate_thresholds(measured_rates, _get_quantiles(distances, measured_rates), rates))
    return np.min(curves, 0)


def estimate_reject_threshold(pairs: Pairs) -> float | None:
    """Return the distance that at most `FALSE_REJECT_RATE` of genuine pairs exceed, at the upper confidence bound.

    Each identity has the same weight. The result is None if too few identities have genuine pairs.
    """
    rows, columns = np.nonzero(np.triu(pairs.is_genuine))
    pair_counts = np.bincount(pairs.pids[rows])
    identity_count = np.count_nonzero(pair_counts)
    if identity_count < MIN_DECISION_IDENTITIES:
        return None
    # The binomial standard error, as if all pairs of an identity were one observation.
    margin = NORMAL_QUANTILE * math.sqrt(FALSE_REJECT_RATE * (1 - FALSE_REJECT_RATE) / identity_count)
    quantile = min(1, 1 - FALSE_REJECT_RATE + margin)
    weights = 1 / pair_counts[pairs.pids[rows]]
    return float(np.quantile(pairs.distances[rows, columns], quantile, weights=weights, method="inverted_cdf"))


def estimate_tail_exponents(pairs: Pairs) -> dict[float, float]:
    """Estimate how fast a query's impostors thin out below each of the `COHORT_QUANTILES` of its distances.

    If a fraction q of a query's impostors is within the distance s, then about q * (d / s) ** exponent is within d. The
    scale s differs greatly between cameras and clothing, and the exponent little.

    Returns:
        For each quantile that there are enough identities to measure, the lower confidence bound of the worst case: all
        queries or the densest subgroup's, against all impostors or the same camera's.
    """
    exponents: dict[float, list[float]] = {}
    for mask in _iterate_camera_masks(pairs):
        distances = np.sort(np.where(mask, pairs.distances, np.inf))
        impostor_counts = mask.sum(1)
        for quantile in COHORT_QUANTILES:
            if quantile * pairs.identity_count < MIN_QUANTILE_RANK:
                continue
            ranks = np.ceil(quantile * impostor_counts).astype(int)
            scales = distances[np.arange(len(ranks)), ranks - 1]
            for rows in [np.ones(len(ranks), bool), pairs.is_in_densest_subgroup]:
                rows = rows & (ranks >= MIN_QUANTILE_RANK)
                ratios = distances[rows, : ranks.max()] / scales[rows, None]
                pair_count = impostor_counts[rows].sum()
                exponent = _estimate_exponent(ratios, pairs.pids[rows], pair_count, pairs.identity_count, quantile)
                exponents.setdefault(quantile, []).append(exponent)
    return {quantile: min(values) for quantile, values in exponents.items() if 0 < min(values) < math.inf}


def _estimate_exponent(
    ratios: np.ndarray, pids: np.ndarray, pair_count: int, identity_count: int, quantile: float
) -> float:
    """Fit the power law through the lowest measurable rate of the (Q, K) `ratios`; infinity if there is none."""
    query_count = len(np.unique(pids))
    if query_count < MIN_SUBGROUP_IDENTITIES:
        return math.inf
    rate = max(MIN_TAIL_RATE, MIN_IDENTITY_PAIRS / min(query_count * identity_count / 2, pair_count))
    if rate > quantile / 4:
        return math.inf
    ratio = np.partition(ratios, int(rate * pair_count), axis=None)[int(rate * pair_count)]
    if ratio >= 1:
        return math.inf
    counts = np.bincount(pids, (ratios <= ratio).sum(1))
    relative_error = np.sqrt(np.square(counts).sum()) / counts.sum()
    return math.log(rate * math.exp(NORMAL_QUANTILE * relative_error) / quantile) / math.log(ratio)


def _iterate_camera_masks(pairs: Pairs) -> Iterator[np.ndarray]:
    yield pairs.is_impostor
    if not pairs.is_same_camera.all():
        yield pairs.is_impostor & pairs.is_same_camera


def _get_quantiles(sorted_values: np.ndarray, rates: np.ndarray) -> np.ndarray:
    return sorted_values[(rates * len(sorted_values)).astype(int)]
