"""``haa run``."""

import os
import sys
from pathlib import Path

import pytest

from haa_plugin.config import loader
from helpers import HAA, run_subprocess

TORCHREID_CLONE = os.environ.get("TORCHREID_CLONE")
WORKER_SCRIPT = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import torchreid
from torchreid.utils import Logger

def has_plugin():
    return "haa_small" in vars(torchreid.models)["__model_factory"]

if __name__ == "__main__":
    for start_method in sorted({"forkserver", "spawn"} & set(multiprocessing.get_all_start_methods())):
        with ProcessPoolExecutor(1, multiprocessing.get_context(start_method)) as pool:
            print(start_method, pool.submit(has_plugin).result())
"""


@pytest.fixture
def script_path(monkeypatch):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("scripts").mkdir()
    Path("scripts/sibling.py").write_text("VALUE = 7")
    Path("scripts/main.py").write_text("import sys, sibling\nprint(__name__, __file__, sibling.VALUE, *sys.argv)")
    return Path("scripts/main.py")


def test_run_passes_arguments_and_script_directory(script_path, run_cli):
    output = run_cli("run", script_path, "--config-file", "torchreid/haa_mgn", "-s", "x")
    recipe_path = loader.find_config_file("torchreid/haa_mgn")
    assert output == f"__main__ {script_path.absolute()} 7 {script_path} --config-file {recipe_path} -s x\n"


def test_run_rejects_missing_weights(script_path, run_cli):
    assert "typo.pth: no such weights file" in run_cli("run", script_path, "model.load_weights", "typo.pth", fails=True)


def test_run_loads_plugin_in_workers():
    Path("main.py").write_text(WORKER_SCRIPT)
    output = run_subprocess(*HAA, "run", "main.py")
    assert "spawn True" in output
    assert "False" not in output


@pytest.mark.skipif(not TORCHREID_CLONE, reason="TORCHREID_CLONE does not name a clone of torchreid")
def test_run_trains_with_torchreid_script_and_default_workers(dataset_root):
    output = run_subprocess(
        *(*HAA, "run", Path(TORCHREID_CLONE, "scripts/main.py")),
        *("--config-file", "torchreid/haa_resnet18", "--root", dataset_root),
        *("data.height", 96, "data.width", 32, "train.batch_size", 16, "train.max_epoch", 1),
        *("model.pretrained", False, "data.save_dir", "log"),
    )
    assert "mAP" in output
    assert Path("log/model/model.pth.tar-1").exists()
