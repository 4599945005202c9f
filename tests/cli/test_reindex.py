"""`haa reindex`."""

import os

import haa_plugin
from helpers import write_random_images


def test_reindex_moves_a_directory_and_changes_the_model(run_cli, run_directory):
    write_random_images("old", ["0.png", "1.png"])
    run_cli("index", "old", "--gallery", "g.db", "--weights", run_directory / "model.pth")
    haa_plugin.save_model(haa_plugin.load_model(run_directory / "model.pth", feature="global"), "new.pth")
    os.rename("old", "new")
    output = run_cli("reindex", "--gallery", "g.db", "--move", "old", "new", "--weights", "new.pth")
    assert "2 entries embedded" in output
    assert os.path.abspath("new/1.png") in run_cli("search", "new/0.png", "--gallery", "g.db", "--weights", "new.pth")


def test_reindex_requires_a_change(run_cli):
    assert "pass --weights" in run_cli("reindex", "--gallery", "g.db", fails=True)
