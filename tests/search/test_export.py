"""Exported files, read back with other libraries."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from pyarrow import parquet

from haa_plugin import Gallery, HAAError

FEATURES = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)


def read_columns(path):
    if path.endswith(".parquet"):
        return parquet.read_table(path).to_pydict()
    if path.endswith(".npz"):
        return {name: values.tolist() for name, values in np.load(path).items()}
    header, *rows = csv.reader(Path(path).read_text().splitlines())
    columns = {name: [row[index] for row in rows] for index, name in enumerate(header)}
    return columns | {"feature": list(map(json.loads, columns["feature"]))}


@pytest.mark.parametrize("path", ["out.parquet", "out.npz", "out.csv"])
def test_export_contains_features_and_metadata(path, build_gallery):
    metadata = {"camera": list("aab"), "track": [2**64 - 1, None, 1], "time": "2027-01-31T09:30Z", "tags": {"n": 1}}
    assert build_gallery(FEATURES, **metadata).export_entries(path, camera="a") == 2
    columns = read_columns(path)
    assert columns["feature"] == FEATURES[:2].tolist()
    assert columns["path"] == ["0", "1"]
    assert [value or None for value in columns["track"]] == [str(2**64 - 1), None]
    assert columns["time"][0] == "2027-01-31T09:30:00+00:00"
    assert json.loads(columns["tags"][0]) == {"n": 1}


@pytest.mark.parametrize("path", ["out.parquet", "out.npz", "out.csv"])
def test_export_of_an_empty_gallery_has_no_rows(path):
    Gallery("g.db", create=True).export_entries(path)
    assert read_columns(path)["path"] == []


@pytest.mark.parametrize(("path", "cause"), [("out.txt", "extension must be"), ("g.csv", "is a gallery")])
def test_export_rejects_output_path(path, cause):
    with pytest.raises(HAAError, match=cause):
        Gallery("g.csv", create=True).export_entries(path)
