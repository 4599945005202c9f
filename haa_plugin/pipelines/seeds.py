"""The directory of a multi-seed run: one subdirectory per seed, and ``seeds.json`` with the metrics of all."""

import itertools
import json
import re
from collections.abc import Mapping
from pathlib import Path

from haa_plugin import distributed
from haa_plugin.errors import HAAError
from haa_plugin.evaluation.scoring import Metrics
from haa_plugin.io.files import write_json
from haa_plugin.utils.console import print_message
from haa_plugin.visualization import comparison

SUMMARY_FILE_NAME = "seeds.json"


def list_seed_directories(directory: Path) -> list[Path]:
    """Return the run directory of each seed in ``directory``, or none if it holds no multi-seed run.

    Raises:
        HAAError: If the run is unfinished, or its ``seeds.json`` is malformed.
    """
    summary_path = directory / SUMMARY_FILE_NAME
    if not summary_path.exists():
        if any(directory.glob("seed-*/last.pth")):
            raise HAAError(f"{directory}: no {SUMMARY_FILE_NAME}; finish the `haa train --seeds` run, or name one seed")
        return []
    try:
        names = list(json.loads(summary_path.read_bytes()).keys())
    except (ValueError, AttributeError):
        names = []
    if not names or not all(re.fullmatch(r"seed-\d+", name) for name in names):
        raise HAAError(f"{summary_path}: malformed; expected metrics under keys such as seed-1")
    return [directory / name for name in names]


def create_output_directory(directory: Path) -> Path:
    """Create and return ``directory`` if it is absent or empty, and otherwise its first absent ``test-N``."""
    if not directory.exists() or not any(directory.iterdir()):
        directory.mkdir(parents=True, exist_ok=True)
        return directory
    candidates = (directory / f"test-{index}" for index in itertools.count(1))
    while True:
        candidate = next(candidates)
        try:
            candidate.mkdir()
        except FileExistsError:
            continue
        return candidate


def save_summary(directory: Path, metrics_by_seed: Mapping[str, Metrics]) -> Metrics:
    """Write ``seeds.json`` and print its table.

    Args:
        directory: The parent of the seeds' directories.
        metrics_by_seed: Each seed's metrics, by the name of its directory.

    Returns:
        The mean and the standard deviation of each metric.
    """
    if distributed.get_rank() == 0:
        write_json(directory / SUMMARY_FILE_NAME, metrics_by_seed)
        print_message(comparison.format_markdown(comparison.compare_runs([directory])))
    return comparison.aggregate_seeds(list(metrics_by_seed.values()))
