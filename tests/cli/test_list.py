"""`haa list`."""

import numpy as np
import pytest

from haa_plugin import Gallery


@pytest.fixture(autouse=True)
def gallery():
    with Gallery("g.db", create=True) as gallery:
        gallery.add_features(["a\n", "b"], np.eye(2), fingerprint="x", camera=[0, 1], tags={"shift": "day"})


def test_list_prints_one_line_per_entry(run_cli):
    lines = run_cli("list", "--gallery", "g.db", "--camera", 0).splitlines()
    assert lines == ["a\\n  camera=0  shift=day", "g.db: 1 of 2 entries"]


def test_list_exports(run_cli):
    run_cli("list", "--gallery", "g.db", "--camera", 1, "--out", "out.npz")
    assert np.load("out.npz")["feature"].tolist() == [[0, 1]]
