"""Selecting entries by their metadata."""

from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from haa_plugin.search import snapshot
from helpers import make_clustered_features


@pytest.mark.parametrize("approximate", [False, True])
def test_filtered_search_equals_search_of_the_subset(approximate, build_gallery, monkeypatch):
    monkeypatch.setattr(snapshot, "MIN_APPROXIMATE_SIZE", 1000)
    queries, features, _, tracks, _, cameras = make_clustered_features(100, 20, 3000, dim=32)
    rows = np.arange(3000)
    times = [datetime(2027, 1, 31) + timedelta(minutes=row) for row in range(3000)]
    tags = [{"night": row % 2} for row in range(3000)]
    gallery = build_gallery(features, approximate, camera=cameras, track=tracks * 1.0, time=times, tags=tags)
    for filters, mask in [
        ({"camera": "01"}, cameras == 1),
        ({"camera": [0, 2], "tags": {"night": "1"}}, (cameras != 1) & (rows % 2 == 1)),
        ({"since": times[100], "until": times[300].isoformat()}, (rows >= 100) & (rows < 300)),
        ({"track": 7, "camera": 2}, (tracks == 7) & (cameras == 2)),
        ({"camera": "roof"}, rows < 0),
    ]:
        expected_rows = rows[mask][cdist(queries, features[mask]).argsort(1)[:, :12]]
        results = gallery.search_features(queries, 12, **filters)
        assert [[int(match.path) for match in matches] for matches in results] == expected_rows.tolist()
    match = gallery.search_features(features[5])[0][0]
    assert (match.camera, match.track, match.time, match.tags) == (cameras[5], tracks[5], times[5], {"night": 1})


@pytest.mark.parametrize("header", ["Consent", "person_id", "ID", "Case No", "case-no", "set", "Black", "tag_shift"])
def test_tag_filter_matches_the_csv_header(header, gallery, image_paths):
    Path("rows.csv").write_text(f"path,{header}\n{image_paths[0]},12\n{image_paths[1]},13\n")
    gallery.add("rows.csv")
    for spelling in (header, header.upper(), header.replace(" ", "_")):
        assert [entry.path for entry in gallery.list_entries(tags={spelling: 12})] == [str(image_paths[0])]


def test_tag_filter_prefers_the_exact_name_to_a_synonym(build_gallery):
    gallery = build_gallery(np.eye(2), tags=[{"id": 1, "person": 2}, {"id": 2, "person": 1}])
    assert [entry.path for entry in gallery.list_entries(tags={"ID": 1})] == ["0"]


def test_older_than_uses_the_time_or_else_the_insertion(build_gallery):
    now = datetime.now(timezone(timedelta(hours=9)))
    gallery = build_gallery(np.eye(3), time=[now - timedelta(days=40), now, None])
    assert gallery.remove(older_than=timedelta(days=30)) == 1
    assert gallery.remove(older_than="0s") == 2
