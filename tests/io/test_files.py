"""Atomic writes, directory locks and the cache."""

import errno
import os
import stat
from pathlib import Path

import pytest

from haa_plugin import HAAError
from haa_plugin.io.files import DirectoryLockedError, get_cached_directory, lock_directory, write_atomically


def test_atomic_write_keeps_previous_version_on_error():
    Path("a.bin").write_bytes(b"old")
    with pytest.raises(HAAError, match=r"a\.bin: cannot write \(No space"), write_atomically("a.bin") as file:
        file.write(b"new")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"a.bin": b"old"}


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_atomic_write_sets_mode_before_writing(mode):
    with write_atomically("a.bin", mode) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
    assert stat.S_IMODE(os.stat("a.bin").st_mode) == mode


def test_lock_directory_rejects_second_writer():
    with (
        lock_directory(Path("run")),
        pytest.raises(DirectoryLockedError, match="another run"),
        lock_directory(Path("run")),
    ):
        pass


def test_cached_directory_is_filled_once_and_never_partially(tmp_path):
    def fill_partially(directory):
        (directory / "partial").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        get_cached_directory("test", tmp_path, fill_partially)
    get_cached_directory("test", tmp_path, lambda directory: (directory / "complete").touch())
    assert os.listdir(get_cached_directory("test", tmp_path, fill_partially)) == ["complete"]
