"""Run a study: ``python projects/study.py NAME --scale cpu``, or only some tables or runs. The same command resumes.

``projects/NAME/study.yaml`` lists tables of runs. Each finished run leaves a record in ``results.json`` and is then
skipped. The tables in the study's README are rewritten from those records, even if nothing is run.

A record holds the settings that it ran with, and so stays valid when a recipe later changes.
"""

import argparse
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import peers
import plans
import records
import tables
import torch

from haa_plugin.config import resolver
from haa_plugin.config.loader import ConfigFile
from haa_plugin.config.schema import FlatConfig, Settings
from haa_plugin.errors import HAAError
from haa_plugin.evaluation import scoring
from haa_plugin.io.files import write_bytes, write_json
from haa_plugin.pipelines.data import open_datasets
from haa_plugin.pipelines.evaluate import run_evaluation
from haa_plugin.pipelines.train import run_training
from haa_plugin.utils import device

PROJECTS = Path(__file__).parent


def score_boxes(settings: Settings) -> scoring.Metrics:
    """Evaluate the crop boxes as features, to measure how much identity information a crop's position leaks."""
    datasets = open_datasets(settings, training=False).targets
    boxes = {sample.path: sample.crop for splits in datasets.values() for sample in splits.test_samples}

    def get_features(paths: Sequence[str]) -> dict[str, torch.Tensor]:
        return {"feature": torch.tensor([boxes[path] for path in paths])}

    return scoring.score_datasets(get_features, datasets, scoring.EvaluationConfig(), torch.device("cpu"), print)


def score_peer(settings: Settings, file_name: str) -> scoring.Metrics:
    datasets = open_datasets(settings, training=False).targets
    return scoring.score_datasets(
        peers.load_feature_store(file_name), datasets, settings.evaluation_config, torch.device("cpu"), print
    )


def get_changed_settings(settings: Settings) -> FlatConfig:
    """Return the settings that differ from the defaults, which never change, without machine-specific paths."""
    defaults = Settings().to_flat_config() | {"data.root": settings.data.root, "data.save_dir": settings.data.save_dir}
    return {key: value for key, value in settings.to_flat_config().items() if value != defaults.get(key)}


class Study:
    """Runs the plan in ``study_directory``, with each run's files under ``output_directory``."""

    def __init__(self, study_directory: Path, output_directory: Path) -> None:
        self.study_directory = study_directory
        self.output_directory = output_directory
        self.tables, self.runs = plans.read_plan(study_directory)
        git_result = subprocess.run(["git", "rev-parse", "HEAD"], cwd=PROJECTS, capture_output=True, text=True)
        self.commit = git_result.stdout.strip()

    def get_run_names(self, name: str) -> list[str]:
        """Return the runs of the table ``name``, or the single run of that name."""
        if name in self.tables:
            return [run for row in self.tables[name].rows.values() for run in row.runs]
        if name not in self.runs:
            raise HAAError(f"no table or run {name}; the tables are {', '.join(self.tables)}")
        return [name]

    def _build_config(self, name: str) -> ConfigFile:
        """Return a finished run's recorded config, and otherwise the plan's."""
        record = records.read_records(self.study_directory).get(name)
        values = record["config"] if record else self.runs[name].build_config().values
        return ConfigFile(values | {"data.save_dir": str(self.output_directory / name)}, name)

    def execute_run(self, name: str) -> None:
        if name in records.read_records(self.study_directory):
            return
        print(f"== {name}", flush=True)
        run = self.runs[name]
        config = self._build_config(name)
        settings = resolver.resolve_config(config, {})
        weights = self.output_directory / run.weights_of / "model.pth"
        if run.weights_of and not weights.exists():
            run_training(self._build_config(run.weights_of), {})
        timer_path = self.output_directory / f"{name}.seconds"  # accumulates the time across interruptions
        resumed = timer_path.exists() and (self.output_directory / name / "last.pth").exists()
        start_time = time.time() - (float(timer_path.read_text()) if resumed else 0)
        try:
            if run.weights_of or run.trained:
                metrics = run_evaluation(config, {}, run.trained or weights)
            elif run.peer:
                metrics = score_peer(settings, run.peer)
            else:
                metrics = score_boxes(settings) if run.boxes_only else run_training(config, {})
        finally:
            seconds = round(time.time() - start_time)
            write_json(timer_path, seconds)
        record: dict[str, object] = {
            "config": get_changed_settings(settings),
            "commit": self.commit,
            "seed": settings.train.seed,
        }
        record |= {
            "hardware": device.describe_hardware(),
            "seconds": seconds,
            "trained": run.is_training,
        }
        record |= {"rerank": settings.test.rerank, "flip": settings.test.flip, "metrics": metrics}
        records.add_record(self.study_directory, name, record)

    def execute_runs(self, names: list[str]) -> None:
        try:
            for run in [run for name in names for run in self.get_run_names(name)]:
                self.execute_run(run)
        finally:
            write_bytes(self.study_directory / "README.md", tables.render_readme(self.study_directory).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=sorted(path.parent.name for path in PROJECTS.glob("*/study.yaml")))
    parser.add_argument("names", nargs="*", metavar="TABLE-OR-RUN")
    parser.add_argument("--scale", choices=["cpu", "gpu"], help="run every table of this scale")
    parser.add_argument("--runs", type=Path, default=Path("log"), help="the parent of the run directories")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that a run terminated by `timeout` keeps its time
    study = Study(PROJECTS / args.study, args.runs / args.study)
    try:
        study.execute_runs(args.names + [name for name, table in study.tables.items() if table.scale == args.scale])
    except HAAError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
