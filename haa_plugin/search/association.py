"""Association of tracklets to identities, across cameras and across the broken tracks of one camera."""

from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from haa_plugin.errors import HAAError
from haa_plugin.io.metadata import get_id_key
from haa_plugin.search.arrays import to_feature_matrix
from haa_plugin.search.link_clustering import Constraints, merge_clusters
from haa_plugin.search.link_constraints import Intervals, TravelTimes, build_min_gaps
from haa_plugin.search.link_scores import LinkThreshold, estimate_threshold, fit_score_model
from haa_plugin.verification.pairs import to_array

NO_IDENTITY = -1


class Association(NamedTuple):
    """The (N,) identity ids of tracklets, and the threshold that was applied."""

    identity_ids: np.ndarray
    threshold: LinkThreshold


def link_tracklets(
    features: ArrayLike,
    camera_ids: ArrayLike,
    start_times: ArrayLike | None = None,
    end_times: ArrayLike | None = None,
    *,
    threshold: float | None = None,
    travel_times: TravelTimes | None = None,
    same: Iterable[tuple[int, int]] = (),
    different: Iterable[tuple[int, int]] = (),
    previous_ids: ArrayLike | None = None,
) -> np.ndarray:
    """Assign an identity to each tracklet, without labels. Tracklets that overlap on one camera are never merged.

    Args:
        features: (N, D) array or tensor with one feature per tracklet.
        camera_ids: (N,) numbers or strings.
        start_times: (N,) seconds on one clock, or NaN where they are unknown.
        end_times: (N,) seconds, inclusive. Defaults to ``start_times``.
        threshold: The minimum mean score of a merge, between 0 and 1. By default it is estimated.
        travel_times: Minimum seconds between two cameras, such as ``{("gate", "lobby"): 40}``. A pair holds in both
            directions, unless its reverse is given too.
        same: Pairs of row indices that show one identity.
        different: Pairs of row indices that show two identities.
        previous_ids: (N,) ids from an earlier call, with -1 for new tracklets. They are kept, unless a constraint
            contradicts them.

    Returns:
        (N,) int64 identity ids. New ones count up from 1, or from the highest previous id, in the order of the rows.

    Raises:
        HAAError: If an argument is malformed, or ``same`` contradicts another constraint.
    """
    cameras = to_array(camera_ids)
    if cameras.shape == (0,) and not len(to_array(features)):
        return np.empty(0, np.int64)
    matrix = to_feature_matrix(features)
    row_count = len(matrix)
    if cameras.shape != (row_count,):
        raise HAAError(f"camera_ids must have shape ({row_count},), got {cameras.shape}")
    if start_times is None and end_times is not None:
        raise HAAError("end_times requires start_times, got None")
    starts = np.full(row_count, np.nan) if start_times is None else _to_vector(start_times, row_count, "start_times")
    ends = starts if end_times is None else _to_vector(end_times, row_count, "end_times")
    if len(invalid_rows := np.flatnonzero((ends < starts) | (np.isnan(starts) != np.isnan(ends)))):
        row = invalid_rows[0]
        raise HAAError(f"end_times must be >= start_times, got {ends[row]} and {starts[row]} in row {row}")
    previous = np.full(row_count, NO_IDENTITY) if previous_ids is None else to_array(previous_ids)
    if previous.shape != (row_count,) or previous.dtype.kind not in "iu":
        raise HAAError(f"previous_ids must be {row_count} integers, got {previous.dtype} of shape {previous.shape}")
    camera_keys = [get_id_key(camera) for camera in cameras.tolist()]
    return associate_tracklets(
        matrix,
        build_intervals(camera_keys, starts, ends, np.zeros(row_count, int), travel_times),
        threshold=threshold,
        same_pairs=_to_pairs(same, row_count, "same"),
        different_pairs=_to_pairs(different, row_count, "different"),
        previous_ids=previous.astype(np.int64),
        next_id=max(int(previous.max()), 0) + 1,
        names=range(row_count),
    ).identity_ids


def _to_vector(values: ArrayLike, row_count: int, name: str) -> np.ndarray:
    array = to_array(values)
    try:
        if array.dtype.kind in "mM":  # their numeric values are not in seconds
            raise TypeError(array.dtype)
        vector = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise HAAError(f"{name} must be numbers of seconds, got {values!r:.60}") from error
    if vector.shape != (row_count,):
        raise HAAError(f"{name} must have shape ({row_count},), got {vector.shape}")
    return vector


def _to_pairs(pairs: Iterable[Any], row_count: int, name: str) -> np.ndarray:
    pairs = list(pairs)
    for pair in pairs:
        array = to_array(pair)
        if array.shape != (2,) or array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= row_count:
            raise HAAError(f"{name} must contain pairs of row indices from 0 to {row_count - 1}, got {pair!r:.60}")
    return np.array(pairs, int).reshape(-1, 2)


def build_intervals(
    camera_keys: Sequence[str],
    start_times: np.ndarray,
    end_times: np.ndarray,
    clock_indices: np.ndarray,
    travel_times: TravelTimes | None,
) -> Intervals:
    """Encode the (N,) ``camera_keys`` and the ``travel_times``, or raise :class:`HAAError` if those cannot apply."""
    if travel_times and np.isnan(start_times[clock_indices == 0]).all():
        raise HAAError("travel times require tracklets with times, got none")
    unique_keys, camera_indices = np.unique(camera_keys, return_inverse=True)
    min_gaps = build_min_gaps(unique_keys.tolist(), travel_times or {})
    return Intervals(camera_indices, start_times, end_times, clock_indices, min_gaps)


def associate_tracklets(
    features: np.ndarray,
    intervals: Intervals,
    *,
    threshold: float | None,
    same_pairs: np.ndarray,
    different_pairs: np.ndarray,
    previous_ids: np.ndarray,
    next_id: int,
    names: Sequence[object],
    keep_previous: bool = True,
    is_linkable: np.ndarray | bool = True,
) -> Association:
    """Cluster N >= 1 validated tracklets.

    Args:
        features: (N, D) features.
        intervals: Their cameras and times.
        threshold: A score, or ``None`` to estimate it.
        same_pairs: (P, 2) must-link constraints.
        different_pairs: (P, 2) cannot-link constraints.
        previous_ids: (N,) ids, which are negative for new tracklets.
        next_id: The first id for new identities.
        names: The name of each tracklet in error messages.
        keep_previous: If false, ``previous_ids`` do not constrain the clusters, and only name them.
        is_linkable: (N,) mask of the tracklets that may be linked without a pin.

    Returns:
        The ids and the threshold.

    Raises:
        HAAError: If ``threshold`` is out of range, or ``same_pairs`` contradict another constraint.
    """
    if threshold is not None and not (isinstance(threshold, Real) and 0 < float(threshold) <= 1):
        raise HAAError(f"threshold must be above 0 and at most 1, got {threshold!r}")
    pinned_labels = _find_components(same_pairs, len(features))
    if len(conflicts := _find_violations(pinned_labels, intervals, different_pairs)):
        first, second = (names[row] for row in conflicts[0])
        raise HAAError(
            f"the 'same' pins join tracklets {first} and {second}, which overlap in time on one camera, "
            "violate a travel time or are pinned 'different'"
        )
    is_kept = (previous_ids >= 0) & keep_previous
    kept_rows = np.flatnonzero(is_kept)
    kept_rows = kept_rows[np.argsort(previous_ids[kept_rows], kind="stable")]
    kept_pairs = np.stack([kept_rows[:-1], kept_rows[1:]], 1)[np.diff(previous_ids[kept_rows]) == 0]
    labels = _find_components(np.concatenate([same_pairs, kept_pairs]), len(features))
    is_contradicted = np.isin(labels, labels[_find_violations(labels, intervals, different_pairs)])
    labels = np.where(is_contradicted, len(features) + pinned_labels, labels)

    model = fit_score_model(features, intervals.camera_indices)
    impostor_pairs = intervals.sample_overlaps()
    if threshold is None:
        link_threshold = estimate_threshold(model, intervals.camera_indices, impostor_pairs)
    else:
        link_threshold = LinkThreshold(float(threshold), "argument", len(impostor_pairs))
    is_kept &= ~is_contradicted
    if not is_kept.all():
        constraints = Constraints(intervals, different_pairs, is_kept, np.broadcast_to(is_linkable, labels.shape))
        labels = merge_clusters(model, labels, constraints, link_threshold.value)
    return Association(_assign_ids(labels, previous_ids, is_kept, next_id), link_threshold)


def _find_components(pairs: np.ndarray, row_count: int) -> np.ndarray:
    graph = sparse.coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (row_count, row_count))
    return connected_components(graph, directed=False)[1]


def _find_violations(labels: np.ndarray, intervals: Intervals, different_pairs: np.ndarray) -> np.ndarray:
    """Return the (P, 2) rows that share a label but cannot be linked."""
    violations = [different_pairs[labels[different_pairs[:, 0]] == labels[different_pairs[:, 1]]]]
    violations += (np.stack(batch, 1) for batch in intervals.iterate_conflicts(np.arange(len(labels)), labels))
    return np.concatenate(violations)


def _assign_ids(labels: np.ndarray, previous_ids: np.ndarray, is_kept: np.ndarray, next_id: int) -> np.ndarray:
    """Give each previous id to the cluster with most of its tracklets, and number the other clusters."""
    counts = Counter(zip(labels.tolist(), previous_ids.tolist(), is_kept.tolist(), strict=True))
    ids_by_label: dict[int, int] = {}
    used_ids = set()
    for label, previous_id, _ in sorted(counts, key=lambda key: (not key[2], -counts[key], key[1])):
        if previous_id >= 0 and label not in ids_by_label and previous_id not in used_ids:
            ids_by_label[label] = previous_id
            used_ids.add(previous_id)
    new_labels = dict.fromkeys(label for label in labels.tolist() if label not in ids_by_label)
    ids_by_label |= {label: identity_id for identity_id, label in enumerate(new_labels, next_id)}
    return np.array([ids_by_label[label] for label in labels.tolist()], np.int64)
