"""The file beside a gallery that caches its FAISS indexes, followed by their CRC-32."""

import os
import re
import stat
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from haa_plugin.errors import HAAError
from haa_plugin.io.files import write_atomically
from haa_plugin.search.storage import Storage

_CHECKSUM_SIZE = 4
_FILE_NAME_PATTERN = re.compile(r"(.+)\.faiss|\.(.+)\.faiss\..+\.tmp", re.DOTALL)


def get_cache_path(storage: Storage) -> Path:
    """Return the path beside the gallery's real file, which is the same through every symlink."""
    return storage.real_path.with_name(f"{storage.real_path.name}.faiss")


def _get_initial_checksum(storage: Storage) -> int:
    """Start from the fingerprint, so that an index of another model's features fails the check."""
    return zlib.crc32(storage.read_meta().get("fingerprint", "").encode(errors="replace"))


def _copy_permissions(storage: Storage, file: IO[bytes]) -> None:
    if os.name != "posix":
        return
    gallery_status = storage.real_path.stat()
    mode = stat.S_IMODE(gallery_status.st_mode)
    with suppress(OSError):  # only root may change the owner
        os.fchown(file.fileno(), gallery_status.st_uid, -1)
    try:
        os.fchown(file.fileno(), -1, gallery_status.st_gid)
    except OSError:
        mode &= ~stat.S_IRWXG  # the file has another group than the gallery
    os.fchmod(file.fileno(), mode)


def _has_valid_checksum(file: IO[bytes], checksum: int) -> bool:
    remaining_size = os.fstat(file.fileno()).st_size - _CHECKSUM_SIZE
    while remaining_size > 0 and (block := file.read(min(remaining_size, 2**20))):
        checksum = zlib.crc32(block, checksum)
        remaining_size -= len(block)
    return file.read() == checksum.to_bytes(_CHECKSUM_SIZE)


def read_indexes(faiss: Any, storage: Storage, index_count: int) -> list[Any]:
    """Return the cached indexes, or an empty list if the file is missing or corrupt. FAISS parses no corrupt file."""
    with suppress(RuntimeError, OSError), get_cache_path(storage).open("rb") as file:
        if _has_valid_checksum(file, _get_initial_checksum(storage)):
            with suppress(OSError):  # the gallery's mode may have changed since the cache was written
                _copy_permissions(storage, file)
            file.seek(0)
            return [faiss.read_index(faiss.PyCallbackIOReader(file.read)) for _ in range(index_count)]
    return []


def write_indexes(faiss: Any, storage: Storage, indexes: Sequence[Any]) -> None:
    """Write the cache with the gallery's permissions. A failure is ignored, so a read-only directory is searchable.

    Call it inside a transaction: a removal then waits for this write, and deletes its result.
    """
    checksum = _get_initial_checksum(storage)
    with suppress(HAAError), write_atomically(get_cache_path(storage), mode=0o600) as file:
        _copy_permissions(storage, file)

        def write_block(block: bytes) -> int:
            nonlocal checksum
            checksum = zlib.crc32(block, checksum)
            return file.write(block)

        for index in indexes:
            faiss.write_index(index, faiss.PyCallbackIOWriter(write_block))
        file.write(checksum.to_bytes(_CHECKSUM_SIZE))


def delete_cache_files(storage: Storage) -> None:
    """Delete the gallery's caches and the temporary files of killed writers, under any of its names in its directory.

    Raises:
        HAAError: If a file cannot be deleted.
    """
    try:
        for directory in {storage.real_path.parent, storage.absolute_path.parent}:
            for name in os.listdir(directory):
                if _is_cache_file(storage, directory / name):
                    (directory / name).unlink(missing_ok=True)
    except OSError as error:
        raise HAAError(f"{error.filename}: cannot delete the index cache ({error.strerror})") from error


def _is_cache_file(storage: Storage, path: Path) -> bool:
    if not (match := _FILE_NAME_PATTERN.fullmatch(path.name)):
        return False
    gallery_path = path.parent / (match[1] or match[2])
    if os.path.exists(gallery_path):
        return gallery_path.samefile(storage.real_path)
    # A renamed gallery leaves its cache behind. The checksum distinguishes that from a user's own FAISS index.
    with suppress(OSError), path.open("rb") as file:
        return _has_valid_checksum(file, _get_initial_checksum(storage))
    return False
