"""Removal of entries, and erasure of their bytes from the gallery and its side files."""

from collections.abc import Iterable

from haa_plugin.errors import HAAError
from haa_plugin.io.files import PathLike
from haa_plugin.search import file_status, index_cache
from haa_plugin.search.filters import EntryFilter
from haa_plugin.search.indexes import ApproximateIndex
from haa_plugin.search.snapshot import Snapshot
from haa_plugin.search.storage import Storage


def find_paths(storage: Storage, prefixes: Iterable[PathLike], parameter: str) -> dict[int, str]:
    """Return the path, by id, of each entry at or below one of ``prefixes``. Call it inside a transaction."""
    paths = {}
    for prefix in prefixes:
        for spelling in file_status.get_spellings(prefix, parameter):
            paths.update(storage.find_paths(spelling))
    return paths


def remove_entries(
    snapshot: Snapshot, prefixes: Iterable[PathLike] | None, entry_filter: EntryFilter, identity_id: int | None = None
) -> int:
    """Delete and erase the entries that satisfy all arguments other than ``None``, and return their count."""
    storage = snapshot.storage
    with storage.open_transaction(write=True):
        snapshot.refresh()
        ids = snapshot.columns.ids[entry_filter.compute_mask(snapshot.columns)].tolist()
        if prefixes is not None:
            ids = sorted(find_paths(storage, prefixes, "images").keys() & ids)
        if identity_id is not None:
            ids = sorted(_find_identity_entries(snapshot, identity_id).intersection(ids))
        storage.delete_entries(ids)
    finalize_removal(snapshot)
    return len(ids)


def _find_identity_entries(snapshot: Snapshot, identity_id: int) -> set[int]:
    """Return the entries of an identity's tracklets, including those that were added after they were linked."""
    ids = set(snapshot.storage.find_identity_entries(identity_id))
    if not ids:
        return ids
    tracklets = (snapshot.columns.ids[rows].tolist() for rows in snapshot.load_tracklet_index().rows_by_slot.values())
    return ids.union(*(entry_ids for entry_ids in tracklets if not ids.isdisjoint(entry_ids)))


def finalize_removal(snapshot: Snapshot) -> None:
    """Erase deleted entries from all files. ``pending_erasure`` is cleared last, so an interrupted call is repeated.

    Raises:
        HAAError: If a file cannot be rewritten or deleted.
    """
    storage = snapshot.storage
    if not (erasure_id := storage.read_meta().get("pending_erasure")):
        return
    try:
        with storage.open_transaction(write=True):
            storage.delete_unused_references()
            storage.clear_changes()
        storage.database.clear_deleted_rows()
        _replace_index_cache(snapshot)
    except HAAError as error:
        raise HAAError(f"{error}. The entries are removed, but not yet erased: repeat the removal") from error
    with storage.open_transaction(write=True):
        if storage.read_meta().get("pending_erasure") == erasure_id:  # otherwise another writer has deleted more
            storage.update_meta({"pending_erasure": None})


def _replace_index_cache(snapshot: Snapshot) -> None:
    """Delete the cache files. A gallery that is searched approximately then saves its index without the entries."""
    storage = snapshot.storage
    with storage.open_transaction():
        snapshot.refresh()
        try:
            is_retained = snapshot.is_approximate and index_cache.get_cache_path(storage).exists()
            index = snapshot.load_image_index(save=False) if is_retained else None
        finally:
            index_cache.delete_cache_files(storage)
        if isinstance(index, ApproximateIndex):
            index.save(storage)


def find_deleted_files(storage: Storage) -> list[str]:
    """Return the gallery's files that were deleted.

    Raises:
        HAAError: If none of a directory's files exists, as on an unmounted drive.
    """
    with storage.open_transaction():
        paths = storage.read_paths(files_only=True)
        roots = set(storage.read_meta().get("roots", ()))
    deleted_paths, unreachable_roots = file_status.find_deleted_files(paths, roots)
    if unreachable_roots:
        raise HAAError(
            f"{min(unreachable_roots)}: none of its images exists, as on an unmounted drive, so nothing was pruned. "
            "If they were deleted, pass that directory to --remove; if they were moved, to `haa reindex --move`"
        )
    return deleted_paths
