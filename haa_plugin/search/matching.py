"""From query features to ranked and verified matches, within one transaction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from haa_plugin.errors import ErrorCollector
from haa_plugin.inference.extractor import Extractor
from haa_plugin.inference.pooling import pool_features
from haa_plugin.search import embedding
from haa_plugin.search.entries import EntryInfo, EntryRecord, is_same_image
from haa_plugin.search.file_status import read_file_stat
from haa_plugin.search.filters import EntryFilter
from haa_plugin.search.snapshot import Snapshot
from haa_plugin.verification.rule import Rule
from haa_plugin.verification.verifier import COHORT_SIZE, Verifier

RERANK_CANDIDATE_COUNT = 500
EXTRA_CANDIDATE_COUNT = 8
"""Candidates beyond those requested, since an index is less exact than the final ranking."""


@dataclass(frozen=True, kw_only=True)
class Match(EntryInfo):
    """A search result. A tracklet has the path and metadata of its frame that is nearest to the query.

    Attributes:
        distance: The Euclidean distance or, after re-ranking, the re-ranked distance in [0, 1].
        frames: The number of pooled entries.
        same: The verification decision: ``True``, ``False``, or ``None`` if it is undecided.
        rule: The thresholds behind ``same``, or ``None`` without a calibration.
    """

    distance: float
    frames: int = 1
    same: bool | None = None
    rule: Rule | None = None


class _Candidate(NamedTuple):
    record: EntryRecord
    feature: np.ndarray
    is_plausible: bool
    frame_count: int = 1


class Search:
    """A search of the entries, or tracklets, that satisfy a filter. A tracklet does if one of its entries does.

    Args:
        snapshot: A refreshed, non-empty gallery.
        entry_filter: The conditions on entries.
        tracklets: Whether to search tracklets.
        load_extractor: Returns the model, for candidates whose files changed.
    """

    def __init__(
        self, snapshot: Snapshot, entry_filter: EntryFilter, tracklets: bool, load_extractor: Callable[[], Extractor]
    ) -> None:
        self._snapshot = snapshot
        self._is_filtered = bool(entry_filter)
        self._load_extractor = load_extractor
        self._tracklet_index = snapshot.load_tracklet_index() if tracklets else None
        self._index = self._tracklet_index.index if self._tracklet_index else snapshot.load_image_index()
        columns = snapshot.columns
        self._entry_mask = entry_filter.compute_mask(columns) if entry_filter or columns.deleted_count else None
        self._mask = self._entry_mask
        row_count = len(columns)
        if self._tracklet_index:
            self._mask = self._tracklet_index.compute_mask(self._entry_mask)
            row_count = len(self._tracklet_index.index)
        self._size = row_count if self._mask is None else int(np.count_nonzero(self._mask))
        self._changed_files: dict[int, tuple[EntryRecord, np.ndarray] | None] = {}

    def find_matches(
        self,
        queries: np.ndarray,
        are_plausible: Sequence[bool],
        verifier: Verifier,
        *,
        top: int,
        rerank: bool,
        false_match_rate: float,
    ) -> list[list[Match]]:
        """Return the ``top`` matches, nearest first, of each of the (Q, D) ``queries``."""
        if not self._size or not len(queries):
            return [[] for _ in queries]
        min_count = max(top, RERANK_CANDIDATE_COUNT if rerank else 0)
        nearest_rows = self._index.find_nearest(queries, min(min_count + EXTRA_CANDIDATE_COUNT, self._size), self._mask)
        cohort = self._sample_cohort()
        results: list[list[Match]] = []
        for query, rows, is_plausible in zip(queries, nearest_rows, are_plausible, strict=True):
            candidates = self._collect_candidates(query, rows, min_count)
            if not candidates:
                results.append([])
                continue
            features = np.stack([candidate.feature for candidate in candidates])
            distances = _compute_distances(query, features, rerank)
            order = distances.argsort(kind="stable")[:top].tolist()
            decisions, rule = verifier.verify_matches(
                query,
                features[order],
                gallery_size=self._size,
                false_match_rate=false_match_rate,
                tracklets=self._tracklet_index is not None,
                cohort=cohort,
                is_query_plausible=is_plausible,
                are_candidates_plausible=[candidates[index].is_plausible for index in order],
            )
            results.append(
                [
                    Match(
                        **candidates[index].record.to_fields(),
                        distance=float(distances[index]),
                        frames=candidates[index].frame_count,
                        same=decision,
                        rule=rule,
                    )
                    for index, decision in zip(order, decisions, strict=True)
                ]
            )
        return results

    def _sample_cohort(self) -> np.ndarray:
        """Sample at an integer stride, so that the sample rarely changes as entries are appended."""
        stride = -(-self._size // COHORT_SIZE)
        rows = np.arange(0, self._size, stride) if self._mask is None else np.flatnonzero(self._mask)[::stride]
        if self._tracklet_index:
            return self._tracklet_index.index.get_features(rows)
        return self._snapshot.read_cohort(rows)

    def _collect_candidates(self, query: np.ndarray, rows: np.ndarray, min_count: int) -> list[_Candidate]:
        """Widen the search until ``min_count`` candidates are unaffected by overwritten files."""
        requested_count = min_count + EXTRA_CANDIDATE_COUNT
        while True:
            rows = np.sort(rows[rows >= 0])
            candidates, stale_count = self._load_tracklets(query, rows) if self._tracklet_index else self._load(rows)
            if len(rows) - stale_count >= min_count or requested_count >= self._size:
                return [candidate for candidate in candidates if candidate]
            requested_count = min(2 * requested_count, self._size)
            rows = self._index.find_nearest(query[None], requested_count, self._mask)[0]

    def _load_tracklets(self, query: np.ndarray, slots: np.ndarray) -> tuple[list[_Candidate | None], int]:
        assert self._tracklet_index
        candidates: list[_Candidate | None] = []
        stale_count = 0
        for slot in slots.tolist():
            rows = self._tracklet_index.rows_by_slot[slot]
            frames, stale_frame_count = self._load(rows, keep_overwritten=len(rows) == 1)
            stale_count += bool(stale_frame_count)
            rows = rows[[frame is not None for frame in frames]]
            selectable_indices = (
                np.arange(len(rows)) if self._entry_mask is None else self._entry_mask[rows].nonzero()[0]
            )
            if not len(selectable_indices):
                continue
            members = [frame for frame in frames if frame]
            features = np.stack([member.feature for member in members])
            nearest_index = selectable_indices[_compute_distances(query, features[selectable_indices]).argmin()]
            is_plausible = 2 * sum(member.is_plausible for member in members) > len(members)
            candidates.append(
                _Candidate(members[nearest_index].record, pool_features(features)[0], is_plausible, len(members))
            )
        return candidates, stale_count

    def _load(self, rows: np.ndarray, keep_overwritten: bool = True) -> tuple[list[_Candidate | None], int]:
        """Load entries with the current contents of their files, and count the overwritten and unreadable ones.

        An overwritten file has no metadata, so it has no box, satisfies no filter and belongs to no track.
        """
        ids = self._snapshot.columns.ids[rows]
        records = self._snapshot.storage.read_records(ids)
        features = self._snapshot.storage.read_features(ids)
        self._embed_changed_files(records)
        candidates: list[_Candidate | None] = []
        stale_count = 0
        for record, feature in zip(records, features, strict=True):
            current = self._changed_files.get(record.id, (record, feature))
            if current and is_same_image(record, feature, *current):
                candidates.append(_Candidate(record, feature, bool(record.is_plausible)))
                continue
            stale_count += 1
            if current and keep_overwritten and not (self._is_filtered or record.box):
                candidates.append(_Candidate(EntryRecord(record.path), current[1], current[0].is_plausible))
            else:
                candidates.append(None)
        return candidates, stale_count

    def _embed_changed_files(self, records: list[EntryRecord]) -> None:
        changed_records = [
            record
            for record in records
            if record.file_stat.size is not None
            and record.frame_index is None  # a video's entries outlive the file, which recorders overwrite
            and record.id not in self._changed_files
            and read_file_stat(record.path) not in (None, record.file_stat)
        ]
        if changed_records:
            self._changed_files |= dict.fromkeys(record.id for record in changed_records)
            for record, feature in embedding.embed_files(self._load_extractor(), changed_records, ErrorCollector()):
                self._changed_files[record.id] = (record, feature)


def _compute_distances(query: np.ndarray, features: np.ndarray, rerank: bool = False) -> np.ndarray:
    if not rerank:
        return np.linalg.norm(features - query, axis=1)
    import torch

    from haa_plugin.metrics.distance_metric import DistanceMetric

    return DistanceMetric(rerank=True).compute_query_distances(torch.tensor(query), torch.from_numpy(features)).numpy()
