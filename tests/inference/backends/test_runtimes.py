"""Pickling, forking and precision of the ONNX Runtime and OpenVINO sessions."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

from haa_plugin import HAAError
from haa_plugin.inference.backends.runtimes import RUNTIMES, OpenVino, UnsupportedPrecisionError
from helpers import run_subprocess

BATCH = np.random.default_rng(0).random((4, 3, 16, 8), np.float32)
FORK_SCRIPT = """
import gc, os, pickle, signal, sys
from pathlib import Path
import numpy as np
from haa_plugin.inference.backends.runtimes import RUNTIMES

os.environ["OMP_NUM_THREADS"] = "2"
create_runtime = lambda: RUNTIMES[sys.argv[1]](Path("model.onnx").read_bytes(), "fp32")
batch = np.random.default_rng(0).random((512, 3, 16, 8), np.float32)
runtime = create_runtime()
create_runtime().run(batch)  # leaves idle threads in OpenVINO's pool
expected = runtime.run(batch)["y"]
if os.fork() == 0:
    signal.alarm(60)
    for candidate in (runtime, pickle.loads(pickle.dumps(runtime)), create_runtime()):
        np.testing.assert_allclose(candidate.run(batch)["y"], expected, atol=1e-4)
    del runtime, candidate
    gc.collect()
else:
    assert os.wait()[1] == 0
    print(np.array_equal(runtime.run(batch)["y"], expected))
"""


@pytest.mark.parametrize("name", RUNTIMES)
def test_runtime_pickle_holds_in_memory_graph(name, write_projection_graph):
    matrix = write_projection_graph("model.onnx")
    pickled = pickle.dumps(RUNTIMES[name](Path("model.onnx").read_bytes(), "fp32"))
    Path("model.onnx").unlink()
    np.testing.assert_allclose(pickle.loads(pickled).run(BATCH)["y"], BATCH.reshape(4, -1) @ matrix, atol=1e-4)


def test_runtime_rejects_file_that_changed_after_pickling(write_projection_graph):
    write_projection_graph("model.onnx")
    pickled = pickle.dumps(RUNTIMES["onnxruntime"](Path("model.onnx"), "fp32"))
    write_projection_graph("model.onnx", quantize=True)
    with pytest.raises(HAAError, match="changed since it was loaded"):
        pickle.loads(pickled).run(BATCH)


@pytest.mark.parametrize("name", RUNTIMES)
def test_runtime_works_in_forked_child_after_running_in_parent(name, write_projection_graph):
    write_projection_graph("model.onnx")
    assert run_subprocess(sys.executable, "-c", FORK_SCRIPT, name).strip() == "True"


def test_openvino_never_substitutes_fp32_for_bf16(write_projection_graph):
    write_projection_graph("model.onnx")
    try:
        session = OpenVino(Path("model.onnx"), "bf16")._session
    except UnsupportedPrecisionError:
        assert not OpenVino.has_bf16()
    else:
        assert session.get_property("INFERENCE_PRECISION_HINT").get_type_name() == "bf16"
