"""Tables that compare the recorded metrics of several runs."""

import json
import re
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from haa_plugin.errors import HAAError, require_choice
from haa_plugin.evaluation.scoring import Metrics
from haa_plugin.io.csv import write_table
from haa_plugin.io.files import write_bytes
from haa_plugin.utils.console import escape_control_characters
from haa_plugin.visualization.html import write_page

METRIC_LABELS = {"mAP": "mAP", "rank1": "rank-1"}
_OPTION_LABELS = {"flip": "flip-averaged", "rerank": "re-ranked", "tracklets": "by tracklet"}
_LATEX_ESCAPES = str.maketrans(
    {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {character: f"${character}$" for character in "<>|"}
    | {character: f"\\{character}" for character in "&%$#_{}"}
)
_MARKDOWN_SYNTAX = re.compile(r"[\\`*|<>\[\]&~]|\b_|_\b")


class RunRow(NamedTuple):
    """The metrics of one run, averaged over its seeds."""

    label: str
    seed_count: int
    metrics: Metrics


class ComparisonTable(NamedTuple):
    """One row per run, and one group of columns per dataset."""

    rows: list[RunRow]
    datasets: list[str]

    def format_cells(self) -> list[list[str]]:
        """Return the header and one row per run, in percent."""
        columns = [(dataset, key) for dataset in self.datasets for key in METRIC_LABELS]
        header = ["Run", *(f"{dataset} {METRIC_LABELS[key]}" for dataset, key in columns)]
        body = [
            [row.label, *(_format_cell(row.metrics.get(dataset, {}), key) for dataset, key in columns)]
            for row in self.rows
        ]
        return [header, *body]


def _format_cell(scores: dict[str, float], key: str) -> str:
    return " ± ".join(f"{100 * scores[name]:.1f}" for name in (key, f"{key}_sd") if name in scores)


def aggregate_seeds(runs: Sequence[Metrics]) -> Metrics:
    """Aggregate the metrics of runs that differ only in their seed.

    Args:
        runs: Each seed's metrics.

    Returns:
        Each metric's mean and, for several runs, its sample standard deviation under a key such as ``mAP_sd``.
    """
    summary: Metrics = {dataset: {} for dataset in runs[0]}
    for dataset, scores in runs[0].items():
        for key in scores:
            values = [run[dataset][key] for run in runs]
            summary[dataset][key] = statistics.fmean(values)
            if len(runs) > 1:
                summary[dataset][f"{key}_sd"] = statistics.stdev(values)
    return summary


def _read_row(directory: Path) -> RunRow:
    has_seeds = (directory / "seeds.json").exists()
    path = directory / ("seeds.json" if has_seeds else "metrics.json")
    if not path.exists():
        raise HAAError(f"{directory}: no metrics.json; expected the directory of a finished `haa train` or `haa test`")
    try:
        content = json.loads(path.read_bytes())
        runs = content if has_seeds else {"": content}
        metrics = aggregate_seeds(list(runs.values()))
        options = _read_evaluation_options(directory / next(iter(runs)))
    except (ValueError, TypeError, LookupError, AttributeError, yaml.YAMLError) as error:
        raise HAAError(f"{directory}: its metrics or config file is malformed") from error
    notes = [label for key, label in _OPTION_LABELS.items() if options.get(key)]
    if len(runs) > 1:
        notes.insert(0, f"{len(runs)} seeds")
    suffix = f" ({', '.join(notes)})" if notes else ""
    return RunRow(escape_control_characters(str(directory)) + suffix, len(runs), metrics)


def _read_evaluation_options(directory: Path) -> dict[str, object]:
    if (path := directory / "tested.json").exists():
        return json.loads(path.read_bytes())["protocol"]
    if (path := directory / "config.yaml").exists():
        config = yaml.safe_load(path.read_bytes())
        return config["test"] | ({"tracklets": True} if config["data"].get("type") == "video" else {})
    return {}


def compare_runs(directories: Sequence[Path], datasets: Sequence[str] | None = None) -> ComparisonTable:
    """Read the recorded metrics of finished runs.

    Args:
        directories: Output directories of ``haa train`` or ``haa test``.
        datasets: The datasets to show. The default is every dataset that any run was evaluated on.

    Returns:
        One row per directory.

    Raises:
        HAAError: If a directory has no readable metrics, or no run was evaluated on one of ``datasets``.
    """
    if not directories:
        raise HAAError("expected at least one run directory to compare")
    rows = [_read_row(directory) for directory in directories]
    evaluated = list(dict.fromkeys(dataset for row in rows for dataset in row.metrics))
    for dataset in datasets or ():
        require_choice("evaluated dataset", dataset, evaluated)
    return ComparisonTable(rows, list(datasets or evaluated))


def format_markdown(table: ComparisonTable) -> str:
    """Format ``table`` as Markdown, with run and dataset names escaped."""
    header, *body = ([_MARKDOWN_SYNTAX.sub(r"\\\g<0>", cell) for cell in row] for row in table.format_cells())
    separator = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, separator, *body))


def format_latex(table: ComparisonTable) -> str:
    """Format ``table`` for LaTeX's booktabs package, with run and dataset names escaped."""
    groups = [rf"\multicolumn{{2}}{{c}}{{{dataset.translate(_LATEX_ESCAPES)}}}" for dataset in table.datasets]
    labels = list(METRIC_LABELS.values()) * len(table.datasets)
    lines = [
        rf"\begin{{tabular}}{{l{'r' * len(labels)}}}",
        r"\toprule",
        " & ".join(["", *groups]) + r" \\",
        " & ".join(["Run", *labels]) + r" \\",
        r"\midrule",
    ]
    for row in table.format_cells()[1:]:
        # The empty group keeps the first cell from being parsed as an argument of the preceding line break.
        lines.append("{}" + " & ".join(cell.translate(_LATEX_ESCAPES) for cell in row) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _write_csv(path: Path, table: ComparisonTable) -> None:
    """Write one row per run and dataset, with every metric as a fraction."""
    results = [(row, dataset) for row in table.rows for dataset in table.datasets if dataset in row.metrics]
    keys = list(dict.fromkeys(key for row, dataset in results for key in row.metrics[dataset]))
    rows = ([row.label, row.seed_count, dataset, *map(row.metrics[dataset].get, keys)] for row, dataset in results)
    write_table(path, ["run", "seeds", "dataset", *keys], rows)


WRITERS: dict[str, Callable[[Path, ComparisonTable], None]] = {
    ".html": lambda path, table: write_page(path, "comparison", cells=table.format_cells()),
    ".md": lambda path, table: write_bytes(path, f"{format_markdown(table)}\n".encode()),
    ".csv": _write_csv,
    ".tex": lambda path, table: write_bytes(path, f"{format_latex(table)}\n".encode()),
}
"""The function that writes a table, by file extension."""
