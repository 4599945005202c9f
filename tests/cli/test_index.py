"""`haa index`."""

import shutil
from datetime import datetime
from pathlib import Path

import pytest

from haa_plugin import Gallery
from haa_plugin.checkpoint import pretrained
from helpers import write_random_images


@pytest.fixture
def run_index(run_cli, run_directory):
    write_random_images("d", [f"{name}/{index}.png" for name in ("ann", "bob", "cy") for index in range(2)])

    def run_index(*arguments, fails=False):
        return run_cli("index", *arguments, "--gallery", "g.db", "--weights", run_directory / "model.pth", fails=fails)

    return run_index


def read_metadata(**filters):
    return [(entry.camera, entry.track, entry.time, entry.tags) for entry in Gallery("g.db").list_entries(**filters)]


def test_index_removes_and_skips_a_directory(run_index):
    run_index("d")
    assert "has no entry at d/cyy" in run_index("--remove", "d/bob", "d/cyy", fails=True)
    assert "0 added, 4 unchanged, 2 removed; 4 images" in run_index("d", "--remove", "d/bob")
    Path("d/cy/0.png").unlink()
    assert "1 removed; 3 images" in run_index("--prune")


def test_index_updates_the_weights_path(run_directory, run_cli):
    write_random_images("d", ["0.png", "1.png"])
    run_cli("index", "d", "--gallery", "g.db", "--weights", shutil.copy(run_directory / "model.pth", "old.pth"))
    Path("old.pth").rename("new.pth")
    assert "If they have moved" in run_cli("search", "d/0.png", "--gallery", "g.db", fails=True)
    run_cli("index", "--gallery", "g.db", "--weights", "new.pth")
    assert "d/0.png" in run_cli("search", "d/0.png", "--gallery", "g.db", "-k", 1).splitlines()[2]


def test_index_reports_unreadable_files_and_stores_the_rest(run_index):
    Path("d/broken.jpg").write_text("corrupt")
    Path("d/dangling.jpg").symlink_to("missing/image.jpg")
    output = run_index("d", fails=True)
    assert "broken.jpg: not an image" in output
    assert "dangling.jpg: cannot read" in output
    assert len(Gallery("g.db")) == 6


@pytest.mark.parametrize("state", ["empty file", "no entries", "invalid layout"])
def test_index_resumes_after_a_failed_first_run(state, run_cli, run_directory, monkeypatch):
    monkeypatch.setattr(pretrained, "DEFAULT_MODEL", str(run_directory / "model.pth"))
    write_random_images("d", ["door/0.png"])
    match state:
        case "empty file":
            Path("g.db").touch()
        case "no entries":
            Gallery("g.db", create=True).close()
        case "invalid layout":
            run_cli("index", "d", "--gallery", "g.db", "--layout", "{camera}/{track}/*", fails=True)
    assert "1 added" in run_cli("index", "d", "--gallery", "g.db", "--layout", "{camera}/*")


@pytest.mark.parametrize("arguments", [("",), ("--remove", ""), ("--remove", "d/ann", ""), ("d", "--tag", "a=")])
def test_index_rejects_an_empty_path_or_tag(arguments, run_index):
    with pytest.raises(SystemExit, match="2"):
        run_index(*arguments)


@pytest.mark.parametrize("flag", ["--layout", "--camera", "--track", "--time", "--recording"])
def test_index_rejects_an_empty_value(flag, run_index):
    assert "''" in run_index("d", flag, "", fails=True)


def test_index_reads_layouts_tables_and_flags(run_index):
    write_random_images("site", ["door/7/20270131_120000_a.png", "hall/7/2027-02-01T09-00-00_b.png"])
    Path("d.csv").write_text(
        "Night shift\nFile;Cam;Track ID;Timestamp;Note\nd/cy/0.png;roof;9;2027-03-01 08:00;<b>\n\n"
    )
    run_index("site")
    assert "0 added, 2 unchanged" in run_index("site", "--layout", "{camera}/{track}/{time}_{tag:kind}")
    run_index("d.csv")
    run_index("d/ann/0.png", "--camera", "yard", "--tag", "kind=b")
    assert read_metadata(camera="roof") == [("roof", "9", datetime(2027, 3, 1, 8), {"note": "<b>"})]
    assert read_metadata(track="007", until="2027-02-01") == [("door", "7", datetime(2027, 1, 31, 12), {"kind": "a"})]
    assert [row[0] for row in read_metadata(tags={"kind": "b"})] == ["hall", "yard"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bad.csv"], "bad.csv, line 3"),
        (["d", "--layout", "{camera}/{time}/*"], "{camera}/{time}/*"),
        (["--camera", "door"], "haa forget"),
        (["missing"], "missing: no such file"),
    ],
)
def test_index_rejects_invalid_input(arguments, cause, run_index):
    Path("bad.csv").write_text("path,time\nd/cy/0.png,2027-01-01\nd/cy/1.png,3/4/27\n")
    assert cause in run_index(*arguments, fails=True)
