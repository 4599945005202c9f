"""The table, JSON and page of a search."""

import json
import re

import numpy as np
import pytest
from browser import CHROMIUM, dump_dom

from haa_plugin.search.matching import Match
from haa_plugin.verification.rule import Rule
from haa_plugin.visualization import matches

RULE = Rule(0.7, 0.01, 3, "300 people", borrowed=True, extrapolated=False, reject_threshold=1.3)


@pytest.fixture
def results():
    rows = [("<b>.png", 0.5, True), ("b.png", 1.0, None), ("c.png", 1.5, False)]
    return {"q.png": [Match(path=path, distance=distance, same=same, rule=RULE) for path, distance, same in rows]}


def test_table_names_three_decisions(results):
    assert [line.split()[2] for line in matches.format_table(results).splitlines()[2:5]] == ["yes", "undecided", "no"]


def test_table_names_packaged_calibration(results):
    assert "the model's own calibration" in matches.format_table(results)


def test_json_names_three_decisions(results):
    rows = json.loads(matches.format_json(results))[0]["matches"]
    assert [(row["same"], row["decision"]) for row in rows] == [(True, "yes"), (None, "undecided"), (False, "no")]


@pytest.mark.parametrize("label", ["✓ same", "undecided", "different"])
def test_page_names_three_decisions(results, label):
    assert f"<small>{label}</small>" in matches.render_search_page(
        results, {"q.png": "q.png"}, lambda _: [], rerank=False
    )


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_page_shows_crops_without_overflow_in_browser():
    match = Match(path="<img src=x>.mp4", distance=0.5, box=(0, 0, 20, 40), frame_index=3, camera="door" * 30)
    crop = np.zeros((40, 20, 3), np.uint8)
    page = matches.render_search_page({"track": [match] * 9}, {"track": match}, lambda _: [crop] * 10, rerank=False)
    probe = """<script>onload = () => document.title = JSON.stringify({
        widths: [...document.images].map(image => image.naturalWidth),
        overflows: document.documentElement.scrollWidth > innerWidth})</script>"""
    title = re.search(r"<title>(.*)</title>", dump_dom(page, probe, 500))[1]
    assert json.loads(title) == {"widths": [80] * 10, "overflows": False}


def test_page_escapes_file_names(results):
    assert "<b>" not in matches.render_search_page(results, {"q.png": "q.png"}, lambda _: [], rerank=False)
