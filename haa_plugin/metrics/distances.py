"""Squared Euclidean distances, computed in blocks so that memory does not grow with the number of queries."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from haa_plugin.errors import HAAError

TensorLike = Tensor | ArrayLike
BLOCK_SIZE = 2**25
"""The number of distances held in memory at once."""


def as_tensor(values: TensorLike) -> Tensor:
    """Convert ``values`` to a detached tensor: float32 for floats of up to 32 bits, otherwise float64."""
    if not isinstance(values, Tensor):
        array = np.require(values, requirements=["C", "W"])
        values = torch.from_numpy(array if array.dtype.kind == "f" else array.astype(np.float64))
    if values.is_mps:  # MPS has no float64
        values = values.cpu()
    fits_float32 = values.is_floating_point() and values.itemsize <= 4
    return values.detach().to(torch.float32 if fits_float32 else torch.float64)


def as_matrix(values: TensorLike, name: str) -> Tensor:
    """Convert ``values`` as :func:`as_tensor` does, and raise ``HAAError`` unless it is non-empty and 2-D."""
    matrix = as_tensor(values)
    if matrix.ndim != 2 or not matrix.numel():
        raise HAAError(f"{name} must be a non-empty 2-D matrix, got shape {tuple(matrix.shape)}")
    return matrix


def as_features(query: TensorLike, gallery: TensorLike) -> tuple[Tensor, Tensor]:
    """Validate two feature matrices and convert them to one dtype, on the gallery's device.

    Args:
        query: (Q, D) features.
        gallery: (G, D) features.

    Returns:
        Contiguous (Q, D) and (G, D) tensors. Both may be shifted by one vector, which changes no distance.

    Raises:
        HAAError: A matrix is empty, not 2-D or not finite, or the two differ in D.
    """
    query = as_matrix(query, "query features")
    gallery = as_matrix(gallery, "gallery features")
    for name, features in (("query", query), ("gallery", gallery)):
        if invalid_count := int((~compute_squared_norms(features).isfinite()).sum()):
            raise HAAError(f"{invalid_count} of {len(features)} {name} features are NaN or infinite")
    if query.shape[1] != gallery.shape[1]:
        raise HAAError(f"query features have {query.shape[1]} dimensions but gallery features have {gallery.shape[1]}")
    dtype = torch.promote_types(query.dtype, gallery.dtype)
    query = query.to(gallery.device, dtype)
    gallery = gallery.to(dtype).contiguous()
    sample = gallery[:: max(1, len(gallery) // 256)]
    if sample.mean(0).square().sum() > 100 * sample.var(0, correction=0).sum():
        # Far from the origin, |a|^2 + |b|^2 - 2ab suffers catastrophic cancellation.
        query = query - gallery[0]
        gallery = gallery - gallery[0]
    return query.contiguous(), gallery


def compute_squared_norms(features: Tensor) -> Tensor:
    """Compute the (N,) squared L2 norms of (N, D) ``features``, without an (N, D) temporary."""
    return torch.cat([chunk.square().sum(1) for chunk in features.split(1024)])


def _compute_dot_products(left: Tensor, right: Tensor) -> Tensor:
    """Compute ``left @ right.T``. On a CPU this is a 1x1 convolution, whose kernels are fast on every vendor's."""
    if left.device.type != "cpu" or left.dtype != torch.float32 or len(left) < 64:
        return F.linear(left, right)
    image = left[None, :, None].permute(0, 3, 1, 2)
    products = left.new_empty(len(left), len(right))
    for kernels, columns in zip(right.split(1024), products.split(1024, 1), strict=True):
        columns.copy_(F.conv2d(image, kernels[..., None, None])[0, :, :, 0].T)
    return products


def compute_squared_distances(query: Tensor, gallery: Tensor, gallery_norms: Tensor) -> Tensor:
    """Compute all squared Euclidean distances between two sets.

    Args:
        query: (Q, D) features.
        gallery: (G, D) features.
        gallery_norms: (G,) squared norms of ``gallery``, so that callers compute them once.

    Returns:
        (Q, G) squared distances.
    """
    return _compute_dot_products(-2 * query, gallery).add_(gallery_norms).add_(compute_squared_norms(query)[:, None])


def get_rows_per_block(column_count: int) -> int:
    """Return the number of rows in a distance block that has ``column_count`` columns."""
    return max(128, BLOCK_SIZE // column_count)


def iterate_distance_blocks(query: Tensor, gallery: Tensor) -> Iterator[Tensor]:
    """Yield consecutive row blocks of the (Q, G) squared distances between (Q, D) and (G, D) features."""
    gallery_norms = compute_squared_norms(gallery)
    return (
        compute_squared_distances(chunk, gallery, gallery_norms)
        for chunk in query.split(get_rows_per_block(len(gallery)))
    )
