"""The on-disk cache of converted weights files. A cache hit does not import torch."""

import json
import os
import platform
import shutil
import zlib
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found, unused-ignore]

from haa_plugin.checkpoint import download
from haa_plugin.inference.backends.converted import (
    CONVERTER_VERSION,
    CachedConversionError,
    ConversionError,
    ConvertedBackend,
    UnsupportedModelError,
)
from haa_plugin.inference.backends.model_info import ModelInfo
from haa_plugin.inference.backends.runtimes import RUNTIMES
from haa_plugin.io.files import PathLike, get_cache_path, get_cached_directory, hash_file
from haa_plugin.utils.console import print_warning

MAX_CACHE_ENTRIES = 8
_ENTRY_PREFIX = "converted"
_LIBRARIES = ("torch", "timm", "torchreid", "onnx", "onnxscript", "onnxruntime", "openvino")
_CHECKSUMS_FILE = "checksums.json"
_MANIFEST_FILE = "manifest.json"
_GRAPH_FILE = "model.onnx"
_COMPILED_FILE = "compiled.blob"


class _CorruptEntryError(ConversionError):
    """Raised when a cache entry is incomplete or fails its checksums."""


def load_converted_backend(
    source: PathLike, name: str | None, input_size: tuple[int, int] | None, backend: str, precision: str
) -> ConvertedBackend:
    """Load the conversion of a weights file, and convert the file if the cache has no intact entry for it.

    Args:
        source: The weights source.
        name: The model's name, for a checkpoint that does not store it.
        input_size: The (height, width) to convert for. Defaults to the model's own.
        backend: ``auto``, ``onnxruntime`` or ``openvino``.
        precision: ``auto``, ``fp32``, ``bf16`` or ``int8``.

    Returns:
        The backend.

    Raises:
        CachedConversionError: If an earlier call found the model to be unsupported.
        ConversionError: If the conversion fails or cannot be stored.
        HAAError: If ``source`` is not a valid weights file.
    """
    default_key = [hash_file(download.resolve_file(source)), backend, precision, *_describe_environment()]
    # A gallery passes the name and the size that its model has anyway, which must not cause a second conversion.
    key = default_key
    if (name or input_size) and not _has_config(get_cache_path(_ENTRY_PREFIX, default_key), name, input_size):
        key = [*default_key, name, input_size]
    directory = get_cache_path(_ENTRY_PREFIX, key)
    if os.path.exists(directory):
        try:
            return _load_entry(directory)
        except _CorruptEntryError as error:
            print_warning(f"{error}; converting again")
            shutil.rmtree(directory, ignore_errors=True)

    result: ConvertedBackend | UnsupportedModelError | None = None

    def fill_entry(new_directory: Path) -> None:
        nonlocal result
        result = _convert_file(source, name, input_size, backend, precision, new_directory)

    try:
        get_cached_directory(_ENTRY_PREFIX, key, fill_entry)
    except OSError as error:
        raise ConversionError(f"the conversion cannot be written to {directory.parent} ({error})") from error
    _evict_old_entries(directory.parent)
    if isinstance(result, UnsupportedModelError):
        raise result
    return result or _load_entry(directory)  # result is None if another process converted the file meanwhile


def _describe_environment() -> list[object]:
    """Return everything besides the weights and the arguments that can change a conversion."""
    library_versions = {}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            library_versions[library] = metadata.version(library)
    processor = [platform.machine(), __cpu_features__, os.environ.get("ONEDNN_MAX_CPU_ISA")]
    return [CONVERTER_VERSION, library_versions, processor]


def _convert_file(
    source: PathLike,
    name: str | None,
    input_size: tuple[int, int] | None,
    backend: str,
    precision: str,
    directory: Path,
) -> ConvertedBackend | UnsupportedModelError:
    """Convert ``source``, and write the graph or the reason why it is unsupported to ``directory``."""
    from haa_plugin.inference import conversion
    from haa_plugin.inference.backends.pytorch import load_torch_model

    model, model_info, is_int8_validated = load_torch_model(source, name, input_size)
    backend, precision = conversion.select_runtime(backend, precision, is_int8_validated=is_int8_validated)
    print_warning(f"Converting {download.redact_url(source)} for {backend}, which is done once and can take a minute")
    manifest = {"model_info": model_info.to_dict(), "backend": backend, "precision": precision}
    try:
        runtime = conversion.convert_model(model, model_info.config, backend, precision).runtime
    except UnsupportedModelError as error:
        _write_entry(directory, manifest | {"error": str(error)}, {})
        return error
    assert isinstance(runtime.graph, bytes)
    files = {_GRAPH_FILE: runtime.graph}
    if compiled := runtime.export_compiled():
        files[_COMPILED_FILE] = compiled
    _write_entry(directory, manifest, files)
    return ConvertedBackend(runtime, model_info)


def _write_entry(directory: Path, manifest: dict[str, Any], files: dict[str, bytes]) -> None:
    """Write the files with their checksums. They are not synced: an entry that a crash truncates is rebuilt."""
    files = files | {_MANIFEST_FILE: json.dumps(manifest).encode()}
    for file_name, content in files.items():
        (directory / file_name).write_bytes(content)
    checksums = {file_name: zlib.crc32(content) for file_name, content in files.items()}
    (directory / _CHECKSUMS_FILE).write_text(json.dumps(checksums))


def _read_verified_file(directory: Path, file_name: str) -> bytes:
    try:
        expected_checksum = json.loads((directory / _CHECKSUMS_FILE).read_bytes())[file_name]
        content = (directory / file_name).read_bytes()
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _CorruptEntryError(
            f"{directory}: the cached conversion is corrupt (cannot verify {file_name})"
        ) from error
    if zlib.crc32(content) != expected_checksum:
        raise _CorruptEntryError(f"{directory}: the cached conversion is corrupt ({file_name} fails its checksum)")
    return content


def _has_config(directory: Path, name: str | None, input_size: tuple[int, int] | None) -> bool:
    try:
        manifest = json.loads(_read_verified_file(directory, _MANIFEST_FILE))
    except _CorruptEntryError:
        return False
    config = ModelInfo.from_dict(manifest["model_info"]).config
    return name in (None, config.name) and tuple(input_size or config.input_size) == config.input_size


def _load_entry(directory: Path) -> ConvertedBackend:
    manifest = json.loads(_read_verified_file(directory, _MANIFEST_FILE))
    with suppress(OSError):  # the cache may be read-only
        os.utime(directory)
    if "error" in manifest:
        raise CachedConversionError(manifest["error"])
    graph = _read_verified_file(directory, _GRAPH_FILE)
    compiled = _read_verified_file(directory, _COMPILED_FILE) if (directory / _COMPILED_FILE).exists() else None
    try:
        runtime = RUNTIMES[manifest["backend"]](graph, manifest["precision"], compiled)
    except Exception as error:  # each runtime has its own exception types
        raise _CorruptEntryError(f"{directory}: {manifest['backend']} cannot load the cached conversion") from error
    return ConvertedBackend(runtime, ModelInfo.from_dict(manifest["model_info"]))


def _evict_old_entries(cache_directory: Path) -> None:
    """Delete all but the ``MAX_CACHE_ENTRIES`` most recently used entries."""
    with suppress(OSError):  # another process may be evicting too
        entries = [path for path in cache_directory.glob(f"{_ENTRY_PREFIX}-*") if not path.suffix]
        for entry in sorted(entries, key=os.path.getmtime)[:-MAX_CACHE_ENTRIES]:
            shutil.rmtree(entry)
