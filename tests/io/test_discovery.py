"""Discovery of image files."""

import errno
import os
from pathlib import Path

import pytest

from haa_plugin.errors import ErrorCollector, HAAError
from haa_plugin.io.discovery import find_images, list_images


def create_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


@pytest.fixture
def unreadable_directory(monkeypatch):
    create_files("locked/1.png")

    def scan_directory(path, scandir=os.scandir):  # permission bits do not stop root
        if "locked" in str(path):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_directory)


def test_list_images_skips_hidden_files_system_directories_and_link_cycles():
    create_files("a/1.png", "a/._1.png", "a/Thumbs.db", "__MACOSX/a/1.png", ".thumbnails/1.png", "a/2.jpg.jpg")
    Path("a/loop").symlink_to(Path.cwd())
    assert list_images(".") == [Path("a/1.png"), Path("a/2.jpg.jpg")]


def test_list_images_includes_unsupported_formats_and_reports_other_files():
    create_files("a/1.heic", "a/notes.txt")
    skipped_names = []
    assert list_images(".", None, skipped_names) == [Path("a/1.heic")]
    assert skipped_names == ["notes.txt"]


def test_list_images_collects_errors(unreadable_directory):
    Path("drive").symlink_to("missing")
    errors = ErrorCollector()
    list_images(".", errors)
    assert errors == ["drive: broken symbolic link", "./locked: cannot read this directory (Permission denied)"]


def test_list_images_rejects_unreadable_directory(unreadable_directory):
    with pytest.raises(HAAError, match="locked: cannot read"):
        list_images(".")


def test_find_images_keeps_order_and_removes_duplicates():
    create_files("a/1.png", "a/2.png")
    assert find_images(["a/2.png", "a"]) == [Path("a/2.png"), Path("a/1.png")]


@pytest.mark.parametrize(("source", "cause"), [("missing", "no such file"), ("a", "contains no images")])
def test_find_images_rejects_source_without_images(source, cause):
    create_files("a/notes.txt")
    with pytest.raises(HAAError, match=f"{source}: {cause}"):
        find_images([source])
