"""Linking of a gallery's tracklets, and storage of the identities, pins and impostor calibration."""

from collections.abc import Iterable

import numpy as np

from haa_plugin.errors import HAAError
from haa_plugin.search import migration
from haa_plugin.search.association import associate_tracklets
from haa_plugin.search.link_constraints import TravelTimes
from haa_plugin.search.link_neighbors import sample_rows
from haa_plugin.search.link_scores import LinkThreshold
from haa_plugin.search.snapshot import Snapshot
from haa_plugin.search.storage import Storage
from haa_plugin.search.tracklet_table import Tracklet, TrackletReference, TrackletTable, read_tracklet_table
from haa_plugin.utils.console import print_warning
from haa_plugin.verification.calibration import Calibration, find_packaged_calibration
from haa_plugin.verification.impostors import MIN_PAIR_COUNT, fit_impostor_calibration

type Pins = Iterable[tuple[TrackletReference, TrackletReference]]

MAX_CALIBRATION_PAIR_COUNT = 5000


class LinkResult(list[Tracklet]):
    """The tracklets of a gallery in the order of insertion, each with its ``identity_id``.

    Attributes:
        threshold: The threshold that was applied, or ``None`` for an empty gallery.
        kept_count: The number of tracklets that have the identity of an earlier call.
    """

    threshold: LinkThreshold | None = None
    kept_count: int = 0


def link_gallery(
    snapshot: Snapshot,
    *,
    threshold: float | None,
    travel_times: TravelTimes | None,
    same: Pins,
    different: Pins,
    unpin: Pins,
    reset: bool,
) -> LinkResult:
    """Link all tracklets in one transaction. The arguments are those of :meth:`Gallery.link_tracklets`."""
    storage = snapshot.storage
    with storage.open_transaction(write=True):
        snapshot.refresh()
        if not snapshot.entry_count:
            return LinkResult()
        table = read_tracklet_table(snapshot)
        pins = _update_pins(storage, table, {"same": same, "different": different, "unpin": unpin})
        intervals = table.build_intervals(travel_times)
        meta = storage.read_meta()
        next_id = meta.get("next_identity_id", 1)
        identity_ids, link_threshold = associate_tracklets(
            table.features,
            intervals,
            threshold=threshold,
            same_pairs=pins[pins[:, 2] == 1, :2],
            different_pairs=pins[pins[:, 2] == 0, :2],
            previous_ids=table.identity_ids,
            next_id=next_id,
            names=table.names,
            keep_previous=not reset,
            is_linkable=table.is_plausible,
        )
        storage.database.connection.executemany(
            "REPLACE INTO identities VALUES (?, ?)",
            (
                (entry_id, identity_id)
                for entry_ids, identity_id in zip(table.entry_ids, identity_ids.tolist(), strict=True)
                for entry_id in entry_ids
            ),
        )
        calibration = _calibrate_impostors(storage, table, intervals.sample_overlaps(), identity_ids)
        storage.update_meta(
            {
                "next_identity_id": max(next_id, int(identity_ids.max()) + 1),
                "impostor_calibration": calibration and calibration.model_dump(),
            }
        )
    if link_threshold.source == "packaged" and not find_packaged_calibration(migration.get_fingerprints(meta)):
        print_warning(
            f"{storage.path}: the default threshold was not measured for this model; review the identities, and pass "
            "--threshold with --reset if they mix people"
        )
    result = LinkResult(table.build_tracklet(*pair) for pair in enumerate(identity_ids.tolist()))
    result.threshold = link_threshold
    result.kept_count = int((identity_ids == table.identity_ids).sum())
    return result


def _update_pins(storage: Storage, table: TrackletTable, changes: dict[str, Pins]) -> np.ndarray:
    """Store the new pins, each replacing any earlier one, and return all as (P, 3) rows of ``table`` and is_same."""
    kinds: dict[frozenset[int], str] = {}
    for kind, pairs in changes.items():
        for pair in pairs:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise HAAError(f"{kind} must contain pairs of tracklets, got {pair!r:.60}")
            first, second = map(table.find_row, pair)
            if first == second:
                raise HAAError(f"{kind} must pair two tracklets, got {table.names[first]} twice")
            if (other_kind := kinds.setdefault(frozenset((first, second)), kind)) != kind:
                raise HAAError(f"{table.names[first]} and {table.names[second]} are in both {other_kind} and {kind}")
    rows_by_entry = {entry_id: row for row, entry_ids in enumerate(table.entry_ids) for entry_id in entry_ids}
    pins = []
    for first_id, second_id, is_same in storage.database.execute("SELECT * FROM link_constraints").fetchall():
        rows = (rows_by_entry[first_id], rows_by_entry[second_id])
        if frozenset(rows) in kinds or rows[0] == rows[1]:
            query = "DELETE FROM link_constraints WHERE first_id = ? AND second_id = ?"
            storage.database.execute(query, (first_id, second_id))
        else:
            pins.append((*rows, is_same))
    for (first, second), kind in kinds.items():
        if kind != "unpin":
            pins.append((first, second, kind == "same"))
            # The last entries, because a retention period removes the first ones earlier.
            values = (table.entry_ids[first][-1], table.entry_ids[second][-1], kind == "same")
            storage.database.execute("INSERT INTO link_constraints VALUES (?, ?, ?)", values)
    return np.array(pins, int).reshape(-1, 3)


def _calibrate_impostors(
    storage: Storage, table: TrackletTable, pairs: np.ndarray, identity_ids: np.ndarray
) -> Calibration | None:
    pairs = pairs[table.is_plausible[pairs].all(1)]
    pairs = pairs[sample_rows(len(pairs), MAX_CALIBRATION_PAIR_COUNT)]
    if len(pairs) < MIN_PAIR_COUNT:
        return None
    first_images, second_images = (storage.read_features([table.records[row].id for row in rows]) for rows in pairs.T)
    return fit_impostor_calibration(
        image_distances=np.linalg.norm(first_images - second_images, axis=1),
        tracklet_distances=np.linalg.norm(table.features[pairs[:, 0]] - table.features[pairs[:, 1]], axis=1),
        identity_count=len(np.unique(identity_ids[pairs])),
    )
