"""NumPy helpers: an array with amortized appends, and validation of features."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from haa_plugin.errors import HAAError


class GrowableArray:
    """An array that grows along its first axis in amortized constant time. Unused capacity is never touched."""

    def __init__(self, dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> None:
        self._buffer = np.empty((0, *row_shape), dtype)
        self.values = self._buffer

    def __len__(self) -> int:
        return len(self.values)

    def allocate(self, row_count: int) -> np.ndarray:
        """Append ``row_count`` uninitialized rows, and return a view of them."""
        start = len(self.values)
        end = start + row_count
        if end > len(self._buffer):
            self._buffer = np.empty((end + end // 2 + 1024, *self._buffer.shape[1:]), self._buffer.dtype)
            self._buffer[:start] = self.values
        self.values = self._buffer[:end]
        return self.values[start:]

    def extend(self, rows: np.ndarray) -> None:
        self.allocate(len(rows))[:] = rows


def to_feature_matrix(features: Any) -> np.ndarray:
    """Convert a (D,) or (N, D) array, tensor or nested sequence to a contiguous (N, D) float32 array.

    Raises:
        HAAError: If it has another shape, or a value that is not finite.
    """
    if hasattr(features, "detach"):
        features = features.detach().cpu().float().numpy()
    try:
        with np.errstate(over="ignore"):
            matrix = np.atleast_2d(np.ascontiguousarray(features, np.float32))
    except (TypeError, ValueError) as error:
        raise HAAError(f"features must be an (N, D) matrix of numbers, got {features!r:.60}") from error
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise HAAError(f"features must be an (N, D) matrix, got shape {matrix.shape}")
    if invalid_count := np.count_nonzero(~np.isfinite(compute_squared_norms(matrix))):
        raise HAAError(f"features must be finite, got NaN or infinity in {invalid_count} of {len(matrix)} rows")
    return matrix


def compute_squared_norms(features: np.ndarray) -> np.ndarray:
    return np.einsum("nd,nd->n", features, features)
