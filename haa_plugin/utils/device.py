"""Device selection, host-to-device copies and memory formats."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from haa_plugin.errors import HAAError, summarize_error
from haa_plugin.utils.precision import has_native_cpu_bf16
from haa_plugin.utils.precision import select_dtype as pick_precision  # noqa: F401 - moved


def select_device(device: str | torch.device | None = None) -> torch.device:
    """Resolve a device name.

    Args:
        device: A torch device or its name. ``None`` and "auto" select the GPU if there is one, and else the CPU.

    Returns:
        The device.

    Raises:
        HAAError: If the name is invalid or the GPU does not exist.
    """
    if not device or device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        selected_device = torch.device(device)
    except RuntimeError as error:
        raise HAAError(f"unknown device {device!r}: {summarize_error(error)}") from error
    if selected_device.type == "cuda" and (selected_device.index or 0) >= torch.cuda.device_count():
        raise HAAError(f"device {device!r} is not available: torch sees {torch.cuda.device_count()} GPUs")
    return selected_device


def to_device(values: np.ndarray, like: Tensor) -> Tensor:
    """Copy an array to a device without synchronizing with it.

    Args:
        values: The array. float64 is converted to float32.
        like: A tensor on the target device.

    Returns:
        A tensor with the shape of ``values``.
    """
    if values.dtype == np.float64:
        values = values.astype(np.float32)
    tensor = torch.from_numpy(values)
    if like.is_cuda:
        tensor = tensor.pin_memory()
    return tensor.to(like.device, non_blocking=True)


def _make_output_contiguous(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
    return output.contiguous()


def to_channels_last[Module: nn.Module](model: Module) -> Module:
    """Convert the convolutions of ``model`` in place to channels-last, which has faster kernels, and return it."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
            module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        elif isinstance(module, nn.AdaptiveAvgPool2d | nn.AdaptiveMaxPool2d) and not module._forward_hooks:
            module.register_forward_hook(_make_output_contiguous)  # torchreid's models call .view() on pooled maps
    return model


@contextmanager
def wrap_input_size_error(sample: Tensor) -> Iterator[None]:
    """Report a failure of a model's first forward pass as an unsupported input size.

    Args:
        sample: The (N, 3, H, W) input of that pass.

    Raises:
        HAAError: If the block fails, as it does when the input is too small or the model has a fixed input size.
    """
    try:
        yield
    except (RuntimeError, AssertionError) as error:
        height, width = sample.shape[2:]
        raise HAAError(f"this model cannot take {height}x{width} inputs ({summarize_error(error)})") from error


def select_memory_format(model: nn.Module, sample: Tensor) -> torch.memory_format:
    """Convert a model to channels-last in place if it supports that memory format.

    Args:
        model: The model. Its modules keep their training modes.
        sample: An (N, 3, H, W) input on the model's device.

    Returns:
        The memory format that the model's inputs must have.

    Raises:
        HAAError: If the model fails on ``sample`` in both formats.
    """
    training_modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad():
            to_channels_last(model).eval()(sample.contiguous(memory_format=torch.channels_last))
        return torch.channels_last
    except (RuntimeError, AssertionError):  # .view() fails on a channels-last feature map
        model.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        with torch.no_grad(), wrap_input_size_error(sample):
            model(sample)
        return torch.contiguous_format
    finally:
        for module, is_training in training_modes.items():
            module.training = is_training


def describe_hardware() -> str:
    """Return a one-line description of the hardware and the torch version, to store with a measurement."""
    if torch.cuda.is_available():
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    bf16_support = "with bf16" if has_native_cpu_bf16() else "without bf16"
    return f"{torch.get_num_threads()} {platform.machine()} cores {bf16_support}, torch {torch.__version__}"
