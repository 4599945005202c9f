"""The facade: opening, the model binding and concurrent use."""

import shutil
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

from haa_plugin import Extractor, Gallery, HAAError
from helpers import make_clustered_features, run_subprocess

WRITER_SCRIPT = """
import sys, numpy as np
from haa_plugin import Gallery
gallery = Gallery("g.db", create=True)
for batch in range(100_000):
    gallery.add_features([f"other {batch} {n}" for n in range(50)], np.full((50, 64), batch), fingerprint="x")
    print(batch, flush=True)
"""
TORCH_FREE_SCRIPT = """
import sys, numpy as np
from haa_plugin import Gallery
from haa_plugin.cli import main
gallery = Gallery("g.db", create=True)
gallery.add_features("abc", np.eye(3), fingerprint="x", camera=1, track=[1, 1, 2])
gallery.search_features([1, 0, 0], camera=1, tracklets=True)
main(["forget", "--gallery", "g.db", "--track", "1"])
print("torch" in sys.modules)
"""


def test_gallery_does_not_import_torch():
    assert run_subprocess(sys.executable, "-c", TORCH_FREE_SCRIPT).split()[-1] == "False"


def test_reader_follows_another_connection(gallery, image_paths):
    first_path, second_path, third_path, *_ = image_paths
    reader = Gallery("g.db")
    assert gallery.add(first_path.parent) == (8, 0)
    assert gallery.add("photos") == (0, 8)
    assert reader.search(first_path, 1)[0][0].path == str(first_path)
    shutil.copy(first_path, second_path)
    third_path.unlink()
    assert gallery.add("photos") == (1, 6)
    assert gallery.prune() == 1
    assert gallery.remove(first_path) == 1
    assert reader.search(first_path, 1)[0][0].path == str(second_path)
    assert len(reader) == 6
    assert gallery.remove("photo") == 0
    assert gallery.remove("photos") == 6
    assert reader.search(first_path) == [[]]


def test_gallery_rejects_another_model(gallery, image_paths, weights_paths, build_tiny_model):
    gallery.add(image_paths)
    for model in (build_tiny_model(), weights_paths[1], Extractor(weights_paths[0], input_size=(32, 32))):
        with pytest.raises(HAAError, match="another model"):
            Gallery("g.db", model)
    with pytest.raises(HAAError, match=r"another model.*expected fingerprint"):
        Gallery("g.db").add_features(["x"], np.ones((1, 32)), fingerprint="other")
    with pytest.raises(HAAError, match="expected 32 dimensions, got 5"):
        gallery.search_features(np.ones(5))


@pytest.mark.parametrize(
    ("name", "cause"), [("g.db", "needs a newer"), ("other.db", "not a gallery"), ("notes.txt", "not a database")]
)
def test_gallery_rejects_other_files_unchanged(name, cause, gallery):
    for path, statement in (("g.db", "PRAGMA user_version = 4"), ("other.db", "CREATE TABLE notes (x)")):
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(statement)
    Path("notes.txt").write_text("keep me " * 99)
    content = Path(name).read_bytes()
    with pytest.raises(HAAError, match=f"{name}: .*{cause}"):
        Gallery(name, create=True)
    assert Path(name).read_bytes() == content


@pytest.mark.parametrize("features", [[[np.nan, 1]], [[1e39, 1]], np.ones((1, 1, 2)), [["a", "b"]], [[]]])
def test_add_features_rejects_malformed_features(features, gallery):
    with pytest.raises(HAAError, match="features must be"):
        gallery.add_features(["a"], features, fingerprint="x")


def test_features_can_be_tensors(build_gallery):
    features = torch.eye(3, dtype=torch.bfloat16, requires_grad=True)
    assert build_gallery(features).search_features(features[1])[0][0].path == "1"


def test_threads_share_a_gallery(build_gallery):
    features = make_clustered_features(20, 1, 140)[1]
    gallery = build_gallery(features[:100])

    def add_and_search(index):
        gallery.add_features([index], features[index], fingerprint="x")
        return int(gallery.search_features(features[index], 1)[0][0].path)

    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(add_and_search, range(100, 140))) == list(range(100, 140))


def test_second_writer_and_sigkill_lose_no_committed_entry():
    with subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT], stdout=subprocess.PIPE, text=True) as writer:
        try:
            committed_batches = [writer.stdout.readline()]
            gallery = Gallery("g.db")
            for index in range(5):
                gallery.add_features([f"main {index}"], np.full((1, 64), -1 - index), fingerprint="x")
            time.sleep(0.05)
        finally:
            writer.kill()
        committed_batches += writer.stdout.readlines()
    paths = set(Gallery("g.db").paths())
    assert {f"main {index}" for index in range(5)} | {f"other {int(batch)} 49" for batch in committed_batches} <= paths
    assert len(paths) % 50 == 5
    assert gallery.storage.database.read_value("PRAGMA integrity_check") == "ok"
