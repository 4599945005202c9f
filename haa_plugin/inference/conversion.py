"""Conversion of a torch model to a graph that is verified against it. Backends and exports both use this path."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from haa_plugin.datasets.synthetic.renderer import generate_synthetic_images
from haa_plugin.errors import summarize_error
from haa_plugin.inference import onnx_utils, quantization
from haa_plugin.inference.backends.converted import ConversionError, UnsupportedModelError
from haa_plugin.inference.backends.runtimes import RUNTIMES, OpenVino, Runtime
from haa_plugin.inference.fuse_conv_bn import fuse_conv_bn
from haa_plugin.inference.fuse_transformer import fuse_transformer_blocks
from haa_plugin.inference.preprocessing import PixelPreprocessor
from haa_plugin.layers import pixels
from haa_plugin.models.base import Model
from haa_plugin.models.config import ModelConfig
from haa_plugin.transforms import crops

VERIFIED_BATCH_SIZES = (1, 2, 5)
MIN_COSINE = {"fp32": 0.9999, "bf16": 0.998, "int8": 0.97}
"""The minimum cosine between a graph's feature and torch's float32 feature, for every verification image."""
MIN_UINT8_COSINE = 0.998
"""The cap on that minimum if the graph resizes: its float weights round some pixels to an adjacent level."""
_CALIBRATION_IMAGE_COUNT = 32
_DETERMINISTIC_ERROR_TYPES = {
    "GuardOnDataDependentSymNode",  # torch.export: control flow that depends on the data
    "DataDependentOutputException",
    "ConstraintViolationError",  # torch.export: a fixed batch size
    "UserError",
    "DispatchError",  # torch.onnx: an operator without an ONNX equivalent
    "NotImplemented",  # ONNX Runtime: an operator without a kernel
    "InvalidGraph",
}
_OPENVINO_MISSING_OPERATOR_MESSAGE = "No conversion rule found"


@dataclass(frozen=True)
class Conversion:
    """A verified graph, loaded in its runtime, and the minimum cosine to torch that the verification measured."""

    runtime: Runtime
    min_cosine: float


class _GraphModule(nn.Module):
    """The module that is exported: the preprocessing, the model, and the selection of its branches."""

    def __init__(self, preprocessor: nn.Module, model: Model, branch_names: Sequence[str]) -> None:
        super().__init__()
        self.preprocessor = preprocessor
        self.model = model
        self.branch_names = branch_names

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        branches = self.model.compute_features(self.preprocessor(images))
        return tuple(branches[name] for name in self.branch_names)


def select_runtime(backend: str, precision: str, *, is_int8_validated: bool) -> tuple[str, str]:
    """Replace ``auto`` by the fastest runtime and precision for this processor.

    Args:
        backend: ``auto``, ``onnxruntime`` or ``openvino``.
        precision: ``auto``, ``fp32``, ``bf16`` or ``int8``.
        is_int8_validated: Whether the model is known to keep its accuracy in int8.

    Returns:
        The runtime's name and the precision.
    """
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    has_bf16 = is_x86 and backend != "onnxruntime" and OpenVino.has_bf16()
    if precision == "auto":
        float_precision = "bf16" if has_bf16 else "fp32"
        precision = "int8" if is_int8_validated else float_precision
    if backend == "auto":
        # OpenVINO's int8 is faster than ONNX Runtime's only on processors that are recent enough to have bf16.
        prefers_openvino = precision == "bf16" or has_bf16 or (is_x86 and precision == "fp32")
        backend = "openvino" if prefers_openvino else "onnxruntime"
    return backend, precision


@torch.no_grad()
def convert_model(
    model: Model,
    config: ModelConfig,
    runtime_name: str,
    precision: str,
    *,
    outputs: Mapping[str, str] | None = None,
    uint8: bool = False,
    portable: bool = False,
    metadata: Mapping[str, str] | None = None,
) -> Conversion:
    """Export, optimize and quantize a model, then verify the graph against torch on synthetic images.

    Args:
        model: The model, which is not changed.
        config: Provides the input size and the normalization.
        runtime_name: A key of ``RUNTIMES``.
        precision: A key of ``MIN_COSINE``.
        outputs: The output name of each branch to compute, ``feature`` included. Defaults to all, by their own names.
        uint8: Whether the graph takes RGB pixels of shape (N, H, W, 3) and any size, not normalized (N, 3, H, W).
        portable: Whether the graph may hold only standard operators, so that other runtimes can load it.
        metadata: The graph's ``metadata_props``.

    Returns:
        The verified graph.

    Raises:
        UnsupportedModelError: If the model has an unsupported operation, or the graph disagrees with torch.
        ConversionError: If the conversion fails for any other reason, such as a full disk.
        HAAError: If the model cannot take the input size.
    """
    verification_count = sum(VERIFIED_BATCH_SIZES)
    images = make_calibration_images(verification_count + _CALIBRATION_IMAGE_COUNT, config.input_size)
    normalized_images = pixels.normalize_pixels(images, *config.normalization)
    verification_images, calibration_images = normalized_images.split([verification_count, _CALIBRATION_IMAGE_COUNT])
    batches = list(verification_images.split(list(VERIFIED_BATCH_SIZES)))
    if uint8:
        batches, verification_images = _make_uint8_batches(config)

    model = fuse_conv_bn(model, verification_images[:2]).cpu()
    model.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    expected = model.compute_features(verification_images)
    outputs = outputs or {name: name for name in expected}
    module = _GraphModule(PixelPreprocessor(config) if uint8 else nn.Identity(), model, list(outputs))
    dynamic_axes = {0: "batch", 1: "height", 2: "width"} if uint8 else {0: "batch"}
    try:
        if precision == "int8":
            quantization.smooth_linear_layers(model, calibration_images)
        fuse_transformer_blocks(model, use_contrib_operators=runtime_name == "onnxruntime" and not portable)
        graph = onnx_utils.export_graph(module, batches[1], list(outputs.values()), dynamic_axes)
        quantizable_nodes = quantization.find_module_nodes(graph, module, quantization.get_quantizable_modules(model))
        graph = onnx_utils.fold_constants(graph)
        if precision == "int8":
            calibration_inputs = images[verification_count:].permute(0, 2, 3, 1) if uint8 else calibration_images
            graph = quantization.quantize_graph(graph, quantizable_nodes, calibration_inputs)
        if uint8:
            onnx_utils.cast_input_first(graph)
        onnx.helper.set_model_props(graph, dict(metadata or {}))
        runtime = RUNTIMES[runtime_name](graph.SerializeToString(), precision)
        actual = np.concatenate([runtime.run(batch.numpy())[outputs["feature"]] for batch in batches])
    except ConversionError:
        raise
    except Exception as error:  # the exporter and each runtime have their own exception types
        error_type = UnsupportedModelError if _is_deterministic(error) else ConversionError
        cause = summarize_error(error.__cause__ or error)
        raise error_type(f"the conversion for {runtime_name} failed ({cause})") from error

    cosines = F.cosine_similarity(expected["feature"].double(), torch.from_numpy(actual).double())
    min_cosine = cosines.nan_to_num(-1).min().item()
    required_cosine = min(MIN_COSINE[precision], MIN_UINT8_COSINE) if uint8 else MIN_COSINE[precision]
    if min_cosine < required_cosine:
        raise UnsupportedModelError(
            f"{runtime_name} in {precision} disagrees with torch: "
            f"the cosine must be >= {required_cosine}, got {min_cosine:.6f}"
        )
    return Conversion(runtime, min_cosine)


def make_calibration_images(count: int, size: tuple[int, int]) -> Tensor:
    """Return ``count`` full and partial crops of synthetic pedestrians, as uint8 of shape (count, 3, *size)."""
    images = generate_synthetic_images(count, seed=0).images
    return crops.render_crops(images, crops.sample_partial_boxes(count, np.random.default_rng(0)), size).contiguous()


def _make_uint8_batches(config: ModelConfig) -> tuple[list[Tensor], Tensor]:
    """Return (N, H, W, 3) batches of three image sizes, and the same images preprocessed as an extractor does."""
    height, width = config.input_size
    sizes = [(128, 64), (2 * height + 3, 3 * width), (height, width)]
    batches = [make_calibration_images(count, size) for count, size in zip(VERIFIED_BATCH_SIZES, sizes, strict=True)]
    resized_images = torch.cat([pixels.resize_batch(batch, config.input_size) for batch in batches])
    normalized_images = pixels.normalize_pixels(resized_images, *config.normalization)
    return [batch.permute(0, 2, 3, 1).contiguous() for batch in batches], normalized_images


def _is_deterministic(error: BaseException) -> bool:
    """Return whether ``error`` is known to recur. An unknown error may be a library's report of a lack of resources."""
    causes = list(_iterate_causes(error))
    if any(isinstance(cause, OSError | MemoryError) for cause in causes):
        return False
    if _OPENVINO_MISSING_OPERATOR_MESSAGE in str(error):
        return True
    return any(type(cause).__name__ in _DETERMINISTIC_ERROR_TYPES for cause in causes)


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
