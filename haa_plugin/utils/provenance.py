"""A record of which model computed recent features.

A tensor cannot carry a fingerprint through slicing, concatenation or conversion to NumPy, so the rows are identified by
their checksums. The record is bounded and stays in this process.
"""

from collections import deque

import numpy as np

MAX_RECORDS = 256
MAX_ROWS_PER_RECORD = 1024

_records: deque[tuple[str, np.ndarray]] = deque(maxlen=MAX_RECORDS)


def record_features(fingerprint: str, features: np.ndarray) -> None:
    """Record that the model with `fingerprint` computed the (N, D) `features`."""
    stride = 1 + len(features) // MAX_ROWS_PER_RECORD
    _records.append((fingerprint, _compute_checksums(features[::stride])))


def find_fingerprints(features: np.ndarray) -> set[str]:
    """Return the fingerprint of the model that last computed each recorded row of the (N, D) `features`."""
    checksums = set(_compute_checksums(features).tolist())
    fingerprints = set()
    for fingerprint, recorded in reversed(list(_records)):
        if matched := checksums.intersection(recorded.tolist()):
            fingerprints.add(fingerprint)
            checksums -= matched
    return fingerprints


def _compute_checksums(features: np.ndarray) -> np.ndarray:
    words = np.ascontiguousarray(features, np.float32).view(np.uint32)
    multipliers = np.arange(1, words.shape[1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return words @ multipliers
