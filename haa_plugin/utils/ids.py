"""Normalization of identity, camera and track ids."""

import re
import unicodedata

_PLACEHOLDER_IDS = frozenset(
    {"n/a", "#n/a", "n.a.", "none", "null", "unknown", "unlabeled", "unlabelled", "junk", "?", "-", "<na>"}
)
_CASE_SENSITIVE_PLACEHOLDER_IDS = frozenset({"NA", "na", "NaN", "nan", "NAN"})
"""Case-sensitive because Na and Nan are first names."""
_SPREADSHEET_ERROR_PATTERN = re.compile(r"#[A-Z/0]+[!?]|\d([.,]\d+)?E\+\d+", re.IGNORECASE)
"""A failed formula, or a long number in scientific notation, which has lost its last digits."""
_INTEGRAL_FLOAT_PATTERN = re.compile(r"^(-?\d+)\.0$")
_LEADING_ZEROS_PATTERN = re.compile(r"(?<!\d)0+(?=\d)")


def normalize_id(text: str) -> str:
    """Normalize the Unicode form and the whitespace of an id, and convert ``12.0`` to ``12``."""
    text = " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").split())
    return _INTEGRAL_FLOAT_PATTERN.sub(r"\1", text) if text.endswith(".0") else text


def canonicalize_id(text: str) -> str:
    """Case-fold an id and remove the leading zeros of every number in it."""
    return _LEADING_ZEROS_PATTERN.sub("", text.casefold())


def is_placeholder_id(text: str) -> bool:
    """Return whether an id is a placeholder such as ``N/A``, or a spreadsheet error such as ``#REF!``."""
    return (
        text.casefold() in _PLACEHOLDER_IDS
        or text in _CASE_SENSITIVE_PLACEHOLDER_IDS
        or bool(_SPREADSHEET_ERROR_PATTERN.fullmatch(text))
    )


def is_missing_track(text: str) -> bool:
    """Return whether a track id is -1, which trackers write for an untracked box, or a placeholder."""
    return normalize_id(text) == "-1" or is_placeholder_id(text)
