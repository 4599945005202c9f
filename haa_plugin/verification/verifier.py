"""Three-valued decisions: the same identity, another identity, or undecided."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from haa_plugin.errors import HAAError
from haa_plugin.verification.calibration import (
    DEFAULT_FALSE_MATCH_RATE,
    Calibration,
    find_packaged_calibration,
    validate_false_match_rate,
)
from haa_plugin.verification.rule import Rule

COHORT_SIZE = 256
"""The number of gallery features that a search samples to adapt its thresholds."""
MIN_SUFFICIENT_COHORT_SIZE = 20
"""A smaller gallery may be mostly the query's own identity, so the threshold of a pair is a lower bound there."""


@dataclass(frozen=True)
class Verifier:
    """Decides on the matches of one model.

    A calibration in a model's file takes no part: it knows only its own cameras, and on others the same distance can
    accept most impostors.

    Attributes:
        site_calibration: The user's calibration for these cameras, which takes precedence.
        packaged_calibration: The calibration of a packaged model, measured on several camera networks.
    """

    site_calibration: Calibration | None = None
    packaged_calibration: Calibration | None = None

    @classmethod
    def from_stored(
        cls,
        fingerprints: Iterable[str | None],
        site_calibration: Mapping[str, Any] | None = None,
        origin: object = "",
    ) -> Self:
        """Create the verifier of a gallery.

        Args:
            fingerprints: The fingerprints that identify the gallery's model; None items are ignored.
            site_calibration: The stored `Calibration.model_dump()`, if the gallery has one.
            origin: The gallery's path, for error messages.

        Raises:
            HAAError: If `site_calibration` is malformed or was made with another model.
        """
        fingerprints = list(fingerprints)
        calibration = Calibration.from_dict(site_calibration, origin) if site_calibration else None
        if calibration:
            validate_fingerprint(calibration, fingerprints)
        return cls(calibration, find_packaged_calibration(fingerprints))

    def verify_matches(
        self,
        query: np.ndarray,
        candidates: np.ndarray,
        *,
        gallery_size: int = 1,
        false_match_rate: float = DEFAULT_FALSE_MATCH_RATE,
        tracklets: bool = False,
        cohort: np.ndarray | None = None,
        is_query_plausible: bool = True,
        are_candidates_plausible: Sequence[bool] | np.ndarray | None = None,
    ) -> tuple[list[bool | None], Rule | None]:
        """Decide whether each candidate shows the query's identity.

        Args:
            query: (D,) feature.
            candidates: (K, D) features, in any order.
            gallery_size: The number of entries or tracklets that were searched.
            false_match_rate: The fraction of absent identities for which any entry may be True.
            tracklets: Whether the query or the candidates are pooled features.
            cohort: (M, D) features sampled evenly from those that were searched; see `COHORT_SIZE`.
            is_query_plausible: The result of `is_plausible_crop` for the query.
            are_candidates_plausible: (K,) results of `is_plausible_crop`. The default is all True.

        Returns:
            True, False or None (undecided) for each candidate, and the rule, which is None without a calibration.

        Raises:
            HAAError: If `false_match_rate` is not in (0, 0.5].
        """
        pair_rate = validate_false_match_rate(false_match_rate) / max(1, gallery_size)
        selection = self._select_calibration(tracklets)
        if selection is None:
            return [None] * len(candidates), None
        image_calibration, calibration = selection

        distances = np.linalg.norm(candidates - query, axis=1)
        cohort_size = 0 if cohort is None else len(cohort)
        adapted_threshold = None if cohort is None else _adapt_threshold(calibration, query, cohort, pair_rate)
        threshold = adapted_threshold or 0.0
        if len(candidates) and (adapted_threshold is None or cohort_size < MIN_SUFFICIENT_COHORT_SIZE):
            pair = np.stack([query, candidates[distances.argmin()]])
            threshold = max(threshold, _get_pair_threshold(calibration, pair, pair_rate))
        site = self.site_calibration and (self.site_calibration.tracklets if tracklets else self.site_calibration)
        if site and not site.is_worst_case:  # an average over all pairs can still show that these cameras are harder
            threshold = min(threshold, site.threshold(false_match_rate, gallery_size))
        # A tracklet may be a single frame, so the images' rejection threshold applies too.
        reject_threshold = None
        if calibration.reject_threshold and image_calibration.reject_threshold:
            reject_threshold = max(threshold, calibration.reject_threshold, image_calibration.reject_threshold)

        is_query_person = bool(is_query_plausible and self._is_person(query))
        is_same = (distances < threshold) & is_query_person & self._is_person(candidates)
        if are_candidates_plausible is not None:
            is_same &= np.asarray(are_candidates_plausible, bool)
        is_different = distances > (reject_threshold or np.inf)
        decisions = [
            bool(same) if same or different else None for same, different in zip(is_same, is_different, strict=True)
        ]
        return decisions, Rule(
            threshold=threshold,
            false_match_rate=false_match_rate,
            gallery_size=gallery_size,
            calibrated_on=f"{calibration.people} people" + (f" of {calibration.source}" if calibration.source else ""),
            borrowed=image_calibration is self.packaged_calibration,
            extrapolated=pair_rate < calibration.lowest_rate,
            reject_threshold=reject_threshold,
            is_query_person=is_query_person,
        )

    def _select_calibration(self, tracklets: bool) -> tuple[Calibration, Calibration] | None:
        """Return the calibration of images that takes precedence, and its part for this kind of feature."""
        for image_calibration in (self.site_calibration, self.packaged_calibration):
            calibration = image_calibration and (image_calibration.tracklets if tracklets else image_calibration)
            if image_calibration and calibration and calibration.is_worst_case:
                return (image_calibration, calibration) if calibration.has_enough_identities else None
        return None

    def _is_person(self, features: np.ndarray) -> np.ndarray:
        probe = self.packaged_calibration and self.packaged_calibration.person_probe
        return probe.predict(features) > 0 if probe else np.ones(features.shape[:-1], bool)


def _get_pair_threshold(calibration: Calibration, pair: np.ndarray, pair_rate: float) -> float:
    """Return the threshold for (2, D) features, scaled by how near their impostors are predicted to be."""
    if calibration.relative and calibration.scale_model:
        return math.exp(calibration.scale_model.predict(pair).mean()) * calibration.relative.threshold(pair_rate)
    return calibration.threshold(pair_rate)


def _adapt_threshold(calibration: Calibration, query: np.ndarray, cohort: np.ndarray, pair_rate: float) -> float | None:
    """Extrapolate the query's own distances to the cohort down to `pair_rate`; None if the cohort is too small.

    Entries of the query's own identity can only lower the result.
    """
    ranks = {math.ceil(tail.quantile * len(cohort)): tail.exponent for tail in calibration.tail_exponents}
    # The nearest entry is the one being decided on, so it cannot set the scale. The second is a last resort.
    ranks = {rank: exponent for rank, exponent in ranks.items() if rank > 2 or rank == max(ranks) == 2}
    if not ranks:
        return None
    distances = np.sqrt(np.sort(np.vecdot(cohort, cohort) - 2 * (cohort @ query) + query @ query).clip(min=0))
    return max(
        float(distances[rank - 1]) * min(1, pair_rate * len(cohort) / rank) ** (1 / exponent)
        for rank, exponent in ranks.items()
    )


def validate_fingerprint(calibration: Calibration, fingerprints: Iterable[str | None]) -> None:
    """Raise HAAError if `calibration` names a model that has none of the `fingerprints`."""
    if calibration.fingerprint and calibration.fingerprint not in fingerprints:
        raise HAAError(
            f"the calibration{calibration.source and ' on '}{calibration.source} was made with another model, "
            f"whose fingerprint is {calibration.fingerprint[:12]}"
        )


def bind_calibration(calibration: Calibration, fingerprints: Iterable[str | None], *, has_model: bool) -> Calibration:
    """Check that a calibration belongs to a model, before it is used or stored.

    Args:
        calibration: The user's calibration.
        fingerprints: The fingerprints that identify the model; None items are ignored.
        has_model: False for a gallery of precomputed features, whose model only the caller knows. Such a gallery
            accepts a calibration without a fingerprint.

    Returns:
        The calibration, with the first of the `fingerprints` if it had none.

    Raises:
        HAAError: If it was made with another model, or may have been.
    """
    model_fingerprints = [fingerprint for fingerprint in fingerprints if fingerprint]
    if not model_fingerprints:
        return calibration
    validate_fingerprint(calibration, model_fingerprints)
    if calibration.fingerprint or not calibration.is_worst_case:  # the latter cannot produce a decision
        return calibration
    if has_model:
        raise HAAError(
            "the calibration has no fingerprint, so it may have been made with another model; "
            "pass fingerprint=extractor.fingerprint to calibrate()"
        )
    return calibration.replace(fingerprint=model_fingerprints[0])
