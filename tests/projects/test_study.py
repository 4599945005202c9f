"""The studies: their records match their plans, their tables match their records, and the runner resumes."""

import shutil
import sys
from pathlib import Path

import plans
import pytest
import records
import study
import tables
import yaml

from haa_plugin import HAAError
from haa_plugin.config.loader import ConfigFile
from haa_plugin.config.resolver import resolve_config
from haa_plugin.datasets.registry import READERS
from haa_plugin.training.runs import RunDirectory

STUDY_DIRECTORIES = [path.parent for path in sorted(study.PROJECTS.glob("*/study.yaml"))]


@pytest.mark.parametrize("study_directory", STUDY_DIRECTORIES, ids=lambda study_directory: study_directory.name)
def test_study_plan_records_and_readme_agree(study_directory):
    planned, runs = plans.read_plan(study_directory)
    readme = (study_directory / "README.md").read_text()
    table_names = [
        name for name, table in planned.items() if tables.format_table(table, records.read_records(study_directory))
    ]
    assert tables.render_readme(study_directory) == readme
    assert all(f"<!-- {name} -->" in readme for name in (*table_names, "not run"))
    assert {run for table in planned.values() for row in table.rows.values() for run in row.runs} == runs.keys()
    for run in runs.values():
        data = resolve_config(run.build_config(), {}).data
        assert {*data.sources, *data.targets} <= {"market1501", *READERS}
        assert run.weights_of in {"", *runs}
    for name, record in records.read_records(study_directory).items():
        recorded = resolve_config(ConfigFile(record["config"]), {}).to_flat_config()
        current = resolve_config(runs[name].build_config(), {}).to_flat_config()
        assert all(recorded[key] == current[key] for key, value in runs[name].settings.items() if value is not None), (
            name
        )
        assert {"commit", "seed", "hardware", "seconds", "rerank", "flip", "metrics"} <= record.keys()


def test_study_resumes_shares_runs_and_writes_tables(dataset_root, monkeypatch, capsys):
    monkeypatch.setenv("HAA_DATA", str(dataset_root))
    shared = {"recipe": "base/cpu", "model.name": "haa_resnet18", "model.pretrained": False, "train.max_epoch": 2}
    shared |= {"haa.backbone": "test_resnet", "data.height": 96, "data.width": 32, "train.batch_size": 12}
    rows = {
        "haa": {"published": "1 / 2"},
        "global": {"same_as": "main-haa", "feature": "global"},
        "again": {"weights_of": "main-haa", "haa.feature": "global"},
    }
    plan = {
        "main": {"scale": "cpu", "columns": ["market1501"], "published": "Theirs", "shared": shared, "rows": rows},
        "crops": {
            "scale": "cpu",
            "sweep": ["cropmarket1501_s25_o50", "cropmarket1501_s25_o00"],
            "rows": {"boxes": {"recipe": "base/cpu", "boxes_only": True}},
        },
    }
    Path("study.yaml").write_text(yaml.safe_dump(plan, sort_keys=False))
    blocks = "".join(f"<!-- {name} -->\n<!-- end -->\n" for name in ("main", "not run", "crops"))
    Path("README.md").write_text(f"Title\n{blocks}The end\n")
    runner = study.Study(Path(), Path("log"))
    save = RunDirectory.save
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(RunDirectory, "save", lambda *a, **k: (save(*a, **k), sys.exit(143)))
        runner.execute_runs(["main"])
    assert "but not run: `main`, `crops`." in Path("README.md").read_text()
    Path("log/main-haa.seconds").write_text("600")
    runner.execute_runs(["main", "crops"])
    output = capsys.readouterr().out
    assert output.count("epoch 1/2") == output.count("Resuming after epoch 1") == 1

    record = records.read_records(Path())["main-haa"]
    scores = record["metrics"]["market1501"]
    lines = Path("README.md").read_text().splitlines()
    assert record["seconds"] >= 600
    assert lines[-1] == "The end"
    assert lines[4].startswith(f"| haa | {100 * scores['mAP']:.1f} / {100 * scores['rank1']:.1f} | 10.")
    assert lines[4].endswith("| 1 / 2 |")
    assert lines[5].removeprefix("| global") == lines[6].removeprefix("| again")
    overlapping_map, disjoint_map = (float(cell.split("/")[0]) for cell in lines[-3].split("|")[2:4])
    assert overlapping_map > disjoint_map
    shared["train.max_epoch"] = 5  # a record outlives a change of its recipe, and its model can be made again
    Path("study.yaml").write_text(yaml.safe_dump(plan, sort_keys=False))
    shutil.rmtree("log")
    remaining_lines = [
        line for line in Path("results.json").read_text().splitlines() if not line.startswith('"main-again"')
    ]
    Path("results.json").write_text("\n".join(remaining_lines))
    study.Study(Path(), Path("log")).execute_runs(["main"])
    assert "epoch 2/2" in capsys.readouterr().out
    assert Path("README.md").read_text().splitlines()[4] == lines[4]
    with pytest.raises(HAAError, match="no table or run mian"):
        runner.execute_runs(["mian"])
