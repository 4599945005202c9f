"""A study's ``results.json``: one record per finished run, by run name."""

import json
from pathlib import Path
from typing import Any

from filelock import FileLock

from haa_plugin.io.files import get_cache_root, write_bytes

Record = dict[str, Any]


def read_records(study_directory: Path) -> dict[str, Record]:
    """Return the records by run name."""
    path = study_directory / "results.json"
    return json.loads(path.read_text()) if path.exists() else {}


def add_record(study_directory: Path, run_name: str, record: Record) -> None:
    """Store ``record``, with one line per run. Several processes may run one study concurrently."""
    with FileLock(get_cache_root() / "studies.lock"):
        records = read_records(study_directory) | {run_name: record}
        lines = [f"{json.dumps(name)}: {json.dumps(records[name])}" for name in sorted(records)]
        write_bytes(study_directory / "results.json", ("{\n" + ",\n".join(lines) + "\n}\n").encode())
