"""Retrieval metrics (mAP, CMC, mINP), computed from the ranks of the true matches without an argsort of the gallery."""

import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from haa_plugin.errors import HAAError
from haa_plugin.metrics import distances
from haa_plugin.metrics.distance_metric import DistanceMetric
from haa_plugin.metrics.distances import TensorLike
from haa_plugin.metrics.open_set import OpenSetAccumulator
from haa_plugin.utils.ids import canonicalize_id, normalize_id
from haa_plugin.utils.labels import encode_labels

SINGLE_SHOT_TRIAL_COUNT = 10
CPU_CHUNK_SIZE = 2**22
"""The number of distances ranked at once on a CPU, chosen to fit its cache."""


@dataclass(frozen=True)
class Scores:
    """Metrics in [0, 1], averaged over the queries that have a true match."""

    mAP: float
    cmc: np.ndarray
    """(max_rank,), however small the gallery: ``cmc[k - 1]`` is the rank-k accuracy."""
    mINP: float
    ap: np.ndarray
    """(Q,): each query's average precision, or NaN if it is junk or has no true match."""
    first_match: np.ndarray
    """(Q,): the 1-based rank of each query's first true match, or 0 if it is junk or has none."""
    TAR: float
    """The true accept rate at a false accept rate of 0.1 %."""
    DIR: float
    """The open-set detection and identification rate at rank 1, at a false alarm rate of 10 %."""

    @property
    def unmatched_count(self) -> int:
        """The number of queries that are not scored."""
        return int((self.first_match == 0).sum())

    def to_dict(self, ranks: Iterable[int] = (1, 5, 10, 20)) -> dict[str, float]:
        """Return the scalar metrics by name, with a ``rank<k>`` entry for each of ``ranks``."""
        cmc = {f"rank{k}": float(self.cmc[k - 1]) for k in ranks}
        return {"mAP": self.mAP, **cmc, "mINP": self.mINP, "TAR": self.TAR, "DIR": self.DIR}


def evaluate(
    query: TensorLike,
    gallery: TensorLike,
    query_pids: TensorLike,
    gallery_pids: TensorLike,
    query_cams: TensorLike | None = None,
    gallery_cams: TensorLike | None = None,
    *,
    metric: str = "euclidean",
    rerank: bool = False,
    max_rank: int = 50,
    single_shot: bool = False,
    seed: int = 0,
) -> Scores:
    """Rank the gallery for each query and score the rankings by the Market-1501 protocol.

    Junk rows (pid -1, as a number or a string) are removed first, so they affect no metric and no re-ranking. For
    each query, gallery images with its pid *and* camera are excluded. Ties are broken by gallery order.

    Args:
        query: (Q, D) features.
        gallery: (G, D) features. The computation runs on their device.
        query_pids: (Q,) identity labels, numbers or strings.
        gallery_pids: (G,) identity labels.
        query_cams: (Q,) camera labels. Without cameras, no gallery image is excluded.
        gallery_cams: (G,) camera labels.
        metric: ``euclidean`` or ``cosine``.
        rerank: Whether to apply k-reciprocal re-ranking.
        max_rank: The length of the CMC curve.
        single_shot: Whether to compute CUHK03's CMC, over random galleries of one image per identity.
        seed: The seed of those galleries.

    Returns:
        The scores. A warning counts the queries that have no true match.

    Raises:
        HAAError: The features are not finite, the lengths disagree, or no query has a true match.
    """
    distance_metric = DistanceMetric.from_dict({"metric": metric, "rerank": rerank})
    query = distances.as_matrix(query, "query features")
    gallery = distances.as_matrix(gallery, "gallery features")
    labels = _Labels(query_pids, gallery_pids, query_cams, gallery_cams, (len(query), len(gallery)), gallery.device)
    blocks = distance_metric.iterate_blocks(
        _drop_junk(query, labels.query_mask), _drop_junk(gallery, labels.gallery_mask)
    )
    return _compute_scores(blocks, labels, max_rank, single_shot, seed)


def evaluate_distances(
    matrix: TensorLike,
    query_pids: TensorLike,
    gallery_pids: TensorLike,
    query_cams: TensorLike | None = None,
    gallery_cams: TensorLike | None = None,
    *,
    max_rank: int = 50,
    single_shot: bool = False,
    seed: int = 0,
) -> Scores:
    """Score a (Q, G) distance ``matrix``. The other arguments, the result and the errors are :func:`evaluate`'s."""
    matrix = distances.as_matrix(matrix, "distances")
    labels = _Labels(query_pids, gallery_pids, query_cams, gallery_cams, tuple(matrix.shape), matrix.device)
    matrix = _drop_junk(_drop_junk(matrix, labels.query_mask), labels.gallery_mask, dim=1)
    if invalid_count := int((~matrix.sum(1).isfinite()).sum()):
        raise HAAError(f"distances must be finite, got NaN or infinity in {invalid_count} of {len(matrix)} rows")
    return _compute_scores([matrix], labels, max_rank, single_shot, seed)


def is_junk(pids: TensorLike) -> np.ndarray:
    """Return a boolean mask of the ``pids`` that are -1, as a number or as a string such as ``"-1"`` or ``"-001"``."""
    array = _as_label_array(pids)
    if array.dtype.kind in "biuf":
        return array == -1
    codes, spellings = encode_labels(array)
    texts = (value.decode("latin-1") if isinstance(value, bytes) else str(value) for value in spellings)
    junk_codes = [code for code, text in enumerate(texts) if canonicalize_id(normalize_id(text)) == "-1"]
    return np.isin(codes, junk_codes)


def _as_label_array(labels: TensorLike) -> np.ndarray:
    return np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels).reshape(-1)


def _drop_junk(values: Tensor, keep_mask: np.ndarray, dim: int = 0) -> Tensor:
    if keep_mask.all():  # avoid the copy
        return values
    return values.index_select(dim, torch.from_numpy(np.flatnonzero(keep_mask)).to(values.device))


class _IdentityColumns(NamedTuple):
    """The gallery columns with each query's pid, padded to (rows, M)."""

    columns: Tensor
    is_valid: Tensor
    """False for padding."""
    is_match: Tensor
    """True where the column is valid and from another camera than the query."""


class _Labels:
    """Pids and cameras as contiguous integers, without junk, and with the gallery grouped by pid."""

    def __init__(
        self,
        query_pids: TensorLike,
        gallery_pids: TensorLike,
        query_cams: TensorLike | None,
        gallery_cams: TensorLike | None,
        shape: tuple[int, ...],
        device: torch.device,
    ) -> None:
        if (query_cams is None) != (gallery_cams is None):
            raise HAAError("query_cams and gallery_cams must be given together, got only one")
        if query_cams is None or gallery_cams is None:
            query_cams = np.zeros(shape[0])
            gallery_cams = np.ones(shape[1])
        pids = self._validate_labels("pids", query_pids, gallery_pids, shape)
        cameras = self._validate_labels("cams", query_cams, gallery_cams, shape)
        self.device = device
        self.query_mask, self.gallery_mask = (~is_junk(values) for values in pids)
        for name, keep_mask in (("query_pids", self.query_mask), ("gallery_pids", self.gallery_mask)):
            if not keep_mask.any():
                raise HAAError(f"{name} must contain a pid other than -1 (junk), got {len(keep_mask)} junk rows")
        self.query_pids, encoded_gallery_pids = self._encode(*pids)
        self.query_cams, self.gallery_cams = self._encode(*cameras)
        self.gallery_order = encoded_gallery_pids.argsort(stable=True)
        self.pid_counts = encoded_gallery_pids.bincount(minlength=int(self.query_pids.max()) + 1)
        self.pid_starts = self.pid_counts.cumsum(0) - self.pid_counts

    @staticmethod
    def _validate_labels(name: str, query: TensorLike, gallery: TensorLike, shape: tuple[int, ...]) -> list[np.ndarray]:
        arrays = [_as_label_array(query), _as_label_array(gallery)]
        for split, array, expected in zip(("query", "gallery"), arrays, shape, strict=True):
            if len(array) != expected:
                raise HAAError(f"{split}_{name} must have {expected} entries, one per {split} row, got {len(array)}")
            if array.dtype == object and any(label is None for label in array):
                raise HAAError(f"{split}_{name} must be numbers or strings, got None")
        return arrays

    def _encode(self, query: np.ndarray, gallery: np.ndarray) -> tuple[Tensor, ...]:
        query = query[self.query_mask]
        gallery = gallery[self.gallery_mask]
        codes = encode_labels(np.concatenate([query, gallery]), sort=True).codes
        return torch.from_numpy(codes).to(self.device).split([len(query), len(gallery)])

    def get_identity_columns(self, rows: slice) -> _IdentityColumns:
        pids = self.query_pids[rows]
        offsets = torch.arange(max(1, int(self.pid_counts[pids].max())), device=self.device)
        is_valid = offsets < self.pid_counts[pids, None]
        columns = self.gallery_order[(self.pid_starts[pids, None] + offsets).clamp(max=len(self.gallery_order) - 1)]
        is_match = is_valid & (self.gallery_cams[columns] != self.query_cams[rows, None])
        return _IdentityColumns(columns, is_valid, is_match)

    def expand_to_all_queries(self, values: np.ndarray, fill_value: float) -> np.ndarray:
        """Insert ``fill_value`` at the junk queries, so that per-query results align with the caller's rows."""
        expanded = np.full(len(self.query_mask), fill_value, values.dtype)
        expanded[self.query_mask] = values
        return expanded


class _SingleShotSampler:
    """CUHK03's protocol: each trial ranks one random true match among one random image of every other identity."""

    def __init__(self, labels: _Labels, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.query_pids = labels.query_pids
        self.gallery_pids = labels.pid_counts.nonzero()[:, 0]
        uniforms = torch.from_numpy(rng.random((SINGLE_SHOT_TRIAL_COUNT, len(self.gallery_pids)))).to(labels.device)
        offsets = (uniforms * labels.pid_counts[self.gallery_pids]).long()
        self.trial_columns = labels.gallery_order[labels.pid_starts[self.gallery_pids] + offsets]
        match_uniforms = rng.random((len(self.query_pids), SINGLE_SHOT_TRIAL_COUNT))
        self.match_uniforms = torch.from_numpy(match_uniforms).to(labels.device)

    def compute_ranks(self, block: Tensor, rows: slice, identity: _IdentityColumns) -> Tensor:
        """Return the 0-based (rows, trials) ranks of the sampled true matches."""
        match_indices = (self.match_uniforms[rows] * identity.is_match.sum(1, keepdim=True)).long()
        slots = torch.searchsorted(identity.is_match.cumsum(1), match_indices + 1)
        match_columns = identity.columns.gather(1, slots.clamp(max=identity.columns.shape[1] - 1))
        match_distances = block.gather(1, match_columns)[..., None]
        trial_distances = block[:, self.trial_columns]
        wins_tie = (trial_distances == match_distances) & (self.trial_columns < match_columns[..., None])
        is_impostor = self.gallery_pids != self.query_pids[rows, None]
        return (((trial_distances < match_distances) | wins_tie) & is_impostor[:, None]).sum(2)


def _sort_rows(block: Tensor, executor: ThreadPoolExecutor) -> Tensor:
    if block.device.type != "cpu":
        return block.sort(1).values
    result = torch.empty_like(block, memory_format=torch.contiguous_format)

    def sort_chunk(source: np.ndarray, target: np.ndarray) -> None:
        target[:] = source
        target.sort(1)  # NumPy's SIMD sort is many times faster than torch's

    sources = [chunk.numpy() for chunk in block.split(16)]
    targets = [chunk.numpy() for chunk in result.split(16)]
    list(executor.map(sort_chunk, sources, targets))
    return result


def _find_positions(block: Tensor, sorted_block: Tensor, identity: _IdentityColumns) -> Tensor:
    """Return the 0-based position of each identity column in its row's stable ranking; padding sorts last."""
    columns = identity.columns
    values = block.gather(1, columns)
    positions = torch.searchsorted(sorted_block, values)
    is_tied = identity.is_valid & (torch.searchsorted(sorted_block, values, right=True) > positions + 1)
    all_columns = torch.arange(block.shape[1], device=block.device)
    for chunk in is_tied.nonzero().split(max(1, 2**21 // block.shape[1])):
        rows, slots = chunk.T
        is_earlier_tie = (block[rows] == values[rows, slots, None]) & (all_columns < columns[rows, slots, None])
        positions[rows, slots] += is_earlier_tie.count_nonzero(1)
    return positions.masked_fill(~identity.is_valid, 2**62)


def _score_positions(positions: Tensor, is_match: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each row's average precision, inverse negative penalty and first rank (infinite without a match)."""
    excluded_counts = (~is_match).cumsum(1)
    ranks = (positions + 1 - excluded_counts).double().where(is_match, torch.inf)
    match_counts = is_match.sum(1)
    average_precision = (is_match.cumsum(1) / ranks).sum(1) / match_counts
    return average_precision, match_counts / ranks.where(is_match, 0).amax(1), ranks.amin(1)


def _iterate_chunks(blocks: Iterable[Tensor], labels: _Labels) -> Iterator[tuple[slice, Tensor]]:
    chunk_size = CPU_CHUNK_SIZE if labels.device.type == "cpu" else distances.BLOCK_SIZE
    start = 0
    for block in blocks:
        for chunk in block.split(max(32, chunk_size // len(labels.gallery_order))):
            yield slice(start, start + len(chunk)), chunk
            start += len(chunk)


def _compute_scores(blocks: Iterable[Tensor], labels: _Labels, max_rank: int, single_shot: bool, seed: int) -> Scores:
    query_count = len(labels.query_pids)
    genuine_count = int(labels.pid_counts[labels.query_pids].sum())
    open_set = OpenSetAccumulator(query_count * len(labels.gallery_order), genuine_count)
    sampler = _SingleShotSampler(labels, seed) if single_shot else None
    results = []
    with ThreadPoolExecutor(torch.get_num_threads()) as executor:
        for rows, block in _iterate_chunks(blocks, labels):
            identity = labels.get_identity_columns(rows)
            sorted_block = _sort_rows(block, executor)
            positions, order = _find_positions(block, sorted_block, identity).sort(1)
            identity_distances = block.gather(1, identity.columns)
            open_set.add(sorted_block, identity_distances, identity.is_valid, identity.is_match, positions)
            ap, inp, first_rank = _score_positions(positions, identity.is_match.gather(1, order))
            cmc_rank = sampler.compute_ranks(block, rows, identity) if sampler else first_rank[:, None] - 1
            results.append((ap, inp, first_rank.nan_to_num(posinf=0).long(), cmc_rank))
    aps, inps, first_ranks, cmc_ranks = (torch.cat(chunks).cpu().numpy() for chunks in zip(*results, strict=True))

    has_match = first_ranks > 0
    if not has_match.any():
        raise HAAError("no query has a true match in the gallery from another camera, so there is nothing to score")
    if unmatched_count := int((~has_match).sum()):
        message = f"{unmatched_count} of {query_count} queries have no match from another camera and are not scored"
        warnings.warn(message, stacklevel=3)
    cmc_ranks = cmc_ranks[has_match].astype(np.int64).ravel()
    rank_counts = np.bincount(cmc_ranks.clip(max=max_rank), minlength=max_rank + 1)[:max_rank]
    true_accept_rate, identification_rate = open_set.compute_rates(first_ranks)
    return Scores(
        mAP=float(aps[has_match].mean()),
        cmc=rank_counts.cumsum() / len(cmc_ranks),
        mINP=float(inps[has_match].mean()),
        ap=labels.expand_to_all_queries(aps, np.nan),
        first_match=labels.expand_to_all_queries(first_ranks, 0),
        TAR=true_accept_rate,
        DIR=identification_rate,
    )
