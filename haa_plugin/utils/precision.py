"""Selection of torch's floating-point precision, and mixed-precision contexts."""

import torch

from haa_plugin.errors import require_choice

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def has_native_cpu_bf16() -> bool:
    """Return whether the CPU computes bf16 natively. ``ONEDNN_MAX_CPU_ISA=AVX2`` emulates one that does not."""
    has_instructions = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
    return has_instructions and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def select_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Resolve a precision name to a dtype.

    Args:
        precision: "fp32", "bf16", "fp16" or "auto". "auto" selects bf16 where the hardware computes it natively, fp16
            on older GPUs, and fp32 elsewhere.
        device: The device that will compute.

    Returns:
        The dtype to autocast to.

    Raises:
        HAAError: If ``precision`` is unknown.
    """
    require_choice("precision", precision, ["auto", *DTYPES])
    if precision != "auto":
        return DTYPES[precision]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and has_native_cpu_bf16() else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Return a context that autocasts to ``dtype`` on ``device``, or that disables autocast for float32."""
    is_mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if is_mixed else None, enabled=is_mixed)


def disable_autocast(tensor: torch.Tensor) -> torch.autocast:
    """Return a context that disables autocast on the device of ``tensor``."""
    return torch.autocast(tensor.device.type, enabled=False)
