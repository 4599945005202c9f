"""Tables that compare runs."""

import csv
import json
import shutil
from pathlib import Path

import pytest

UNSAFE_NAME = "=<b>a|50%_"


@pytest.fixture
def run_report(run_cli):
    """Runs `haa report` on two runs, one of which has markup in its name."""
    runs = {UNSAFE_NAME: {"x": {"mAP": 0.5, "rank1": 0.75}}, "b": {"y": {"mAP": 0.125, "rank1": 1}}}
    for directory, metrics in runs.items():
        Path(directory).mkdir()
        Path(directory, "metrics.json").write_text(json.dumps(metrics))
    return lambda *arguments, **options: run_cli("report", *runs, *arguments, **options)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("table.md", "\n" + r"| =\<b\>a\|50%\_ | 50.0 | 75.0 |  |  |" + "\n"),
        ("table.tex", r"{}=$<$b$>$a$|$50\%\_ & 50.0 & 75.0 &  &  \\"),
        ("table.html", "=&lt;b&gt;a|50%_</th><td>50.0</td>"),
    ],
)
def test_table_escapes_run_names(run_report, path, expected):
    run_report("--out", path)
    assert expected in Path(path).read_text()


def test_csv_table_has_fractions_and_no_formula(run_report):
    run_report("--out", "table.csv")
    rows = list(csv.reader(Path("table.csv").read_text().splitlines()))
    assert rows[1:] == [[f"'{UNSAFE_NAME}", "1", "x", "0.5", "0.75"], ["b", "1", "y", "0.125", "1.0"]]


def test_table_shows_only_the_requested_targets(run_report):
    output = run_report("-t", "y")
    assert "y mAP" in output
    assert "x mAP" not in output


def test_table_rejects_an_unknown_target(run_report):
    assert "unknown evaluated dataset 'z'" in run_report("-t", "z", fails=True)


def test_table_rejects_model_flags(run_report):
    assert "--weights has no effect" in run_report("--weights", "haa_small", fails=True)


def test_table_rejects_malformed_metrics(run_report):
    Path("b/metrics.json").write_text("[1]")
    assert "b: its metrics or config file is malformed" in run_report(fails=True)


def test_table_rejects_a_missing_run(run_report):
    shutil.rmtree("b")
    assert "b: no metrics.json" in run_report(fails=True)
