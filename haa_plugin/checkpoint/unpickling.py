"""Reading any file that ``torch.save`` wrote, without unpickling arbitrary objects."""

import argparse
import datetime
import pathlib
import pickle
import threading
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from haa_plugin.checkpoint import legacy

_ALLOWLIST_LOCK = threading.Lock()


def _list_numpy_globals(function: object, name: str) -> list[Any]:
    return [(function, f"numpy.{core}.multiarray.{name}") for core in ("core", "_core")]  # NumPy 1 and 2


_NUMPY_SCALAR_GLOBALS = [
    np.dtype,
    *{type(np.dtype(code)) for code in f"?{np.typecodes['AllInteger']}{np.typecodes['Float']}"},
    *_list_numpy_globals(np.float32(0).__reduce__()[0], "scalar"),
]
_METADATA_GLOBALS = [
    np.ndarray,
    np.dtypes.StrDType,
    *_list_numpy_globals(np.empty(0).__reduce__()[0], "_reconstruct"),
    argparse.Namespace,
    datetime.datetime,
    datetime.timedelta,
    datetime.timezone,
    *[
        (pathlib.PurePath, f"{module}.{name}")
        for module in ("pathlib", "pathlib._local")  # Python 3.13 uses the second
        for name in ("PosixPath", "WindowsPath")
    ],
]
"""Plain data that training scripts save beside the weights."""

# torchreid saves rank1 as a NumPy scalar, so a user's own torch.load needs these too.
torch.serialization.add_safe_globals(_NUMPY_SCALAR_GLOBALS)


def load_torch_file(path: str | pathlib.Path, map_location: Any = "cpu") -> object:
    """Read a file of any torch version.

    Args:
        path: The file.
        map_location: As in ``torch.load``. Files from before torch 1.6 always load on the CPU.

    Returns:
        The saved object.

    Raises:
        legacy.UnsafeGlobalError: If it holds an object that is not allowed. A corrupt file raises other exceptions.
    """
    if legacy.is_legacy_file(path):
        return legacy.load_legacy_file(path)
    with _ALLOWLIST_LOCK:  # torch's allowlist is global, and safe_globals() removes entries that were already in it
        allowed_globals = torch.serialization.get_safe_globals()
        with torch.serialization.safe_globals([entry for entry in _METADATA_GLOBALS if entry not in allowed_globals]):
            try:
                return torch.load(path, map_location, weights_only=True)
            except pickle.UnpicklingError as error:
                unsafe_names = []
                with suppress(Exception):  # the file may be no checkpoint at all
                    unsafe_names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
                if unsafe_names:
                    raise legacy.UnsafeGlobalError(", ".join(sorted(unsafe_names)[:3])) from error
                raise
