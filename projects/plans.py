"""Reading a ``study.yaml``: its tables, their rows, and the runs behind them.

A table has a ``scale`` (``cpu`` or ``gpu``), ``rows``, and settings ``shared`` by them. With ``sweep``, every row is
run once on each of those datasets. Besides a ``recipe`` and config keys (``null`` removes one), a row may have:

- ``label``, and ``published``: the paper's figures, as a string;
- ``same_as``: one or more other runs, named ``TABLE-ROW``, whose metrics it shows, and ``feature``: for which branch;
- ``weights_of``: the name of another run, whose model it evaluates without training;
- ``suffix``: a suffix for the swept datasets' names;
- ``peer``: the file of a third-party model to evaluate (see ``peers.py``);
- ``trained``: the name of a packaged model to evaluate;
- ``boxes_only``: to evaluate the crops' ground-truth boxes instead of a feature.
"""

from dataclasses import dataclass
from pathlib import Path

import yaml

from haa_plugin.config import loader

EVALUATION_KEYS = ("weights_of", "boxes_only", "peer", "trained")


@dataclass(frozen=True)
class Run:
    """One training or evaluation run of a study."""

    name: str
    recipe: str
    settings: dict[str, object]
    weights_of: str = ""
    boxes_only: bool = False
    peer: str = ""
    trained: str = ""

    @property
    def is_training(self) -> bool:
        return not any(getattr(self, key) for key in EVALUATION_KEYS)

    def build_config(self) -> loader.ConfigFile:
        """Return the recipe with this run's settings applied."""
        values = loader.read_config(self.recipe).values | self.settings
        return loader.ConfigFile({key: value for key, value in values.items() if value is not None}, self.name)


@dataclass(frozen=True)
class Row:
    """One row of a table, and the names of the runs that fill it."""

    label: str
    runs: list[str]
    feature: str = ""
    published: str = ""


@dataclass(frozen=True)
class Table:
    """One table of a study's README."""

    scale: str
    rows: dict[str, Row]
    columns: list[str]
    """The dataset names."""
    published_header: str


def read_plan(study_directory: Path) -> tuple[dict[str, Table], dict[str, Run]]:
    """Read ``study.yaml`` in ``study_directory``, and return its tables and its runs by name."""
    tables = {}
    runs = {}
    for table_name, table in yaml.safe_load((study_directory / "study.yaml").read_text()).items():
        rows = {}
        sweep = table.get("sweep", [])
        for row_name, row in table["rows"].items():
            settings = table.get("shared", {}) | row
            same_as = settings.pop("same_as", [])
            same_as = [same_as] if isinstance(same_as, str) else same_as
            prefix = f"{table_name}-{row_name}"
            run_names = same_as or [f"{prefix}-{dataset}" for dataset in sweep] or [prefix]
            rows[row_name] = Row(
                settings.pop("label", row_name), run_names, settings.pop("feature", ""), settings.pop("published", "")
            )
            if same_as:
                continue
            recipe = settings.pop("recipe")
            suffix = settings.pop("suffix", "")
            evaluation = {key: settings.pop(key) for key in EVALUATION_KEYS if key in settings}
            overrides = [{"data.sources": [dataset + suffix]} for dataset in sweep] or [{}]
            for run_name, override in zip(run_names, overrides, strict=True):
                runs[run_name] = Run(run_name, recipe, settings | override, **evaluation)
        tables[table_name] = Table(table["scale"], rows, table.get("columns", sweep), table.get("published", ""))
    return tables, runs
