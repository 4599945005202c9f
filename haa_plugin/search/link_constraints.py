"""Cannot-link constraints between tracklets, from their cameras and times."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from haa_plugin.errors import HAAError
from haa_plugin.io.metadata import Id, get_id_key

type TravelTimes = Mapping[tuple[Id, Id], float]
type IndexPairs = tuple[np.ndarray, np.ndarray]

MAX_OVERLAP_PAIR_COUNT = 20_000


@dataclass(frozen=True)
class Intervals:
    """Where and when N tracklets were observed.

    Attributes:
        camera_indices: (N,) integers from 0 to C - 1.
        start_times: (N,) times. A tracklet with NaN has no constraint.
        end_times: (N,) times, inclusive.
        clock_indices: (N,) integers. Only the times of one clock are comparable.
        min_gaps: (C, C) minimum times from leaving the row's camera to entering the column's; 0 for no constraint.
    """

    camera_indices: np.ndarray
    start_times: np.ndarray
    end_times: np.ndarray
    clock_indices: np.ndarray
    min_gaps: np.ndarray

    def iterate_conflicts(self, rows: np.ndarray, labels: np.ndarray | int = 0) -> Iterator[IndexPairs]:
        """Find the tracklets that overlap in time on one camera, or violate a travel time.

        Args:
            rows: (M,) tracklets.
            labels: (M,) integers. Only pairs with one label are considered.

        Yields:
            Batches of pairs of indices into ``rows``.
        """
        group_ids = np.int64(self.clock_indices.max() + 1) * labels + self.clock_indices[rows]
        max_gaps = self.min_gaps.max(1)[self.camera_indices[rows]]
        for first, second in self._iterate_near_pairs(rows, group_ids, max_gaps):
            first_cameras = self.camera_indices[rows[first]]
            second_cameras = self.camera_indices[rows[second]]
            gaps = self.start_times[rows[second]] - self.end_times[rows[first]]
            min_gaps = self.min_gaps[first_cameras, second_cameras]
            is_conflict = ((first_cameras == second_cameras) & (gaps <= 0)) | ((min_gaps > 0) & (gaps < min_gaps))
            yield first[is_conflict], second[is_conflict]

    def sample_overlaps(self) -> np.ndarray:
        """Return (P, 2) tracklets that overlap in time on one camera, at most ``MAX_OVERLAP_PAIR_COUNT``."""
        rows = np.arange(len(self.camera_indices))
        group_ids = self.clock_indices * len(self.min_gaps) + self.camera_indices
        batches = [np.empty((0, 2), int)]
        pair_count = 0
        for batch in self._iterate_near_pairs(rows, group_ids, np.zeros(len(rows))):
            batches.append(np.stack(batch, 1))
            pair_count += len(batch[0])
            if pair_count >= MAX_OVERLAP_PAIR_COUNT:
                break
        return np.concatenate(batches)[:: pair_count // MAX_OVERLAP_PAIR_COUNT + 1]

    def _iterate_near_pairs(
        self, rows: np.ndarray, group_ids: np.ndarray, max_gaps: np.ndarray
    ) -> Iterator[IndexPairs]:
        """Yield the pairs of one group whose second starts within the first or its ``max_gaps``, in O(N) memory."""
        order = np.lexsort((self.start_times[rows], group_ids))
        start_times = self.start_times[rows[order]]
        deadlines = self.end_times[rows[order]] + max_gaps[order]
        group_ids = group_ids[order]
        active = np.arange(len(rows))
        for offset in range(1, len(rows)):
            active = active[active + offset < len(rows)]
            is_near = (start_times[active + offset] <= deadlines[active]) & (
                group_ids[active + offset] == group_ids[active]
            )
            active = active[is_near]
            if not len(active):
                return
            yield order[active], order[active + offset]


def build_min_gaps(camera_keys: Sequence[str | None], travel_times: TravelTimes) -> np.ndarray:
    """Convert travel times to a matrix.

    Args:
        camera_keys: The keys of the C cameras.
        travel_times: Seconds by pair of cameras. A pair holds in both directions, unless its reverse is given too.

    Returns:
        The (C, C) ``min_gaps`` of :class:`Intervals`.

    Raises:
        HAAError: If a camera is unknown or paired with itself, or a time is not a number >= 0.
    """
    indices = {key: index for index, key in enumerate(camera_keys)}
    min_gaps = np.full((len(indices), len(indices)), np.nan)
    for cameras, seconds in travel_times.items():
        if not isinstance(cameras, tuple) or len(cameras) != 2 or get_id_key(cameras[0]) == get_id_key(cameras[1]):
            raise HAAError(f"each key of travel_times must be a pair of different cameras, got {cameras!r:.60}")
        if not isinstance(seconds, Real) or not float(seconds) >= 0:
            raise HAAError(f"the travel time of {cameras} must be >= 0 seconds, got {seconds!r:.60}")
        for camera in cameras:
            if get_id_key(camera) not in indices:
                raise HAAError(f"the travel times name camera {camera!r}, which no tracklet has")
        min_gaps[indices[get_id_key(cameras[0])], indices[get_id_key(cameras[1])]] = seconds
    return np.nan_to_num(np.where(np.isnan(min_gaps), min_gaps.T, min_gaps), posinf=np.inf)
