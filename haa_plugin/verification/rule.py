"""The thresholds behind a decision, and their description for the user."""

from dataclasses import dataclass

NO_RULE = (
    "Undecided, because no calibration for these cameras supports a decision. "
    "`haa calibrate` creates one from 20 or more labeled identities."
)
DECISION_LABELS = {True: "yes", False: "no", None: "undecided"}


@dataclass(frozen=True)
class Rule:
    """The thresholds of one comparison, or of one query of a search.

    Attributes:
        threshold: A person crop below this Euclidean distance is the same identity.
        false_match_rate: The requested rate.
        gallery_size: The number of entries or tracklets that were searched.
        calibrated_on: The identities that the calibration was measured on.
        borrowed: Whether the calibration is the packaged one, which was measured on other cameras.
        extrapolated: Whether the rate per pair is lower than the calibration could measure.
        reject_threshold: Beyond this distance it is another identity; None if there were too few genuine pairs.
        is_query_person: Whether the query is a person crop. If not, no match is the same identity.
    """

    threshold: float
    false_match_rate: float
    gallery_size: int
    calibrated_on: str
    borrowed: bool
    extrapolated: bool
    reject_threshold: float | None = None
    is_query_person: bool = True

    def describe_thresholds(self) -> str:
        """Describe the part that differs between the queries of a search."""
        if not self.is_query_person:
            return "The query is no person crop, so no match is the same person."
        text = f"The same person below {self.threshold:.3f}"
        if self.reject_threshold is not None:
            text += f"; another person above {self.reject_threshold:.3f}"
        return f"{text}; otherwise undecided."

    def describe_calibration(self) -> str:
        """Describe the part that all queries of a search share."""
        scope = f" among {self.gallery_size} entries" if self.gallery_size > 1 else ""
        method = "extrapolated from" if self.extrapolated else "measured on"
        text = f"For at most {100 * self.false_match_rate:g} % false matches{scope}, {method} {self.calibrated_on}."
        if self.borrowed:
            text += " That is the model's own calibration, for the worst case. `haa calibrate` measures your cameras."
        return text

    def __str__(self) -> str:
        return f"{self.describe_thresholds()} {self.describe_calibration()}"
