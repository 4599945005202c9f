"""Selection and creation of the backend for a model."""

import os
import sys
from importlib import metadata
from typing import TYPE_CHECKING

from haa_plugin.checkpoint import download
from haa_plugin.errors import HAAError, require_choice
from haa_plugin.inference.backends.base import Backend
from haa_plugin.inference.backends.conversion_cache import load_converted_backend
from haa_plugin.inference.backends.converted import CachedConversionError, ConversionError, ConvertedBackend
from haa_plugin.inference.backends.exported import GraphBackend, is_graph
from haa_plugin.inference.backends.runtimes import RUNTIMES, OpenVino
from haa_plugin.io.files import PathLike
from haa_plugin.utils.console import print_warning

if TYPE_CHECKING:
    import torch
    from torch import nn

PRECISIONS = {
    "auto": ("fp32", "bf16", "fp16", "int8"),
    "torch": ("fp32", "bf16", "fp16"),
    "onnxruntime": ("fp32", "int8"),
    "openvino": ("fp32", "bf16", "int8"),
}
"""The precisions that each backend supports."""
_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
"""NVIDIA's driver, AMD's driver, and either one under WSL."""


def create_backend(
    model: "nn.Module | PathLike",
    device: "str | torch.device | None" = None,
    *,
    name: str | None = None,
    input_size: tuple[int, int] | None = None,
    backend: str = "auto",
    precision: str = "auto",
) -> Backend:
    """Create the fastest backend that the arguments allow.

    On a CPU, a weights file is converted for ONNX Runtime or OpenVINO. If that fails and the arguments allow torch,
    it runs in torch with a warning. Graph files and cached conversions are loaded without importing torch.

    Args:
        model: A module, a weights source or a graph source.
        device: The device. None or ``auto`` selects a GPU if there is one and the other arguments allow it.
        name: The model's name, for a checkpoint that does not store it.
        input_size: The (height, width) of the input. Defaults to the model's own.
        backend: A key of ``PRECISIONS``. ``HAA_BACKEND`` replaces ``auto``, except for graphs and int8.
        precision: ``auto``, or one of the backend's precisions.

    Returns:
        The backend.

    Raises:
        HAAError: If the arguments conflict, or the model cannot be loaded or run as requested.
    """
    if backend == "auto" and precision != "int8" and not is_graph(model):
        backend = os.environ.get("HAA_BACKEND") or backend
    require_choice("backend", backend, PRECISIONS)
    parameter = "precision" if backend == "auto" else f"precision for {backend}"
    require_choice(parameter, precision, ["auto", *PRECISIONS[backend]])
    excludes_torch = backend in RUNTIMES or precision == "int8" or is_graph(model)
    if excludes_torch and device not in (None, "auto") and not _is_cpu(device):
        raise HAAError(f"device must be cpu for ONNX Runtime, OpenVINO and int8, got {device}")
    if precision == "bf16" and excludes_torch and not OpenVino.has_bf16():
        raise HAAError("precision bf16 is not supported by openvino on this processor; use fp32")

    if not isinstance(model, str | os.PathLike):
        if excludes_torch:
            return _convert_module(model, input_size, backend, precision)
        return _create_torch_backend(model, device, name, input_size, precision)
    if is_graph(model):
        return GraphBackend(model, input_size, backend, precision)

    result: Backend | None = None
    if excludes_torch or (backend == "auto" and _is_cpu(device) and _has_runtime_for(precision)):
        try:
            result = load_converted_backend(model, name, input_size, backend, precision)
        except ConversionError as error:
            if excludes_torch:
                raise HAAError(f"{download.redact_url(model)}: {error}") from error
            if not isinstance(error, CachedConversionError):
                print_warning(f"{download.redact_url(model)}: runs in torch, because {error}")
    result = result or _create_torch_backend(model, device, name, input_size, precision)
    result.source = download.get_portable_source(model)
    return result


def _has_runtime_for(precision: str) -> bool:
    return OpenVino.has_bf16() if precision == "bf16" else precision != "fp16"


def _is_cpu(device: "str | torch.device | None") -> bool:
    """Resolve ``device``, importing torch only if the answer depends on it."""
    if str(device) == "cpu" or (device in (None, "auto") and not sys.modules.get("torch") and not _can_have_gpu()):
        return True
    from haa_plugin.utils.device import select_device

    return select_device(device).type == "cpu"


def _can_have_gpu() -> bool:
    if sys.platform == "linux":
        return any(map(os.path.exists, _GPU_DEVICE_FILES))
    return sys.platform != "darwin" and "+" in metadata.version("torch").removesuffix("+cpu")


def _create_torch_backend(
    source: "nn.Module | PathLike",
    device: "str | torch.device | None",
    name: str | None,
    input_size: tuple[int, int] | None,
    precision: str,
) -> Backend:
    from haa_plugin.inference.backends.pytorch import TorchBackend, load_torch_model
    from haa_plugin.utils.device import select_device

    torch_device = select_device(device)
    model, model_info, _ = load_torch_model(source, name, input_size)
    return TorchBackend(model, model_info, torch_device, precision)


def _convert_module(module: "nn.Module", input_size: tuple[int, int] | None, backend: str, precision: str) -> Backend:
    """Convert without caching, because a module's code may differ from one run to the next."""
    from haa_plugin.inference import conversion
    from haa_plugin.inference.backends.pytorch import load_torch_model

    model, model_info, _ = load_torch_model(module, None, input_size)
    backend, precision = conversion.select_runtime(backend, precision, is_int8_validated=False)
    return ConvertedBackend(conversion.convert_model(model, model_info.config, backend, precision).runtime, model_info)
