"""``haa demo``."""

import csv
import json
from functools import partial
from pathlib import Path

import haa_plugin
from haa_plugin.cli import demo


def test_demo_trains_evaluates_and_reports(run_cli, monkeypatch):
    train_small_model = partial(haa_plugin.train, max_epoch=3, backbone="test_resnet", dim=128, lr=0.005)
    monkeypatch.setattr(demo, "train", train_small_model)
    monkeypatch.setattr(demo, "generate_synthetic_dataset", partial(demo.generate_synthetic_dataset, train=32, test=10))
    monkeypatch.setattr(demo, "run_video_demo", lambda directory: None)
    output = run_cli("demo", "--out", "demo")
    assert all(f"\n  {row} " in output for row in ("global", "head-shoulder", "fused"))
    assert json.loads(Path("demo/metrics.json").read_text())["drawn_people"]["mAP"] > 0.45  # chance is 0.14
    assert Path("demo/report.html").exists()


def test_video_demo_links_tracks_across_cameras(monkeypatch):
    monkeypatch.setattr(demo, "IDENTITY_COUNT", 3)
    monkeypatch.setattr(demo, "CROPS_PER_TRACK", 2)
    monkeypatch.setattr(demo, "write_synthetic_video", partial(demo.write_synthetic_video, duration_seconds=1.2))
    demo.run_video_demo(Path("demo"))
    rows = list(csv.DictReader(Path("demo/identities.csv").read_text().splitlines()))
    assert len({row["identity_id"] for row in rows}) < len(rows) == 9
    assert Path("demo/identities.html").read_text().count("<img") == 9
    assert Path("demo/search.html").read_text().count("<img") == 6
