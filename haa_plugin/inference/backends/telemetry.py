"""Imports of ONNX Runtime and OpenVINO with their telemetry disabled. No other module imports either directly."""

import importlib
import os
import sys
from typing import Any


def disable_telemetry() -> None:
    """Disable the telemetry of both runtimes. Each starts it on import, so this must be called first."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # A None entry makes the import fail, and OpenVINO then uses a stub that sends nothing.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]


def import_onnxruntime(submodule: str = "") -> Any:
    """Return the ``onnxruntime`` module, or its ``submodule``."""
    disable_telemetry()
    import onnxruntime

    # The environment variable has no effect on Windows' TraceLogging, nor if the application imported it earlier.
    onnxruntime.disable_telemetry_events()
    return importlib.import_module(f"onnxruntime.{submodule}") if submodule else onnxruntime


def import_openvino() -> Any:
    """Return the ``openvino`` module."""
    disable_telemetry()
    import openvino

    return openvino
