"""Discovery of image files in directories."""

import os
from collections.abc import Iterable
from pathlib import Path

from haa_plugin.errors import ErrorCollector, HAAError
from haa_plugin.io.files import PathLike

_SUPPORTED_EXTENSIONS = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif", ".jp2",
    ".ppm", ".pgm", ".pnm",
)  # fmt: skip
_UNSUPPORTED_EXTENSIONS = (".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw")
IMAGE_EXTENSIONS = frozenset(_SUPPORTED_EXTENSIONS + _UNSUPPORTED_EXTENSIONS)
"""Unsupported formats are included so that reading them raises an error instead of skipping them silently."""
_IGNORED_DIRECTORIES = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"})


def list_images(
    directory: PathLike, errors: ErrorCollector | None = None, skipped_names: list[str] | None = None
) -> list[Path]:
    """List the images under a directory recursively, skipping hidden files and system directories.

    Args:
        directory: The root directory. Symbolic links are followed, and each directory is visited once.
        errors: Collects the errors instead of raising them.
        skipped_names: Receives the names of the files that are not images.

    Returns:
        The paths, in the same order on every platform.

    Raises:
        HAAError: If a directory is unreadable or a symbolic link is broken, unless ``errors`` is passed.
    """
    paths = []
    visited_directories = set()
    messages = []

    def record_error(error: OSError) -> None:
        messages.append(f"{error.filename}: cannot read this directory ({error.strerror})")

    for parent, subdirectories, names in os.walk(directory, onerror=record_error, followlinks=True):
        real_path = os.path.realpath(parent)
        if real_path in visited_directories:
            subdirectories.clear()
            continue
        visited_directories.add(real_path)
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith(".") and name not in _IGNORED_DIRECTORIES
        )
        parent_path = Path(parent)
        for name in sorted(name for name in names if not name.startswith(".")):
            if os.path.splitext(name)[1].lower() in IMAGE_EXTENSIONS:
                paths.append(parent_path / name)
            elif not os.path.exists(parent_path / name):
                messages.append(f"{parent_path / name}: broken symbolic link")
            elif skipped_names is not None:
                skipped_names.append(name)
    if errors is not None:
        errors.extend(messages)
    elif messages:
        raise HAAError("\n".join(messages))
    return paths


def find_images(sources: Iterable[PathLike], errors: ErrorCollector | None = None) -> list[Path]:
    """Expand files and directories to image paths.

    Args:
        sources: Files, which are returned whatever their extension, and directories.
        errors: Collects the errors of ``list_images`` instead of raising them.

    Returns:
        The paths in input order, without duplicates.

    Raises:
        HAAError: If a source does not exist or a directory contains no images.
    """
    paths = []
    for source in map(Path, sources):
        if not os.path.lexists(source):
            raise HAAError(f"{source}: no such file or directory")
        source_paths = list_images(source, errors) if source.is_dir() else [source]
        if not source_paths and not errors:
            raise HAAError(f"{source}: contains no images")
        paths += source_paths
    return list(dict.fromkeys(paths))
