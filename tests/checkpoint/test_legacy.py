"""The formats from before torch 1.6."""

import io
import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
import torchreid

import haa_plugin
from haa_plugin import HAAError
from haa_plugin.checkpoint import file_format
from helpers import are_state_dicts_equal


def save_stream(content):
    torch.save(content, "old.pth", _use_new_zipfile_serialization=False)
    return Path("old.pth").read_bytes()


@pytest.fixture
def state_dict():
    matrix = torch.randn(4, 6)
    return {"a": matrix, "b": matrix[1:, ::2].T, "c": torch.nn.Parameter(matrix.half()), "d": torch.tensor(7)}


def test_stream_format_keeps_views_and_dtypes(state_dict):
    save_stream(state_dict)
    assert are_state_dicts_equal(file_format.read_checkpoint("old.pth")["state_dict"], state_dict)


def test_stream_format_rejects_truncated_file(state_dict):
    content = save_stream(state_dict)
    for length in range(20, len(content), 13):
        Path("old.pth").write_bytes(content[:length])
        with pytest.raises(HAAError, match=r"old\.pth: not a weights file"):
            file_format.read_checkpoint("old.pth")


@pytest.mark.parametrize("python_version", [2, 3])
def test_stream_format_loads_torchreid_checkpoint(python_version):
    expected = torchreid.models.build_model("osnet_x0_25", 3, pretrained=False).state_dict()
    rank1 = np.float32(0.912)
    content = save_stream({"state_dict": expected, "rank1": rank1})
    if python_version == 2:  # which wrote the scalar's bytes as a plain string, not as a call of encode()
        start = content.index(b"c_codecs\nencode\n")
        end = content.index(b"R", content.index(b"latin1", start)) + 1
        Path("old.pth").write_bytes(content[:start] + b"U\x04" + rank1.tobytes() + content[end:])
    assert are_state_dicts_equal(haa_plugin.load_model("old.pth", "osnet_x0_25").state_dict(), expected)
    assert torchreid.utils.load_checkpoint("old.pth")["rank1"] == rank1
    model = torchreid.models.build_model("osnet_x0_25", 3, pretrained=False)
    torchreid.utils.load_pretrained_weights(model, "old.pth")
    assert are_state_dicts_equal(model.state_dict(), expected)


def write_tar_file(path):
    """Write a parameter, and a transposed tensor on a storage view, as torch 0.1 did."""

    def dump_pickle(value):
        return pickle.dumps(value, protocol=2)

    def dump_tensor(key, storage_key, size, stride, offset):
        return dump_pickle((key, storage_key, torch.FloatTensor)) + struct.pack("<i4x5q", 2, *size, *stride, offset)

    storage = dump_pickle((1, "cpu", torch.FloatStorage)) + struct.pack("<q12f", 12, *range(12))
    members = {
        "storages": dump_pickle(1) + storage + dump_pickle([(2, 1, 4, 8)]),
        "tensors": dump_pickle(2) + dump_tensor(3, 1, (3, 4), (4, 1), 0) + dump_tensor(4, 2, (3, 2), (1, 3), 1),
        # {"weight": Parameter with the state (tensor 3, None, None, True, False), "view": tensor 4}
        "pickle": b"\x80\x02}(U\x06weightctorch.nn.parameter\nParameter\n)\x81(U\x013QNN\x88\x89tbU\x04viewU\x014Qu.",
    }
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def test_tar_format_equals_torch_reader():
    write_tar_file("old.pth")
    expected = torch.load("old.pth", weights_only=False)
    assert expected["view"].tolist() == [[5, 8], [6, 9], [7, 10]]
    assert are_state_dicts_equal(file_format.read_checkpoint("old.pth")["state_dict"], expected)
