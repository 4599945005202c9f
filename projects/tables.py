"""The tables of a study's README, generated from its records."""

import re
from pathlib import Path

import plans
from records import Record, read_records


def _merge_metrics(runs: list[Record]) -> dict[str, dict[str, float]]:
    """Return the metrics by dataset, without the ``_true`` and ``_holdout`` suffixes, which the README explains."""
    metrics = [item for record in runs for item in record["metrics"].items()]
    return {re.sub("(_true)?(_holdout)?$", "", dataset): scores for dataset, scores in metrics}


def _format_cell(scores: dict[str, float] | None, feature: str) -> str:
    if scores is None:
        return ""
    if feature == "head_weight":
        return f"{scores[feature]:.3f}"
    prefix = f"{feature}_" if feature else ""
    return " / ".join(f"{100 * scores[prefix + key]:.1f}" for key in ("mAP", "rank1"))


def format_table(table: plans.Table, records: dict[str, Record]) -> str:
    """Format the rows that have records, with mAP / rank-1 per dataset. Empty columns are omitted."""
    lines = [["", *(f"`{name}`" for name in table.columns), "Minutes", table.published_header]]
    for row in table.rows.values():
        if runs := [records[run] for run in row.runs if run in records]:
            metrics = _merge_metrics(runs)
            seconds = [record["seconds"] for record in runs if record["trained"]]
            minutes = f"{sum(seconds) / len(seconds) / 60:.1f}" if seconds and not row.feature else ""
            cells = [_format_cell(metrics.get(name), row.feature) for name in table.columns]
            lines.append([row.label, *cells, minutes, row.published])
    columns = [(header, "---", *cells) for header, *cells in zip(*lines, strict=True) if any(cells)]
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))


def _describe_missing_runs(tables: dict[str, plans.Table], records: dict[str, Record]) -> str:
    names = []
    for name, table in tables.items():
        runs = dict.fromkeys(run for row in table.rows.values() for run in row.runs if run.startswith(f"{name}-"))
        missing = [run for run in runs if run not in records]
        names += [name] if missing and len(missing) == len(runs) else missing
    if not names:
        return "Everything planned has been run."
    return f"Planned in `study.yaml`, but not run: {', '.join(f'`{name}`' for name in names)}."


def render_readme(study_directory: Path) -> str:
    """Return the study's README with its ``<!-- TABLE -->`` and ``<!-- not run -->`` blocks regenerated."""
    text = (study_directory / "README.md").read_text()
    tables, _ = plans.read_plan(study_directory)
    records = read_records(study_directory)
    blocks = {name: format_table(table, records) for name, table in tables.items()}
    blocks["not run"] = _describe_missing_runs(tables, records)
    for name, block in blocks.items():
        before, marker, after = text.partition(f"<!-- {name} -->")
        if marker:
            text = f"{before}{marker}\n{block}\n{after[after.index('<!-- end -->') :]}"
    return text
