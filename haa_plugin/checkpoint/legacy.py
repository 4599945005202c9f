"""Safe readers of the two formats that torch wrote before version 1.6, which torch itself reads only unsafely.

torchreid's model zoo is in the stream format: five pickles (a magic number, a version, system information, the
content and its storages' keys), then each storage as its length and its bytes. Its ImageNet ResNets are in the older
tar format, whose members are ``storages``, ``tensors`` and ``pickle``. A pickle reaches only the stand-ins below.
"""

import os
import pickle
import struct
import tarfile
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from haa_plugin.io.files import PathLike

_STREAM_MAGIC = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)
_TAR_MAGIC = b"ustar"
_TAR_MAGIC_OFFSET = 257
_ZIP_MAGIC = b"PK\x03\x04"
_DTYPES = {
    "Double": torch.float64, "Float": torch.float32, "Half": torch.float16, "BFloat16": torch.bfloat16,
    "Long": torch.int64, "Int": torch.int32, "Short": torch.int16, "Char": torch.int8, "Byte": torch.uint8,
    "Bool": torch.bool,
}  # fmt: skip


class UnsafeGlobalError(pickle.UnpicklingError):
    """Raised when a file refers to a class or function that is not allowed. The message is its name."""


class _Placeholder:
    """Replaces an object whose state is not needed, or could describe arbitrary objects, as a NumPy dtype's can."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        pass


def _rebuild_scalar(dtype: _Placeholder, data: bytes | str) -> object:
    """torchreid saves ``rank1`` as a NumPy scalar, whose bytes Python 2 wrote as a string."""
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype.arguments[0]).item()


def _rebuild_tensor(storage: Tensor, offset: int, size: Sequence[int], stride: Sequence[int], *_: object) -> Tensor:
    return storage.as_strided(size, stride, offset)


def _make_tensor_class(dtype: torch.dtype) -> type:
    """Before torch 0.4, a tensor or parameter was pickled as its class, and filled by ``Tensor.__setstate__``."""

    def create_tensor(cls: type, data: Tensor | None = None, *_: object) -> Tensor:
        return data.detach() if isinstance(data, Tensor) else torch.empty(0, dtype=dtype)

    return type("LegacyTensor", (), {"__new__": create_tensor})


_PLACEHOLDER_GLOBALS = (
    "argparse.Namespace", "numpy.dtype", "numpy.ndarray", "numpy.core.multiarray._reconstruct",
    "numpy._core.multiarray._reconstruct", "pathlib.PosixPath", "pathlib._local.PosixPath",
)  # fmt: skip
_ALLOWED_GLOBALS: dict[str, Callable[..., object]] = {
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "numpy.core.multiarray.scalar": _rebuild_scalar,
    "numpy._core.multiarray.scalar": _rebuild_scalar,
    "torch._utils._rebuild_tensor": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch._utils._rebuild_parameter": lambda data, *_: data,
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], load_persistent_id: Callable[[Any], Tensor] | None = None) -> None:
        super().__init__(file, encoding="latin1")
        self.load_persistent_id = load_persistent_id

    def find_class(self, module: str, name: str) -> object:
        """Return a new object each time, since a pickle can set the attributes of a global."""
        full_name = f"{module}.{name}"
        if module in ("torch", "torch.cuda"):
            if name.removesuffix("Storage") in _DTYPES:
                return _DTYPES[name.removesuffix("Storage")]
            if name.removesuffix("Tensor") in _DTYPES:
                return _make_tensor_class(_DTYPES[name.removesuffix("Tensor")])
        if full_name in ("torch.nn.parameter.Parameter", "torch.autograd.variable.Variable"):
            return _make_tensor_class(torch.float32)
        if full_name in _PLACEHOLDER_GLOBALS:
            return type(name, (_Placeholder,), {})
        if full_name not in _ALLOWED_GLOBALS:
            raise UnsafeGlobalError(full_name)
        return partial(_ALLOWED_GLOBALS[full_name])

    def persistent_load(self, persistent_id: Any) -> Tensor:
        if self.load_persistent_id is None:
            raise ValueError("unexpected persistent id")
        return self.load_persistent_id(persistent_id)


def is_legacy_file(path: PathLike) -> bool:
    """Return whether the file at ``path`` is in the stream format or the tar format."""
    with open(path, "rb") as file:
        header = file.read(_TAR_MAGIC_OFFSET + len(_TAR_MAGIC))
    is_tar = header[_TAR_MAGIC_OFFSET:] == _TAR_MAGIC and not header.startswith(_ZIP_MAGIC)
    return is_tar or header.startswith(_STREAM_MAGIC)


def load_legacy_file(path: PathLike) -> object:
    """Read a file for which :func:`is_legacy_file` is true.

    Returns:
        Its content, with tensors on the CPU.

    Raises:
        UnsafeGlobalError: If it holds an object that is not allowed. A corrupt file raises other exceptions.
    """
    with open(path, "rb") as file:
        is_stream = file.read(len(_STREAM_MAGIC)) == _STREAM_MAGIC
        file.seek(0)
        allocator = _StorageAllocator(os.fstat(file.fileno()).st_size)
        return _load_stream(file, allocator) if is_stream else _load_tar(file, allocator)


class _StorageAllocator:
    """Allocates at most as many bytes as the file has, whatever sizes it declares."""

    def __init__(self, file_size: int) -> None:
        self.remaining_byte_count = file_size

    def allocate_storage(self, element_count: int, dtype: torch.dtype) -> Tensor:
        self.remaining_byte_count -= element_count * dtype.itemsize
        if self.remaining_byte_count < 0:
            raise ValueError("the storages are larger than the file")
        return torch.zeros(element_count, dtype=dtype)


def _read_integers(file: IO[bytes], count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}q", file.read(8 * count))


def _fill_storage(file: Any, storage: Tensor) -> None:
    buffer = storage.view(torch.uint8).numpy()
    if file.readinto(buffer) != len(buffer):
        raise ValueError("a storage is truncated")


def _load_stream(file: IO[bytes], allocator: _StorageAllocator) -> object:
    storages: dict[str, Tensor] = {}

    def load_storage(persistent_id: Any) -> Tensor:
        _, dtype, key, _, element_count, view = persistent_id
        if key not in storages:
            storages[key] = allocator.allocate_storage(element_count, dtype)
        if view:
            raise ValueError("storage views are not supported")
        return storages[key]

    *_, content, storage_keys = [_Unpickler(file, load_storage).load() for _ in range(5)]
    if sorted(storage_keys) != sorted(storages):
        raise ValueError("the list of storages differs from those of the content")
    for key in storage_keys:
        if _read_integers(file, 1) != (len(storages[key]),):
            raise ValueError("a storage has the wrong length")
        _fill_storage(file, storages[key])
    return content


def _load_tar(file: IO[bytes], allocator: _StorageAllocator) -> object:
    storages = {}
    tensors = {}
    with tarfile.open(fileobj=file, mode="r:") as archive:
        member: Any = archive.extractfile("storages")
        for _ in range(_Unpickler(member).load()):
            key, _, dtype = _Unpickler(member).load()
            storages[key] = allocator.allocate_storage(_read_integers(member, 1)[0], dtype)
            _fill_storage(member, storages[key])
        for key, root_key, offset, element_count in _Unpickler(member).load():
            storages[key] = storages[root_key][offset : offset + element_count]

        member = archive.extractfile("tensors")
        for _ in range(_Unpickler(member).load()):
            key, storage_key, _ = _Unpickler(member).load()
            (dimension_count,) = struct.unpack("<i4x", member.read(8))
            size = _read_integers(member, dimension_count)
            stride = _read_integers(member, dimension_count)
            storage = storages[storage_key]
            tensors[key] = storage.as_strided(size, stride, storage.storage_offset() + _read_integers(member, 1)[0])

        member = archive.extractfile("pickle")
        return _Unpickler(member, lambda key: tensors[int(key)]).load()
