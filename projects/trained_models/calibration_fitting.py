"""Fit a packaged calibration: worst-case thresholds over camera networks, a scale model and a person probe."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from calibration_data import FeatureSet
from sklearn.linear_model import LogisticRegression, Ridge

from haa_plugin.inference.pooling import pool_features
from haa_plugin.verification import estimation
from haa_plugin.verification.calibration import (
    Calibration,
    LinearModel,
    Point,
    TailExponent,
    fit_calibration,
    measure_points,
)
from haa_plugin.verification.pairs import Pairs, compute_pairs, compute_pairwise_distances

THRESHOLD_MARGIN = 0.95
"""Scales the worst network's thresholds, which about halves their rate, for cameras that are worse still."""
TRACKLET_EXPONENT_RATIO = 0.9
"""Pooled features have heavier tails: their mean exponent is this fraction of the images' worst one."""
LOWEST_RATE = 1e-4
SCALE_QUANTILE = 0.04
SCALE_RIDGE = 0.01
PROBE_REJECT_RATE = 0.02
"""The fraction of corrupted crops from unseen cameras that the person probe rejects. Of clean ones it is fewer."""
DECIMALS = 4


def pool_tracklets(images: FeatureSet) -> FeatureSet:
    """Pool the images of each identity and camera."""
    _, first_rows, group_ids = np.unique(images.pids + "/" + images.cameras, return_index=True, return_inverse=True)
    brightness = np.bincount(group_ids, images.brightness) / np.bincount(group_ids)
    return images.select(first_rows)._replace(features=pool_features(images.features, group_ids), brightness=brightness)


def to_linear_model(weights: np.ndarray, bias: float) -> LinearModel:
    rounded = weights.astype(float).reshape(-1).round(DECIMALS)
    return LinearModel(weights=tuple(rounded.tolist()), bias=round(float(bias), DECIMALS))


def measure_log_scales(images: FeatureSet) -> np.ndarray:
    """Return the log of a low quantile of each image's distances to the impostors of its camera."""
    pids = images.pids if images.pids[0] else np.arange(len(images.pids))
    is_impostor = (pids[:, None] != pids) & (images.cameras[:, None] == images.cameras)
    distances = np.sort(np.where(is_impostor, compute_pairwise_distances(images.features), np.inf))
    return np.log(distances[np.arange(len(pids)), (SCALE_QUANTILE * is_impostor.sum(1)).astype(int)])


def fit_scale_model(image_sets: Sequence[FeatureSet]) -> LinearModel:
    """Regress `measure_log_scales` on the feature, with equal weight for each set."""
    features = np.concatenate([images.features for images in image_sets])
    targets = np.concatenate([measure_log_scales(images) for images in image_sets])
    weights = np.concatenate([np.full(len(images.pids), 1 / len(images.pids)) for images in image_sets])
    is_finite = np.isfinite(targets)
    model = Ridge(SCALE_RIDGE, solver="lsqr").fit(features[is_finite], targets[is_finite], weights[is_finite])
    return to_linear_model(model.coef_, model.intercept_)


def fit_person_probe(
    positives: Sequence[FeatureSet], negatives: Sequence[FeatureSet], validation: FeatureSet
) -> LinearModel:
    """Fit a logistic regression, and set its bias on `validation` crops from cameras that are not in `positives`."""
    features = np.concatenate([images.features for images in (*positives, *negatives)])
    is_person = np.arange(len(features)) < sum(len(images.pids) for images in positives)
    weights = LogisticRegression(alpha=0.1, class_weight="balanced", max_iter=500).fit(features, is_person).coef_[0]
    return to_linear_model(weights, -np.quantile(validation.features @ weights, PROBE_REJECT_RATE))


def merge_exponents(calibrations: Sequence[Calibration]) -> tuple[TailExponent, ...]:
    """Take the worst network's exponent at the high quantile, and scale it to the low one.

    Only large networks measure the low quantile, and the worst network need not be large.
    """
    low_quantile, high_quantile = estimation.COHORT_QUANTILES
    networks = [{tail.quantile: tail.exponent for tail in network.tail_exponents} for network in calibrations]
    worst = min(exponents[high_quantile] for exponents in networks if high_quantile in exponents)
    ratios = [exponents[low_quantile] / exponents[high_quantile] for exponents in networks if len(exponents) == 2]
    return (
        TailExponent(quantile=low_quantile, exponent=worst * float(np.mean(ratios or [1]))),
        TailExponent(quantile=high_quantile, exponent=worst),
    )


def merge_networks(networks: Sequence[Pairs]) -> Calibration:
    """Take the worst network's thresholds, and average the rates that those thresholds give."""
    calibrations = [fit_calibration(pairs) for pairs in networks]
    rates = estimation.build_rate_grid(LOWEST_RATE)
    curves = [[calibration.threshold(rate) for rate in rates] for calibration in calibrations]
    thresholds = THRESHOLD_MARGIN * np.min(curves, 0)
    points = []
    for network_points in zip(*(measure_points(pairs, rates, thresholds) for pairs in networks), strict=True):
        average_rate = float(np.mean([point.average_rate for point in network_points]))
        upper_rate = max((point.average_rate or 0) * point.spread for point in network_points)
        true_accept = float(np.mean([point.true_accept for point in network_points]))
        changes = {"true_accept": true_accept, "average_rate": average_rate, "spread": upper_rate / average_rate}
        values = network_points[0].model_dump() | changes
        points.append(Point.from_dict({name: float(f"{value:.{DECIMALS}g}") for name, value in values.items()}))
    return Calibration(
        points=tuple(points),
        people=sum(pairs.identity_count for pairs in networks),
        is_worst_case=True,
        reject_threshold=max(calibration.reject_threshold or 0 for calibration in calibrations),
        tail_exponents=merge_exponents(calibrations),
    )


def fit_thresholds(networks: Mapping[str, FeatureSet], unlabeled: Sequence[FeatureSet]) -> Calibration:
    """Fit a calibration of images and of tracklets.

    Args:
        networks: The labeled camera networks, which the model was not trained on.
        unlabeled: Further person crops for the scale model.

    Returns:
        A calibration without a fingerprint or a person probe. Its relative thresholds are cross-validated: each
        network's scales come from a model that was fitted without it.
    """
    images = fit_unit(networks, unlabeled)
    tracklets = fit_unit({name: pool_tracklets(networks[name]) for name in networks}, unlabeled)
    tails = [tail.replace(exponent=TRACKLET_EXPONENT_RATIO * tail.exponent) for tail in images.tail_exponents]
    return images.replace(tracklets=tracklets.replace(tail_exponents=tails))


def fit_unit(networks: Mapping[str, FeatureSet], unlabeled: Sequence[FeatureSet]) -> Calibration:
    """Fit the thresholds and the scale model of either images or tracklets."""
    absolute = []
    relative = []
    for name, images in networks.items():
        held_out_model = fit_scale_model([*unlabeled, *(networks[other] for other in networks if other != name)])
        roots = np.exp(held_out_model.predict(images.features) / 2)
        pairs = compute_pairs(images.features, images.pids, images.cameras)
        absolute.append(pairs)
        relative.append(replace(pairs, distances=pairs.distances / np.outer(roots, roots)))
    return merge_networks(absolute).replace(
        source=f"{len(networks)} camera networks",
        relative=merge_networks(relative),
        scale_model=fit_scale_model([*unlabeled, *networks.values()]),
    )
