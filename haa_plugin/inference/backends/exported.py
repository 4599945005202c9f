"""The backend of ONNX and OpenVINO files: haa-plugin's exports, and third-party graphs with a declared input."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from haa_plugin.checkpoint import download
from haa_plugin.checkpoint.fingerprint import Fingerprint
from haa_plugin.errors import HAAError, summarize_error
from haa_plugin.inference.backends.base import Backend
from haa_plugin.inference.backends.input_spec import PIXEL_RANGE, parse_input_spec
from haa_plugin.inference.backends.model_info import ModelInfo
from haa_plugin.inference.backends.runtimes import RUNTIMES, Runtime
from haa_plugin.io.files import PathLike, hash_file, hash_value
from haa_plugin.models.config import ModelConfig

_SOURCE_PATTERN = re.compile(
    r"(?P<location>.*\.(?P<format>onnx|xml)(?:\?[^#]*)?)(?:#(?!sha256=)(?P<spec>[^#/]*))?(?P<checksum>#sha256=.*)?",
    re.IGNORECASE | re.DOTALL,
)
_QUANTIZED_OPERATOR_PATTERN = re.compile(r"QuantizeLinear|DynamicQuantize|QLinear|QGemm|(Conv|MatMul)Integer")


def is_graph(source: object) -> bool:
    """Return whether ``source`` is the path or URL of an ``.onnx`` or ``.xml`` file."""
    return isinstance(source, str | os.PathLike) and bool(_SOURCE_PATTERN.fullmatch(os.fspath(source)))


@dataclass(frozen=True)
class _GraphHeader:
    sidecar_names: list[str]
    is_quantized: bool
    metadata: dict[str, str] = field(default_factory=dict)


class GraphBackend(Backend):
    """Runs a graph file as it is.

    Args:
        source: A path or URL. A third-party graph's input follows it, as in ``model.xml#bgr,0-255,256x128``.
        input_size: The (height, width) of the input, if neither the graph nor ``source`` fixes it.
        backend: ``auto``, ``onnxruntime`` or ``openvino``.
        precision: ``auto``, the graph's own precision, or ``bf16`` for a float graph.

    Attributes:
        file: The local path of the graph.

    Raises:
        HAAError: If the graph cannot be loaded, does not take one batch of images, or conflicts with the arguments.
    """

    def __init__(self, source: PathLike, input_size: tuple[int, int] | None, backend: str, precision: str) -> None:
        match = _SOURCE_PATTERN.fullmatch(os.fspath(source))
        assert match
        location, file_format, spec, checksum = match.groups("")
        self._display_name = download.redact_url(location)
        is_xml = file_format.lower() == "xml"
        if backend == "torch" or (is_xml and backend == "onnxruntime"):
            raise self._create_error(f"backend {backend} cannot run an .{file_format} file")
        self.name = "openvino" if is_xml or backend == "openvino" or precision == "bf16" else "onnxruntime"

        file_source = location + checksum
        self.file = download.resolve_file(file_source).absolute()
        with download.evict_on_error(file_source):
            header = self._read_header(is_xml)
            sidecars = [download.fetch_sidecar(file_source, name) for name in header.sidecar_names]
        self.precision = self._resolve_precision(precision, header.is_quantized)
        with download.evict_on_error(file_source):
            self.runtime = self._load_runtime()
        self._validate_signature()
        portable_location = download.get_portable_source(file_source).removesuffix(checksum)
        self.source = f"{portable_location}#{spec}{checksum}" if spec else portable_location + checksum

        self._is_channels_last = self.runtime.inputs[0].shape[1] != 3
        self._is_bgr = False
        self._is_third_party = "fingerprint" not in header.metadata
        if self._is_third_party:
            config = self._apply_input_spec(spec, input_size)
            file_hashes = [hash_file(path) for path in (self.file, *sidecars)]
            self.model_info = ModelInfo(
                config, Fingerprint(hash_value([file_hashes, config.get_fingerprint_fields(), self._is_bgr]))
            )
        else:
            self.model_info = self._read_model_info(header.metadata, spec, input_size)

    def compute_features(self, images: np.ndarray) -> dict[str, np.ndarray]:
        graph_input = self.runtime.inputs[0]
        if graph_input.dtype == np.uint8:
            mean, std = np.array(self.model_info.config.normalization, np.float32)[:, :, None, None]
            images = np.rint(255 * (images * std + mean).clip(0, 1))
        if self._is_bgr:
            images = images[:, ::-1]
        if self._is_channels_last:
            images = images.transpose(0, 2, 3, 1)
        image_count = len(images)
        batch_size = graph_input.shape[0] or image_count
        if padding_count := -image_count % batch_size:
            images = np.concatenate([images, images[[0] * padding_count]])
        batches = np.split(images, len(images) // batch_size)
        features = np.concatenate([self._run_batch(batch) for batch in batches])[:image_count]
        if self._is_third_party:
            features /= np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12)
        return {"feature": features}

    def _run_batch(self, images: np.ndarray) -> np.ndarray:
        try:
            (features,) = self.runtime.run(images).values()
        except HAAError:
            raise
        except Exception as error:  # each runtime has its own exception types
            raise self._create_error(
                f"cannot take an input of shape {images.shape} ({summarize_error(error)})"
            ) from error
        if features.shape[:1] != images.shape[:1]:
            raise self._create_error(f"the output must have {len(images)} rows, one per image, got {features.shape}")
        return features.reshape(len(images), -1).astype(np.float32)

    def _create_error(self, cause: object) -> HAAError:
        return HAAError(f"{self._display_name}: {cause}")

    def _read_header(self, is_xml: bool) -> _GraphHeader:
        if is_xml:
            return _GraphHeader([f"{self.file.stem}.bin"], b'type="FakeQuantize"' in self.file.read_bytes())
        try:
            return _read_onnx_header(self.file)
        except Exception as error:  # protobuf has its own exception types
            raise self._create_error(f"not a valid ONNX model ({summarize_error(error)})") from error

    def _resolve_precision(self, precision: str, is_quantized: bool) -> str:
        supported = ("int8",) if is_quantized else ("fp32", "bf16")
        if precision == "auto":
            return supported[0]
        if precision not in supported:
            raise self._create_error(
                f"precision must be {' or '.join(supported)} for this graph, which runs as it is, got {precision}"
            )
        return precision

    def _load_runtime(self) -> Runtime:
        try:
            return RUNTIMES[self.name](self.file, self.precision)
        except Exception as error:  # each runtime has its own exception types
            raise self._create_error(f"not a model that {self.name} can load ({summarize_error(error)})") from error

    def _validate_signature(self) -> None:
        input_names = [graph_input.name for graph_input in self.runtime.inputs]
        for kind, names in (("input", input_names), ("output", self.runtime.output_names)):
            if len(names) != 1:
                raise self._create_error(f"the graph must have 1 {kind}, got {len(names)}: {', '.join(names)}")
        shape = self.runtime.inputs[0].shape
        if len(shape) != 4 or 3 not in (shape[1], shape[3]):
            raise self._create_error(f"the input must have shape (N, 3, H, W) or (N, H, W, 3), got {shape}")

    def _read_model_info(self, metadata: dict[str, str], spec: str, input_size: tuple[int, int] | None) -> ModelInfo:
        try:
            model_info = ModelInfo.from_onnx_metadata(metadata)
        except (KeyError, ValueError) as error:
            raise self._create_error(f"the export's metadata is corrupt ({summarize_error(error)})") from error
        exported_size = model_info.config.input_size
        if spec or tuple(input_size or exported_size) != exported_size:
            raise self._create_error(f"the input of a haa-plugin export cannot be changed, got {spec or input_size}")
        return model_info

    def _apply_input_spec(self, text: str, input_size: tuple[int, int] | None) -> ModelConfig:
        try:
            spec = parse_input_spec(text)
        except HAAError as error:
            raise self._create_error(error) from error
        graph_input = self.runtime.inputs[0]
        graph_size = graph_input.shape[1:3] if self._is_channels_last else graph_input.shape[2:]
        sizes = {tuple(size) for size in (spec.size, input_size, graph_size) if size and None not in size}
        if not sizes:
            raise self._create_error("the graph does not fix its input size; declare HEIGHTxWIDTH after #")
        if len(sizes) > 1:
            listed_sizes = " and ".join(f"{height}x{width}" for height, width in sorted(sizes))
            raise self._create_error(f"the input size cannot be {listed_sizes}")
        if graph_input.dtype == np.uint8 and spec.normalization != PIXEL_RANGE:
            raise self._create_error(f"the graph takes uint8, so its input must be declared as 0-255, got {text}")
        self._is_bgr = spec.is_bgr
        values = {"name": self.file.stem, "input_size": sizes.pop(), "normalization": spec.normalization}
        return ModelConfig.from_dict(values, self._display_name)


def _read_onnx_header(path: Path) -> _GraphHeader:
    import onnx

    model = onnx.load(path, "protobuf", load_external_data=False)
    tensors = [*model.graph.initializer, *(attribute.t for node in model.graph.node for attribute in node.attribute)]
    sidecar_names = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    is_quantized = any(_QUANTIZED_OPERATOR_PATTERN.match(node.op_type) for node in model.graph.node)
    return _GraphHeader(sorted(sidecar_names), is_quantized, {entry.key: entry.value for entry in model.metadata_props})
