"""ONNX Runtime and OpenVINO behind one interface: a graph that runs on the CPU, and survives pickling and forking."""

import ctypes
import functools
import os
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from haa_plugin.errors import HAAError
from haa_plugin.inference.backends.telemetry import import_onnxruntime, import_openvino
from haa_plugin.utils.threads import get_compute_thread_count

_runtimes: "weakref.WeakSet[Runtime]" = weakref.WeakSet()
_is_openvino_inherited = False


class UnsupportedPrecisionError(HAAError):
    """Raised when a runtime would compute in another precision than the requested one."""


@dataclass(frozen=True)
class InputInfo:
    """One input of a graph. ``shape`` has None for a dynamic dimension."""

    name: str
    shape: tuple[int | None, ...]
    dtype: np.dtype


class Runtime(ABC):
    """A loaded graph. The native session is reopened on first use after unpickling or forking.

    Args:
        graph: A serialized ONNX graph, or the path of a graph file.
        precision: ``bf16`` to compute in bf16. Any other value runs the graph in the types that it declares.
        compiled: The result of :meth:`export_compiled` for the same graph and processor, which skips compilation.

    Attributes:
        inputs: The graph's inputs.
        output_names: The names of the graph's outputs.

    Raises:
        UnsupportedPrecisionError: If the processor cannot compute in ``precision``.
    """

    name: ClassVar[str]
    inputs: list[InputInfo]
    output_names: list[str]

    def __init__(self, graph: bytes | Path, precision: str, compiled: bytes | None = None) -> None:
        self.graph = graph
        self.precision = precision
        self._file_version = self._get_file_version()
        self._reset_session()
        self._session: Any = self._open_session(compiled)

    def run(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        """Run a graph that has one input.

        Args:
            batch: The value of the input.

        Returns:
            The outputs by name.

        Raises:
            HAAError: If the session must be reopened and the graph file has changed.
        """
        with self._lock:
            if self._session is None:
                if self._get_file_version() != self._file_version:
                    raise HAAError(f"{self.graph!s}: the file has changed since it was loaded")
                self._session = self._open_session(None)
        outputs = self._run_session(np.ascontiguousarray(batch, self.inputs[0].dtype))
        return dict(zip(self.output_names, outputs, strict=True))

    def export_compiled(self) -> bytes | None:
        """Return the compiled graph, or None if this runtime compiles too quickly to need one."""
        return None

    @abstractmethod
    def _open_session(self, compiled: bytes | None) -> Any:
        """Create the native session, and set ``inputs`` and ``output_names``."""

    @abstractmethod
    def _run_session(self, batch: np.ndarray) -> list[np.ndarray]: ...

    def _get_file_version(self) -> tuple[int, int] | None:
        if isinstance(self.graph, bytes):
            return None
        status = self.graph.stat()
        return status.st_size, status.st_mtime_ns

    def _reset_session(self) -> None:
        self._session = None
        self._lock = threading.Lock()
        _runtimes.add(self)

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key not in ("_session", "_lock")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._reset_session()


class OnnxRuntime(Runtime):
    """ONNX Runtime's CPU execution provider."""

    name = "onnxruntime"
    _DTYPES: ClassVar = {"tensor(uint8)": "uint8", "tensor(float16)": "float16", "tensor(double)": "float64"}

    def _open_session(self, compiled: bytes | None) -> Any:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = get_compute_thread_count()
        options.log_severity_level = 4  # errors are raised as well, so logging would print them twice
        options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs, decoding needs the cores
        session = onnxruntime.InferenceSession(self.graph, options, providers=["CPUExecutionProvider"])
        self.inputs = []
        for node in session.get_inputs():
            shape = tuple(size if isinstance(size, int) else None for size in node.shape)
            self.inputs.append(InputInfo(node.name, shape, np.dtype(self._DTYPES.get(node.type, "float32"))))
        self.output_names = [node.name for node in session.get_outputs()]
        return session

    def _run_session(self, batch: np.ndarray) -> list[np.ndarray]:
        return self._session.run(None, {self.inputs[0].name: batch})


class OpenVino(Runtime):
    """OpenVINO's CPU plugin."""

    name = "openvino"

    @staticmethod
    def has_bf16() -> bool:
        """Return whether OpenVINO computes bf16 natively on this processor."""
        return "BF16" in _get_openvino_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")

    def export_compiled(self) -> bytes:
        return self._session.export_model().getvalue()

    def _open_session(self, compiled: bytes | None) -> Any:
        core = _get_openvino_core()
        expected_type = "bf16" if self.precision == "bf16" else "f32"
        config = {
            "INFERENCE_PRECISION_HINT": expected_type,
            "INFERENCE_NUM_THREADS": get_compute_thread_count(),
            "ENABLE_CPU_PINNING": False,
        }
        if _is_openvino_inherited:
            # OpenVINO would wait for the parent's pooled stream threads, which a forked child does not have.
            config["NUM_STREAMS"] = "0"
        if compiled:
            model = core.import_model(compiled, "CPU", config)
        else:
            model = core.compile_model(core.read_model(self.graph), "CPU", config)
        actual_type = model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        if actual_type != expected_type:
            raise UnsupportedPrecisionError(
                f"precision {self.precision} is not supported on this processor: openvino would run {actual_type}"
            )
        self.inputs = []
        for index, port in enumerate(model.inputs):
            shape = tuple(size.get_length() if size.is_static else None for size in port.partial_shape)
            self.inputs.append(InputInfo(_get_port_name(port, index), shape, port.element_type.to_dtype()))
        self.output_names = [_get_port_name(port, index) for index, port in enumerate(model.outputs)]
        return model

    def _run_session(self, batch: np.ndarray) -> list[np.ndarray]:
        with self._lock:  # a compiled model has one inference request
            return list(self._session(batch).to_tuple())


RUNTIMES: dict[str, type[Runtime]] = {runtime.name: runtime for runtime in (OnnxRuntime, OpenVino)}


def _get_port_name(port: Any, index: int) -> str:
    return min(port.names, key=len, default=str(index))


@functools.cache
def _get_openvino_core() -> Any:
    """Return the process's one core. Destroying a core joins pooled threads, which would block in a forked child."""
    core = import_openvino().Core()
    _disable_destructor(core)
    return core


def _disable_destructor(native_object: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(native_object))


def _discard_inherited_sessions() -> None:
    """In a forked child, drop the parent's sessions without destroying them: that would join threads that are gone."""
    global _is_openvino_inherited
    _is_openvino_inherited = "openvino" in sys.modules
    for runtime in list(_runtimes):
        _disable_destructor(runtime._session)
        runtime._reset_session()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_discard_inherited_sessions)
