"""The current status of a gallery's image files: unchanged, changed, deleted or unreachable."""

import os
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from haa_plugin.errors import HAAError
from haa_plugin.io.files import PathLike


class FileStat(NamedTuple):
    """The fields that identify a version of a file. Both are ``None`` for an entry without a file."""

    size: int | None = None
    mtime_ns: int | None = None


UNKNOWN_STAT = FileStat(-1, -1)
"""Marks an entry that has a file, and equals the status of no file."""


def read_file_stat(path: PathLike) -> FileStat | None:
    """Return the size and modification time of ``path``, or ``None`` if it is inaccessible."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return FileStat(status.st_size, status.st_mtime_ns)


def validate_path(path: object, parameter: str) -> str:
    """Return ``path`` as a string. An empty one is rejected, because it would resolve to the working directory."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise HAAError(f"{parameter} must be a non-empty path, got {path!r:.60}")
    return os.fspath(path)


def iterate_parents(path: str) -> Iterator[str]:
    """Yield the directories above ``path``, innermost first."""
    while (parent := os.path.dirname(path)) != path and parent:
        yield parent
        path = parent


def get_spellings(path: PathLike, parameter: str) -> set[str]:
    """Return the stored forms of ``path``: as given, for the name of a feature, and absolute, for a file."""
    name = validate_path(path, parameter)
    return {name, name.rstrip(os.sep) or name, os.path.abspath(name)}


def filter_by_prefix(paths: Iterable[str], prefixes: Iterable[PathLike], parameter: str = "path") -> list[str]:
    """Return the ``paths`` that equal one of ``prefixes`` or are below one, in linear time."""
    spellings = {spelling for prefix in prefixes for spelling in get_spellings(prefix, parameter)}
    if not spellings:
        return []

    @cache
    def is_selected(directory: str) -> bool:
        return directory in spellings or not spellings.isdisjoint(iterate_parents(directory))

    return [path for path in paths if path in spellings or is_selected(os.path.dirname(path))]


def find_roots(sources: Iterable[PathLike], paths: Iterable[str]) -> set[str]:
    """Return the directories that can become unreachable: those added, and the mount points and symlinks in them."""
    added_directories = {os.path.abspath(source) for source in sources if os.path.isdir(source)}
    directories = filter_by_prefix(set(map(os.path.dirname, paths)), added_directories)
    ancestors = {ancestor for directory in directories for ancestor in (directory, *iterate_parents(directory))}
    mount_points = {ancestor for ancestor in ancestors if Path(ancestor).is_mount() or os.path.islink(ancestor)}
    return added_directories | set(filter_by_prefix(mount_points, added_directories))


def find_deleted_files(paths: Iterable[str], roots: Collection[str]) -> tuple[list[str], set[str]]:
    """Distinguish deleted files from those on an unmounted drive.

    A missing file counts as deleted only if another of ``paths`` exists in the same root, or else the same directory.

    Returns:
        The deleted files, and the roots in which no file exists.
    """
    missing_roots = {}
    reachable_roots = set()
    for path in paths:
        root = next((parent for parent in iterate_parents(path) if parent in roots), os.path.dirname(path))
        try:
            os.stat(path)
            reachable_roots.add(root)
        except FileNotFoundError:
            missing_roots[path] = root
        except OSError:  # permission denied or an I/O error does not imply deletion
            continue
    deleted_paths = [path for path, root in missing_roots.items() if root in reachable_roots]
    return deleted_paths, set(missing_roots.values()) - reachable_roots
