"""The ``__main__`` module of a script that ``haa run`` starts.

Under spawn and forkserver, a worker process imports its parent's main module again before anything else. This module
stands in for the script, so that each worker imports haa_plugin, its parent package, before it executes the script.
"""

import multiprocessing
import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

_SCRIPT_VARIABLE = "HAA_RUN_SCRIPT"


def run_script(script_path: Path, arguments: Sequence[str]) -> None:
    """Run a script as ``python script_path *arguments`` does, with the plugin loaded in it and in its workers."""
    os.environ[_SCRIPT_VARIABLE] = str(script_path.absolute())
    sys.argv = [str(script_path), *arguments]
    sys.path.insert(0, str(script_path.resolve().parent))
    # A fork server preloads a main module only by path. Without these, each worker would import torch again.
    multiprocessing.set_forkserver_preload(["haa_plugin", "torchreid"])
    launcher_module = sys.modules.pop(__name__)  # runpy warns about a module that is already imported
    try:
        runpy.run_module(__name__, {"_script_argv0": str(script_path)}, run_name="__main__", alter_sys=True)
    finally:
        sys.modules[__name__] = launcher_module


def _execute_script(namespace: dict[str, object]) -> None:
    script_path = os.environ[_SCRIPT_VARIABLE]
    code = compile(Path(script_path).read_bytes(), script_path, "exec")
    sys.argv[0] = str(namespace.get("_script_argv0", sys.argv[0]))  # runpy set it to this file
    module_attributes = {name: value for name, value in namespace.items() if name.startswith("__")}
    namespace.clear()
    namespace.update(module_attributes, __file__=script_path, __doc__=None)
    exec(code, namespace)


if __name__ in ("__main__", "__mp_main__"):
    _execute_script(globals())
