"""`haa search`."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest

from haa_plugin import Gallery
from haa_plugin.io.image import read_image
from haa_plugin.visualization.html import encode_thumbnail
from helpers import write_random_images
from videos import decode_all_frames, write_tracks, write_video

QUERY = "site/b/2/0.png"


@pytest.fixture
def run_search(run_cli, run_directory):
    write_random_images("site", [f"{camera}/{track}/{n}.png" for camera in "ab" for track in "12" for n in range(3)])
    with Gallery("g.json", shutil.copy(run_directory / "model.pth", "model.npz")) as gallery:
        gallery.add("site", layout="{camera}/{track}/*", tags={"note": "<b>"})
    return lambda *arguments, fails=False: run_cli("search", *arguments, "--gallery", "g.json", fails=fails)


def test_search_by_tracklet(run_search):
    (result,) = json.loads(run_search("site/b/2", "--tracklets", "--format", "json"))
    best = result["matches"][0]
    assert (len(result["matches"]), best["camera"], best["track"], best["frames"]) == (4, "b", "2", 3)


def test_search_by_stored_track_writes_csv_without_it(run_search):
    run_search("--query-track", 2, "--query-camera", "b", "--out", "matches.csv")
    rows = list(csv.DictReader(Path("matches.csv").read_text().splitlines()))
    assert sorted((row["camera"], row["track"]) for row in rows) == [("a", "1"), ("a", "2"), ("b", "1")]
    assert (rows[0]["query"], rows[0]["rank"], rows[0]["frames"]) == ("camera b, track 2", "1", "3")
    assert "2 tracklets have track" in run_search("--query-track", 2, fails=True)
    assert "either" in run_search(QUERY, "--query-track", 2, fails=True)


def test_page_shows_crops_of_video_and_image_boxes(run_search, run_cli):
    frames = decode_all_frames(write_video("a.mp4", 3))
    write_tracks("a.txt", [(1, 2, 2), (2, 3, 3)])
    Path("boxes.csv").write_text(f"path,x1,y1,x2,y2\n{QUERY},2,4,12,30\n")
    run_cli("index", "a.mp4", "--tracks", "a.txt", "--gallery", "g.json")
    run_cli("index", "boxes.csv", "--gallery", "g.json")
    page = run_search("--query-track", 1, "--query-recording", "a", "--format", "html")
    for crop in (frames[1][8:88, 4:36], frames[2][8:88, 44:76]):
        assert encode_thumbnail(crop) in page
    assert encode_thumbnail(read_image(QUERY)[4:30, 2:12]) in run_search(QUERY, "-k", 20, "--format", "html")
    Path("a.mp4").unlink()
    assert run_search("--query-track", 1, "--query-recording", "a", "--format", "html").count("no image") == 2


def test_search_applies_filters(run_search):
    (result,) = json.loads(run_search(QUERY, "--camera", "a", "--track", "002", "--format", "json"))
    assert [(match["camera"], match["track"]) for match in result["matches"]] == [("a", "2")] * 3
    assert "No entry" in run_search(QUERY, "--camera", "cellar")


def test_output_never_replaces_a_gallery_or_an_input(run_search, run_cli):
    assert "is a gallery" in run_search(QUERY, "--out", "./g.json", fails=True)
    assert "reads it" in run_cli("extract", QUERY, "--weights", "model.npz", "--out", "model.npz", fails=True)
    assert len(Gallery("g.json").search(QUERY)[0]) == 10


def test_file_names_and_tags_stay_text(run_search, run_cli):
    special_path = os.path.abspath(shutil.copy(QUERY, os.fsdecode(b'site/<b onclick="x">\x1b[31m\xff.png')))
    assert "1 added" in run_cli("index", special_path, "--gallery", "g.json")
    (result,) = json.loads(run_search(QUERY, "-k", 2, "--format", "json"))
    assert {match["path"] for match in result["matches"]} == {os.path.abspath(QUERY), special_path}
    table = run_search(QUERY, "--rerank")
    assert "\x1b" not in table
    assert table.count(os.path.abspath("site")) == 10
    run_search(special_path, "--out", "page.html")
    page = Path("page.html").read_text()
    assert "<b onclick" not in page
    assert "&lt;b onclick" in page
    assert "note &lt;b&gt;" in page
    assert "1 removed; 12 images" in run_cli("index", "--gallery", "g.json", "--remove", special_path)


def test_search_does_not_create_a_gallery(run_cli):
    write_random_images(".", ["query.png"])
    assert "no such gallery" in run_cli("search", "query.png", "--gallery", "typo.db", fails=True)
    assert not Path("typo.db").exists()
