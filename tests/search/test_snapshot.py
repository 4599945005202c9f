"""Incremental updates of the in-memory state."""

from pathlib import Path

import numpy as np
import pytest

from haa_plugin import Gallery
from haa_plugin.search import schema
from haa_plugin.search.storage import Storage


@pytest.mark.parametrize("max_change_count", [1, 100])
def test_updated_snapshot_equals_a_new_one(max_change_count, build_gallery, monkeypatch):
    statements = [text.replace(str(schema.MAX_CHANGE_COUNT), str(max_change_count)) for text in schema.FINAL_STATEMENTS]
    monkeypatch.setattr(schema, "FINAL_STATEMENTS", statements)
    rng = np.random.default_rng(0)
    features = rng.normal(size=(90, 8))
    reader = build_gallery(features[:60], track=np.arange(60) % 9, camera=1)
    writer = Gallery("g.db")
    for step in range(40):
        rows = rng.choice(90, 2, replace=False)
        features[rows[: step % 3]] += 1  # replaces an entry; an equal feature only updates its metadata
        metadata = {"camera": step % 2, "track": rng.integers(-1, 4, 2), "tags": {"shift": "abb"[step % 3]}}
        (writer if step % 4 else reader).add_features(rows, features[rows], fingerprint="x", **metadata)
        if step == 30:
            writer.remove(track=2)
        with Gallery("g.db") as new_reader:
            for options in ({}, {"camera": 1, "tags": {"shift": "b"}}):
                for tracklets in (True, False)[: 1 + step // 10]:
                    actual, expected = (
                        gallery.search_features(features[0], 99, tracklets=tracklets, **options)
                        for gallery in (reader, new_reader)
                    )
                    assert actual == expected


@pytest.mark.parametrize("name", ["new", "7"])
@pytest.mark.parametrize(("approximate", "tracklets"), [(False, False), (True, False), (False, True)])
def test_search_after_add_reloads_nothing(
    name, approximate, tracklets, build_gallery, small_approximate_index, monkeypatch
):
    features = np.random.default_rng(0).normal(size=(1501, 16))
    gallery = build_gallery(features[:1500], approximate, camera=1, track=np.arange(1500) // 2)
    gallery.search_features(features[0], camera=1, tracklets=tracklets)
    cache_times = [path.stat().st_mtime_ns for path in Path().glob("*.faiss")]
    row_counts = []
    for method_name in ("read_ids", "read_columns", "read_features"):

        def count_rows(*arguments, method=getattr(Storage, method_name), **options):  # noqa: B008
            rows = method(*arguments, **options)
            rows = rows if isinstance(rows, np.ndarray) else list(rows)
            row_counts.append(len(rows))
            return rows

        monkeypatch.setattr(Storage, method_name, count_rows)
    Gallery("g.db").add_features([name], features[1500], fingerprint="x", camera=1, track=3)
    assert gallery.search_features(features[1500], camera=1, tracklets=tracklets)[0][0].path == name
    assert sum(row_counts) < 400
    assert [path.stat().st_mtime_ns for path in Path().glob("*.faiss")] == cache_times
