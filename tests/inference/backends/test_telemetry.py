"""The runtimes are imported only with their telemetry disabled."""

import ast
import os
import sys
from pathlib import Path

import haa_plugin
from helpers import run_subprocess

# The finder stops each import before it loads anything, so a regression cannot send telemetry from this test.
SCRIPT = """
import contextlib, os, sys
from haa_plugin.inference.backends import telemetry

class Finder:
    def find_spec(self, name, *_):
        if name in ("onnxruntime", "openvino"):
            print(os.environ.pop("ORT_DISABLE_TELEMETRY", "unset"), sys.modules.pop("openvino_telemetry", "enabled"))
            raise ImportError(name)

sys.meta_path.insert(0, Finder())
for import_runtime in (telemetry.import_onnxruntime, telemetry.import_openvino):
    with contextlib.suppress(ImportError):
        import_runtime()
"""


def test_telemetry_is_disabled_before_runtime_import():
    output = run_subprocess(sys.executable, "-c", SCRIPT, env=os.environ | {"ORT_DISABLE_TELEMETRY": "0"})
    assert output.splitlines() == ["1 None", "1 None"]


def test_telemetry_module_is_only_importer_of_runtimes():
    importers = set()
    for path in Path(haa_plugin.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                if any(name.startswith(("onnxruntime", "openvino")) for name in names):
                    importers.add(path.name)
    assert importers == {"telemetry.py"}
