"""The wheel, and the package's lazy imports."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

import haa_plugin
from helpers import run_subprocess

PROJECT_DIRECTORY = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """The unpacked wheel."""
    directory = tmp_path_factory.mktemp("wheel")
    source_directory = directory / "source"
    ignored_names = shutil.ignore_patterns(".*", "log", "haa-demo", "build", "*.egg-info", "__pycache__")
    shutil.copytree(PROJECT_DIRECTORY, source_directory, ignore=ignored_names)
    run_subprocess(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", directory, source_directory)
    with zipfile.ZipFile(next(directory.glob("*.whl"))) as wheel:
        wheel.extractall(directory / "site")
    shutil.rmtree(source_directory)
    return directory / "site"


def test_wheel_has_one_top_level_package(site_directory):
    assert {path.name.split("-")[0] for path in site_directory.iterdir()} == {"haa_plugin"}


def test_wheel_has_every_source_and_data_file(site_directory):
    paths = [*(PROJECT_DIRECTORY / "haa_plugin").rglob("*"), *(PROJECT_DIRECTORY / "configs").rglob("*")]
    source_paths = [path.relative_to(PROJECT_DIRECTORY) for path in paths if path.is_file() and path.suffix != ".pyc"]
    installed_paths = [
        site_directory / "haa_plugin" / path.as_posix().removeprefix("haa_plugin/") for path in source_paths
    ]
    assert [path for path in installed_paths if not path.exists()] == []


def test_wheel_runs_outside_the_checkout(site_directory):
    code = "import haa_plugin.cli as cli; print(cli.__file__); cli.main(['info', 'pmn_pcb'])"
    output = run_subprocess(sys.executable, "-c", code, env=os.environ | {"PYTHONPATH": str(site_directory)})
    assert output.startswith(str(site_directory))
    assert "384x128     3072" in output


@pytest.mark.parametrize("name", haa_plugin.__all__)
def test_lazy_import_resolves_public_name(name):
    assert getattr(haa_plugin, name).__name__ == name


def test_resolving_a_weights_source_does_not_import_torch():
    code = (
        "import sys; from haa_plugin.checkpoint import download, fingerprint; "
        "download.resolve_file('haa_small'); print('torch' in sys.modules)"
    )
    assert run_subprocess(sys.executable, "-c", code).strip() == "False"
