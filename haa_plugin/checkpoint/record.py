"""A model's configuration as a fixed-size tensor, since torchreid's loaders copy only tensors of matching shape."""

import json
from collections.abc import Mapping

import torch
from torch import Tensor

from haa_plugin.errors import HAAError

KEY = "record"
SIZE = 4096


def encode_record(metadata: Mapping[str, object]) -> Tensor:
    """Encode ``metadata`` as JSON in a (SIZE,) uint8 tensor, padded with spaces."""
    return torch.frombuffer(bytearray(json.dumps(metadata).encode().ljust(SIZE)), dtype=torch.uint8)


def decode_record(record: Tensor) -> dict[str, object]:
    """Invert :func:`encode_record`.

    Raises:
        HAAError: If ``record`` does not hold a JSON object.
    """
    try:
        return dict(json.loads(bytes(record.tolist())))
    except (ValueError, TypeError) as error:
        raise HAAError(f"the state dict's {KEY!r} entry, which holds the model's configuration, is corrupt") from error
