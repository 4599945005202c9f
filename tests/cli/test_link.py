"""``haa link``, and its files."""

import csv
import json
import re
import shutil
from pathlib import Path

import motmetrics
import pytest
import torch
from browser import CHROMIUM, dump_dom

import haa_plugin
from helpers import TINY, update_bn_statistics
from videos import write_tracks, write_video

PROBE = """<script>addEventListener("load", () => document.title = JSON.stringify({
  crops: [...document.querySelectorAll(".identity")].map(row => row.querySelectorAll("img").length),
  broken: [...document.images].filter(image => !image.naturalWidth).length,
  injected: document.querySelectorAll("marquee").length,
  overflow: document.documentElement.scrollWidth > innerWidth,
  bars: [...document.querySelectorAll("#identity-1 .bar")].map(bar =>
    [bar.offsetLeft, bar.offsetWidth].map(pixels => Math.round(10 * pixels / bar.parentNode.clientWidth))),
}))</script>"""
SECOND_CAMERA = '="><marquee>'


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    """A gallery of one video as two cameras, six seconds apart. The second counts frames from 0 and renames tracks."""
    directory = tmp_path_factory.mktemp("link")
    torch.manual_seed(0)
    model = haa_plugin.build_model("resnet18_global", pretrained=False, **TINY)
    haa_plugin.save_model(update_bn_statistics(model, torch.randn(16, 3, 64, 32)), directory / "model.pth")
    shutil.copy(write_video(directory / "a.mp4", 41), directory / "b.mp4")
    write_tracks(directory / "a.txt", [(1, 1, 41), (2, 11, 30)])
    rows = [f"{frame},9,4,8,32,80,0.5\n" for frame in range(41)]
    (directory / "b.csv").write_text(
        "frame,track_id,left,top,width,height,conf\n" + "".join(rows) + "5,-1,90,8,32,80,1"
    )
    extractor = haa_plugin.Extractor(directory / "model.pth", precision="fp32")
    with haa_plugin.Gallery(directory / "g.db", extractor) as gallery:
        for name, tracks, camera, second in [("a", "a.txt", "a", 0), ("b", "b.csv", SECOND_CAMERA, 6)]:
            start_time = f"2027-01-31T09:30:0{second}+01:00"
            gallery.add_video(
                directory / f"{name}.mp4", directory / tracks, camera=camera, start_time=start_time, crops_per_track=2
            )
    return directory


@pytest.fixture
def run_link(source_directory, run_cli):
    shutil.copy(source_directory / "g.db", "g.db")
    return lambda *arguments, **options: run_cli("link", "--gallery", "g.db", *arguments, **options)


def read_rows():
    with open("out.csv") as file:
        return list(csv.DictReader(file))


def test_link_writes_each_tracklet_with_its_full_track_span(run_link):
    assert "3 tracklets, 2 identities" in run_link("--out", "out.csv")
    rows = read_rows()
    assert [(row["identity_id"], row["camera"], row["track"]) for row in rows] == [
        ("1", "a", "1"), ("1", f"'{SECOND_CAMERA}", "9"), ("2", "a", "2"),
    ]  # fmt: skip
    assert (rows[2]["first_frame"], rows[2]["last_frame"]) == ("11", "30")
    assert (rows[2]["start_time"], rows[2]["end_time"]) == (
        "2027-01-31T09:30:01.000+01:00",
        "2027-01-31T09:30:02.900+01:00",
    )


def test_link_prints_the_rows_without_an_output_file(run_link):
    assert re.search(r"^ +2  a:2$", run_link(), re.MULTILINE)


def test_link_warns_that_the_packaged_threshold_was_not_measured_for_another_model(run_link):
    assert "was not measured for this model" in run_link()
    assert "was not measured for this model" not in run_link("--threshold", "0.9")


def test_link_writes_tracks_that_py_motmetrics_reads(run_link):
    name = f"{SECOND_CAMERA}:9"
    run_link("--tracks-out", "linked", "--different", "a:1", name, "--different", "a:2", name)
    table = motmetrics.io.loadtxt("linked/b.txt")
    assert table.index.tolist() == [(frame, 3) for frame in range(1, 42)]
    assert Path("linked/b.txt").read_text().startswith("1,3,4,8,32,80,0.5,-1,-1,-1\n")


def test_link_omits_forgotten_tracks(run_link, run_cli):
    run_link()
    run_cli("forget", "--gallery", "g.db", "--identity", "2")
    run_link("--tracks-out", "linked")
    assert {line.split(",")[1] for line in Path("linked/a.txt").read_text().splitlines()} == {"1"}


def test_link_refuses_to_overwrite_an_indexed_track_file(run_link, source_directory):
    assert "a.txt: is an indexed track file" in run_link("--tracks-out", source_directory, fails=True)


def test_link_reads_travel_times(run_link):
    Path("travel.csv").write_text('Walking times\n\nFrom;To;Seconds\na;"=""><marquee>";3,5\n')
    assert "3 identities" in run_link("--travel-times", "travel.csv")


def test_link_prints_idf1_for_the_labeled_tracklets(run_link):
    Path("labels.csv").write_text("Track ID,Person\n1,Ann\n2,Ann\n9,Ann\n")
    assert "IDF1 0.667, pair precision 1.000, pair recall 0.333 on 3" in run_link("--labels", "labels.csv")


def test_link_prints_idf1_for_person_tags(run_cli):
    with haa_plugin.Gallery("g.db", create=True) as gallery:
        tags = [{"person": pid} for pid in (5, 6, -1)]
        gallery.add_features(range(3), [[1, 0], [1, 0], [0, 1]], fingerprint="x", camera=[1, 2, 3], tags=tags)
    assert "IDF1 0.500, pair precision 0.000, pair recall 1.000 on 2" in run_cli("link", "--gallery", "g.db")


@pytest.mark.parametrize(
    ("flag", "content", "message"),
    [
        ("--travel-times", "from,to,seconds\na,a,5", "line 2: from and to must be two cameras"),
        ("--travel-times", "from,to,seconds\na,b,-5", "line 2: seconds must be >= 0"),
        ("--travel-times", "from,to,seconds\na,b,5\na,b,6", "line 3: a to b was listed earlier"),
        ("--travel-times", "from,to,seconds\na,lobby,5", "camera 'lobby'"),
        ("--labels", "camera,track,person\na,7,Ann", "line 2: camera 'a', track '7' must select one tracklet, got 0"),
        ("--labels", "track,person\n1,Ann\n1,Bo", "line 3: a:1 was listed earlier"),
    ],
)
def test_link_rejects_a_malformed_file_and_stores_nothing(run_link, flag, content, message):
    Path("input.csv").write_text(content)
    assert message in run_link(flag, "input.csv", fails=True)
    assert "keep their identity" not in run_link()


@pytest.mark.skipif(not CHROMIUM, reason="no Chromium")
@pytest.mark.parametrize("width", [1300, 500])
def test_identity_page_renders_in_a_browser(run_link, width):
    run_link("--report", "page.html")
    dom = dump_dom(Path("page.html").read_text(), PROBE, width)
    expected = {"crops": [2, 1], "broken": 0, "injected": 0, "overflow": False, "bars": [[0, 4], [6, 4]]}
    assert json.loads(re.search(r"<title>(.*?)</title>", dom)[1]) == expected


def test_identity_page_says_when_it_is_truncated(run_link, monkeypatch):
    monkeypatch.setattr("haa_plugin.visualization.identities.MAX_CROP_COUNT", 2)
    run_link("--report", "page.html")
    page = Path("page.html").read_text()
    assert "Only the 1 identities" in page
    assert page.count("<img") == 2
