"""The HTML evaluation report, as text and in a browser."""

import json
import re
import shutil
from pathlib import Path

import pytest
from browser import CHROMIUM, dump_dom

import haa_plugin
from haa_plugin.cli import main
from helpers import update_bn_statistics

PROBE = """<script>addEventListener("load", () => document.title = JSON.stringify({
  images: document.images.length,
  broken: [...document.images].filter(image => !image.naturalWidth).length,
  injected: document.querySelectorAll("marquee").length,
  overflow: document.documentElement.scrollWidth > innerWidth,
  borders: [".right img", ".wrong img"].map(kind => getComputedStyle(document.querySelector(kind)).borderStyle),
}))</script>"""


@pytest.fixture(scope="module")
def page(run_directory, dataset_root, tmp_path_factory):
    """The report of a run, on queries whose file names contain HTML."""
    directory = tmp_path_factory.mktemp("report")
    shutil.copytree(dataset_root / "drawn_people", directory / "drawn_people")
    for path in (directory / "drawn_people/query").iterdir():
        path.rename(path.with_stem(path.stem + '"><marquee>'))
    assert main(["report", str(run_directory), "--root", str(directory), "--out", str(directory / "report.html")]) == 0
    return (directory / "report.html").read_text()


def test_report_shows_the_recorded_map(page, run_directory):
    expected = json.loads((run_directory / "metrics.json").read_text())["drawn_people"]["mAP"]
    actual = float(re.search(r"<th>everyone</th><td>12</td><td><strong>([\d.]+)", page)[1])
    assert actual == pytest.approx(100 * expected, abs=0.5)


def test_report_has_every_section(page):
    expected = ["in black", "the rest", "CMC", "Training losses", "Best queries", "Worst queries", "head-shoulder box"]
    expected += ["attention", "fusion weights", "✓ correct", "✗ wrong", "impostor pairs"]
    assert [text for text in expected if text not in page] == []


def test_report_escapes_file_names(page):
    assert "&lt;marquee&gt;" in page
    assert "<marquee>" not in page


def test_report_is_self_contained(page):
    assert {source.split(":")[0] for source in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data"}


@pytest.mark.skipif(not CHROMIUM, reason="no Chromium")
@pytest.mark.parametrize("width", [1300, 500])
def test_report_renders_in_a_browser(page, width):
    dom = dump_dom(page, PROBE, width)
    actual = json.loads(re.search(r"<title>(.*?)</title>", dom)[1])
    assert actual == {"images": 12 * 13, "broken": 0, "injected": 0, "overflow": False, "borders": ["solid", "dashed"]}


def test_report_draws_losses_with_distinct_colors_and_a_visible_legend(page):
    chart = re.search(r'<svg[^>]*"Training losses">.*?</svg>', page, re.DOTALL)[0]
    legend = {name: int(x) for x, name in re.findall(r'<text x="(\d+)" y="36">(\w+)<', chart)}
    assert legend.keys() == {"identity", "triplet", "circle", "clothing"}
    assert max(legend.values()) < 340
    assert len(set(re.findall(r'<g fill="none" stroke="(#\w+)"', chart))) == 4


def test_report_names_the_white_clothing_group(run_directory, dataset_root, run_cli):
    shutil.copytree(dataset_root / "drawn_people", "white_reid")
    run_cli("report", "--weights", run_directory / "model.pth", "--root", ".", "-t", "white_reid")
    page = Path("report.html").read_text()
    assert "<th>in white</th>" in page
    assert "in black" not in page


def test_report_shows_the_stages_of_a_partial_model(dataset_root, build_tiny_model, images, run_cli):
    haa_plugin.save_model(update_bn_statistics(build_tiny_model("pmn_pcb"), images), "model.pth")
    run_cli("report", "--weights", "model.pth", "--root", dataset_root, "-t", "cropmarket1501_s50_o00")
    assert {"joints", "aligned", "completed"} <= set(re.findall(r"<figcaption>(.*?)<", Path("report.html").read_text()))
