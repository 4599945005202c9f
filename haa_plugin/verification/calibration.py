"""Calibrations: the distances that decide whether two features show the same identity."""

import json
import math
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import model_validator

from haa_plugin.errors import HAAError, require_choice
from haa_plugin.inference.pooling import pool_features
from haa_plugin.io.files import PathLike, write_json
from haa_plugin.utils import provenance
from haa_plugin.utils.validation import FrozenConfig, OpenUnitFloat, PositiveFloat, PositiveInt, Probability
from haa_plugin.verification import estimation
from haa_plugin.verification.pairs import Pairs, compute_pairs, encode_column, to_array, validate_features

if TYPE_CHECKING:
    from haa_plugin.inference.extractor import Extractor

DEFAULT_FALSE_MATCH_RATE = 0.01
MIN_IDENTITIES = 5
JUNK_PIDS = ("-1", "-1.0")
MAX_FILE_BYTES = 2**20
WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"
PACKAGED_SUFFIX = ".calibration.json"


class Point(FrozenConfig):
    """One operating point of a calibration.

    Attributes:
        rate: The false match rate that `threshold` keeps.
        threshold: A Euclidean distance.
        true_accept: The fraction of genuine pairs below `threshold`.
        spread: The factor within which `average_rate` holds for other identities, with 90 % confidence.
        average_rate: The fraction of all impostor pairs below `threshold`; None if that is `rate`.
    """

    rate: OpenUnitFloat
    threshold: PositiveFloat
    true_accept: Probability
    spread: PositiveFloat
    average_rate: Probability | None = None


class TailExponent(FrozenConfig):
    """The exponent of the power law that a query's impostor distances follow below their `quantile`."""

    quantile: OpenUnitFloat
    exponent: PositiveFloat


class LinearModel(FrozenConfig):
    """A linear function of a feature."""

    weights: tuple[float, ...]
    bias: float

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return the (...) values of (..., D) features."""
        return features @ np.array(self.weights, np.float32) + self.bias


class Calibration(FrozenConfig):
    """The thresholds of one model. `calibrate`, `load` and `from_extractor` create it.

    Attributes:
        points: Operating points, by increasing rate.
        people: The number of identities that it was measured on.
        fingerprint: The model's fingerprint, or "" if that is unknown.
        source: The name of the data that it was measured on.
        is_worst_case: Whether the rates hold for same-camera and similar impostors. If False, they are averages over
            all pairs without a confidence bound, and support no decision.
        reject_threshold: The distance that at most 10 % of genuine pairs exceed; None if there were too few.
        tail_exponents: The exponents that adapt a search's threshold to its query and gallery.
        person_probe: A classifier that scores the features of person crops above 0. Only packaged models have one.
        scale_model: A regression from a feature to the log of the distance of its nearest impostors, which is lower for
            dark clothes and poor images. Only packaged models have one.
        relative: The calibration of distances that are divided by the geometric mean of both features' scales.
        tracklets: The calibration of pooled features, which are nearer to each other than single images' are.
        normalized: The calibration of the L2-normalized features, if the model's own do not have unit length.
    """

    points: tuple[Point, ...]
    people: PositiveInt
    fingerprint: str = ""
    source: str = ""
    is_worst_case: bool = False
    reject_threshold: PositiveFloat | None = None
    tail_exponents: tuple[TailExponent, ...] = ()
    person_probe: LinearModel | None = None
    scale_model: LinearModel | None = None
    relative: "Calibration | None" = None
    tracklets: "Calibration | None" = None
    normalized: "Calibration | None" = None

    @model_validator(mode="after")
    def _validate_points(self) -> Self:
        if len(self.points) < 2 or (np.diff(self._get_column("rate")) <= 0).any():
            raise ValueError("points must have two or more increasing rates")
        return self

    def _get_column(self, name: str) -> np.ndarray:
        return np.array([getattr(point, name) for point in self.points])

    @property
    def lowest_rate(self) -> float:
        """The lowest rate that was measured. Thresholds for lower ones are extrapolated."""
        return self.points[0].rate

    @property
    def has_enough_identities(self) -> bool:
        return self.people >= estimation.MIN_DECISION_IDENTITIES

    def threshold(
        self, false_match_rate: float = DEFAULT_FALSE_MATCH_RATE, gallery_size: int = 1, *, metric: str = "euclidean"
    ) -> float:
        """Return the distance below which at most `false_match_rate` of impostor pairs fall.

        Args:
            false_match_rate: A fraction in (0, 0.5].
            gallery_size: If above 1, the rate is that of absent identities for which any of this many entries falls
                below the threshold.
            metric: "euclidean", or "cosine" for 1 - cosine similarity, which trackers use.

        Returns:
            The threshold. It is 0, which accepts nothing, if there were fewer than 20 identities.

        Raises:
            HAAError: If `false_match_rate` is out of range or `metric` is unknown.
        """
        require_choice("metric", metric, ("euclidean", "cosine"))
        if metric == "cosine":
            return (self.normalized or self).threshold(false_match_rate, gallery_size) ** 2 / 2
        rate = validate_false_match_rate(false_match_rate) / max(1, gallery_size)
        if self.is_worst_case and not self.has_enough_identities:
            return 0.0
        rates = self._get_column("rate")
        return float(estimation.interpolate_thresholds(rates, self._get_column("threshold"), np.array(rate)))

    def interval(self, false_match_rate: float = DEFAULT_FALSE_MATCH_RATE) -> tuple[float, float]:
        """Return the 90 % confidence interval of the fraction of all impostor pairs below a threshold.

        It holds for other identities on the same cameras, and lies below the worst case that the threshold allows for.

        Args:
            false_match_rate: The rate whose `threshold` is meant.

        Returns:
            The lower and upper limits. The lower limit is 0 for an extrapolated threshold.
        """
        if not self.threshold(false_match_rate):
            return 0, 0
        columns = [point.average_rate or point.rate for point in self.points], self._get_column("spread")
        log_rates = np.log(self._get_column("rate"))
        rate, factor = (np.exp(np.interp(math.log(false_match_rate), log_rates, np.log(column))) for column in columns)
        return float(rate / factor) if false_match_rate >= self.lowest_rate else 0, float(min(1, rate * factor))

    def true_accept_rate(self, false_match_rate: float = DEFAULT_FALSE_MATCH_RATE) -> float:
        """Return the fraction of genuine pairs below the `threshold` for `false_match_rate`."""
        thresholds = [0, *self._get_column("threshold")]
        return float(np.interp(self.threshold(false_match_rate), thresholds, [0, *self._get_column("true_accept")]))

    def save(self, path: PathLike) -> None:
        """Write the JSON file that `load` and `haa compare --calibration` read."""
        write_json(path, self.model_dump())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a file that `save` or `haa calibrate --out` wrote.

        Raises:
            HAAError: If the file is not a calibration, or is larger than 1 MiB.
        """
        try:
            with Path(path).open("rb") as file:
                return cls.from_dict(json.loads(file.read(MAX_FILE_BYTES)))
        except (ValueError, RecursionError) as error:
            raise HAAError(f"{path}: not a calibration; expected the JSON of `haa calibrate --out`") from error

    @classmethod
    def from_extractor(cls, extractor: "Extractor") -> "Calibration":
        """Return a packaged model's calibration, or else the one that training stored in the model's file.

        Raises:
            HAAError: If the model has neither.
        """
        if calibration := find_model_calibration(extractor):
            return calibration
        raise HAAError(f"{extractor.source or 'the model'}: has no calibration; create one with `haa calibrate`")


def validate_false_match_rate(false_match_rate: float) -> float:
    """Return `false_match_rate`, or raise HAAError if it is not in (0, 0.5]."""
    if not 0 < false_match_rate <= 0.5:
        raise HAAError(f"false_match_rate must be above 0 and at most 0.5 (0.01 is 1 %), got {false_match_rate}")
    return false_match_rate


def find_packaged_calibration(fingerprints: Iterable[str | None]) -> Calibration | None:
    """Return the packaged calibration of the model with one of the `fingerprints`, however that model was loaded."""
    paths = _index_packaged_calibrations()
    return next((_load_packaged_calibration(paths[key]) for key in fingerprints if key in paths), None)


def find_model_calibration(extractor: "Extractor") -> Calibration | None:
    """Return the model's packaged calibration, or else the one in its file, or None."""
    if calibration := find_packaged_calibration([extractor.fingerprint]):
        return calibration
    stored = extractor.backend.model_info.calibration
    return Calibration.from_dict(stored, f"the calibration in {extractor.source}") if stored else None


@cache
def _index_packaged_calibrations() -> dict[str, Path]:
    return {
        json.loads(path.read_bytes())["fingerprint"]: path for path in WEIGHTS_DIRECTORY.glob(f"*{PACKAGED_SUFFIX}")
    }


_load_packaged_calibration = cache(Calibration.load)


def calibrate(
    features: Any, pids: Any, cams: Any = None, *, tracks: Any = None, fingerprint: str = "", source: str = ""
) -> Calibration:
    """Calibrate a model on the features of identities that it was not trained on.

    Args:
        features: (N, D) array or tensor.
        pids: (N,) identity labels. Rows with -1 (junk) are ignored.
        cams: (N,) camera labels. With them, genuine pairs are counted across cameras, and the rates also hold for
            impostors of one camera.
        tracks: (N,) track labels, which add a calibration of tracklets.
        fingerprint: The model's `Extractor.fingerprint`. It is found automatically for features that an `Extractor` has
            just returned in this process.
        source: A name for the data, which decisions cite.

    Returns:
        The calibration. With fewer than 20 identities, it leaves every decision undecided.

    Raises:
        HAAError: If there are fewer than 5 identities or no genuine pair, a feature is not finite, the lengths differ,
            or the features come from several models.
    """
    features = validate_features(features)
    if not fingerprint:
        fingerprints = provenance.find_fingerprints(features)
        if len(fingerprints) > 1:
            raise HAAError(f"features must come from one model, got rows of {len(fingerprints)}; pass fingerprint")
        fingerprint = next(iter(fingerprints), "")
    labels = {"pids": pids, "cams": cams, "tracks": tracks}
    columns = np.stack([encode_column(values, len(features), name) for name, values in labels.items()], 1)
    is_labeled = ~np.isin(to_array(pids).reshape(-1).astype(str), JUNK_PIDS)
    features = features[is_labeled]
    columns = columns[is_labeled]
    calibration = _calibrate_rows(features, columns[:, 0], columns[:, 1]).replace(
        fingerprint=fingerprint, source=source
    )
    keys, tracklet_ids = np.unique(columns, axis=0, return_inverse=True)
    if tracks is None or len(keys) == len(np.unique(keys[:, 0])):  # no identity has two tracklets
        return calibration
    tracklets = _calibrate_rows(pool_features(features, tracklet_ids.reshape(-1)), keys[:, 0], keys[:, 1])
    return calibration.replace(tracklets=tracklets.replace(source=source))


def _calibrate_rows(features: np.ndarray, pids: Any, cams: Any) -> Calibration:
    calibration = fit_calibration(compute_pairs(features, pids, cams))
    norms = np.linalg.norm(features, axis=1, keepdims=True)
    if np.allclose(norms, 1, atol=0.01):
        return calibration
    return calibration.replace(normalized=fit_calibration(compute_pairs(features / norms.clip(min=1e-12), pids, cams)))


def fit_calibration(pairs: Pairs) -> Calibration:
    """Fit worst-case thresholds to the distances of labeled pairs.

    Args:
        pairs: The pairs of N features.

    Returns:
        A calibration without a fingerprint or a source.

    Raises:
        HAAError: If there are fewer than 5 identities or no genuine pair.
    """
    if pairs.identity_count < MIN_IDENTITIES:
        raise HAAError(f"calibration needs at least {MIN_IDENTITIES} identities, got {pairs.identity_count}")
    if not len(pairs.genuine_distances):
        raise HAAError("calibration needs identities with several images, got one image of each")
    rates = estimation.build_rate_grid(estimation.get_lowest_measurable_rate(pairs.identity_count))
    thresholds = estimation.estimate_accept_thresholds(pairs, rates)
    exponents = estimation.estimate_tail_exponents(pairs)
    return Calibration(
        points=measure_points(pairs, rates, thresholds),
        people=pairs.identity_count,
        is_worst_case=True,
        reject_threshold=estimation.estimate_reject_threshold(pairs),
        tail_exponents=tuple(TailExponent(quantile=key, exponent=value) for key, value in exponents.items()),
    )


def measure_points(pairs: Pairs, rates: np.ndarray, thresholds: np.ndarray) -> tuple[Point, ...]:
    """Measure the (R,) `thresholds`, which were chosen for the (R,) `rates`, on `pairs`."""
    true_accept_rates = pairs.genuine_distances.searchsorted(thresholds) / len(pairs.genuine_distances)
    average_rates, factors = estimation.estimate_uncertainty(pairs.distances, pairs.is_impostor, pairs.pids, thresholds)
    rows = np.stack([rates, thresholds, true_accept_rates, factors, average_rates], 1).tolist()
    return tuple(Point(**dict(zip(Point.model_fields, row, strict=True))) for row in rows)
