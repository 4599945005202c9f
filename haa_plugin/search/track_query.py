"""Lookup of the stored tracklet that a search uses as its query."""

import numpy as np

from haa_plugin.errors import HAAError
from haa_plugin.io.metadata import Id
from haa_plugin.search.filters import EntryFilter
from haa_plugin.search.snapshot import Snapshot

MAX_LISTED_TRACKLETS = 5


def find_tracklet_ids(snapshot: Snapshot, *, track: Id, camera: Id | None, recording: Id | None) -> np.ndarray:
    """Return the entry ids of the one tracklet that the arguments select. Call it inside a transaction.

    Raises:
        HAAError: If they select no tracklet, or several.
    """
    snapshot.refresh()
    entry_filter = EntryFilter.from_arguments(track=track, camera=camera, recording=recording)
    entry_mask = entry_filter.compute_mask(snapshot.columns)
    if not entry_mask.any():
        messages = entry_filter.describe_unknown_values(snapshot.columns)
        cause = messages[0] if messages else f"track {track!r} is not in that camera or recording"
        raise HAAError(f"{snapshot.storage.path}: {cause}")
    index = snapshot.load_tracklet_index()
    slots = np.flatnonzero(index.compute_mask(entry_mask)).tolist()  # type: ignore[arg-type]
    tracklets = [snapshot.columns.ids[index.rows_by_slot[slot]] for slot in slots]
    if len(tracklets) > 1:
        records = snapshot.storage.read_records(ids[0] for ids in tracklets[:MAX_LISTED_TRACKLETS])
        names = "; ".join(f"camera {record.metadata.camera}, recording {record.recording}" for record in records)
        raise HAAError(
            f"{snapshot.storage.path}: {len(tracklets)} tracklets have track {track!r} ({names}); "
            "specify the query's camera or recording"
        )
    return tracklets[0]
