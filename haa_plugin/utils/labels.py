"""Integer encoding of labels."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

MISSING_LABEL = -1


class EncodedLabels(NamedTuple):
    """The result of :func:`encode_labels`.

    Attributes:
        codes: (N,) int64, in [0, C), or ``MISSING_LABEL``.
        classes: The C distinct labels, or their keys, in the order of their codes.
    """

    codes: np.ndarray
    classes: list[Any]


def encode_labels(
    labels: Iterable[Any], *, key: Callable[[Any], Any] | None = None, sort: bool = False
) -> EncodedLabels:
    """Encode labels as consecutive integers.

    Args:
        labels: N hashable values, or an (N,) array or tensor. ``None`` is encoded as ``MISSING_LABEL``.
        key: Maps a label to the value by which it is compared and sorted. Called once per distinct label.
        sort: Number the classes in ascending order, as ``np.unique`` does, instead of by first appearance.

    Returns:
        The code of every label, and the classes.
    """
    if isinstance(labels, np.ndarray) and labels.dtype != object and sort and key is None:
        unique_labels, inverse = np.unique(labels, return_inverse=True)
        return EncodedLabels(inverse.astype(np.int64), unique_labels.tolist())
    label_indices: dict[Any, int] = {}
    values = labels.tolist() if hasattr(labels, "tolist") else labels
    indices = np.fromiter((label_indices.setdefault(label, len(label_indices)) for label in values), np.int64)
    keys = [label if label is None or key is None else key(label) for label in label_indices]
    classes = [label_key for label_key in dict.fromkeys(keys) if label_key is not None]
    if sort:
        classes.sort()
    code_by_key = {label_key: code for code, label_key in enumerate(classes)}
    codes = np.array([code_by_key.get(label_key, MISSING_LABEL) for label_key in keys], np.int64)
    return EncodedLabels(codes[indices], classes)
