"""Export of entries, with their metadata and features, to Parquet, CSV or NPZ."""

import importlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from haa_plugin.errors import HAAError
from haa_plugin.io.csv import write_table
from haa_plugin.io.files import write_atomically
from haa_plugin.search.entries import Entry
from haa_plugin.search.storage import is_database

SUFFIXES = (".parquet", ".csv", ".npz")
_TEXT_COLUMNS = ("path", "camera", "track", "recording", "time", "frame", "box", "tags")


def format_fields(entry: Entry) -> dict[str, str | None]:
    """Return the metadata as text, since an id column can mix integers and strings. ``box`` and ``tags`` are JSON."""
    fields = {name: getattr(entry, name) for name in _TEXT_COLUMNS}
    fields["time"] = entry.time and entry.time.isoformat()
    fields["box"] = entry.box and json.dumps(entry.box)
    fields["tags"] = json.dumps(entry.tags)
    return {name: None if value is None else str(value) for name, value in fields.items()}


def validate_output_path(path: Path) -> None:
    """Raise :class:`HAAError` if ``path`` has an unknown extension or is a gallery."""
    if path.suffix.lower() not in SUFFIXES:
        raise HAAError(f"{path}: the extension must be one of {', '.join(SUFFIXES)}, got {path.suffix!r}")
    if path.is_file() and is_database(path):
        raise HAAError(f"{path}: is a gallery, which the export would overwrite")


def write_entries(path: Path, entries: Sequence[Entry], features: np.ndarray) -> None:
    """Write ``entries`` and their (N, D) ``features`` in the format of the extension of ``path``."""
    rows = list(map(format_fields, entries))
    columns = {name: [row[name] for row in rows] for name in _TEXT_COLUMNS}
    match path.suffix.lower():
        case ".csv":
            cells = ([*row.values(), json.dumps(feature.tolist())] for row, feature in zip(rows, features, strict=True))
            write_table(path, [*_TEXT_COLUMNS, "feature"], cells)
        case ".npz":
            arrays: Any = {name: np.array([value or "" for value in values], str) for name, values in columns.items()}
            with write_atomically(path) as file:
                np.savez(file, feature=features, **arrays)
        case _:
            _write_parquet(path, columns, features)


def _write_parquet(path: Path, columns: dict[str, list[str | None]], features: np.ndarray) -> None:
    try:
        pyarrow = importlib.import_module("pyarrow")
        parquet = importlib.import_module("pyarrow.parquet")
    except ImportError as error:
        raise HAAError(f"{path}: Parquet needs PyArrow: install haa-plugin with its [parquet] extra") from error
    arrays = {
        name: pyarrow.array([value and value.encode(errors="backslashreplace") for value in values], pyarrow.string())
        for name, values in columns.items()
    }
    arrays["feature"] = pyarrow.FixedSizeListArray.from_arrays(features.ravel(), max(1, features.shape[1]))
    with write_atomically(path) as file:
        parquet.write_table(pyarrow.table(arrays), file)
