"""The approximate index and its cache file."""

import os
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from haa_plugin import Gallery
from helpers import make_clustered_features

pytestmark = pytest.mark.usefixtures("small_approximate_index")
QUERIES, FEATURES, *_ = make_clustered_features(150, 50, 2000, dim=32, noise=0.5)
NEAREST_ROWS = cdist(QUERIES, FEATURES).argsort(1)[:, :10]
CACHE_PATH = Path("g.db.faiss")


def search_rows(queries, top=10):
    with Gallery("g.db", approximate=True) as gallery:
        return [[int(match.path) for match in matches] for matches in gallery.search_features(queries, top)]


@pytest.fixture
def gallery(build_gallery):
    gallery = build_gallery(FEATURES, approximate=True)
    gallery.load()
    return gallery


def test_approximate_search_has_high_recall(gallery):
    assert np.mean([np.isin(*pair) for pair in zip(search_rows(QUERIES), NEAREST_ROWS, strict=True)]) >= 0.95


def test_intact_cache_is_reused(gallery):
    inode = CACHE_PATH.stat().st_ino
    search_rows(QUERIES[0])
    assert CACHE_PATH.stat().st_ino == inode


def test_stale_cache_is_updated(gallery):
    stale_content = CACHE_PATH.read_bytes()
    gallery.add_features(["9999"], QUERIES[:1], fingerprint="x")
    gallery.remove(str(NEAREST_ROWS[0, 0]))
    CACHE_PATH.write_bytes(stale_content)
    assert search_rows(QUERIES[0], 2) == [[9999, NEAREST_ROWS[0, 1]]]


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: b"corrupt",
        lambda content: content[:-1],
        lambda content: content[:5000] + bytes(9000) + content[14000:],
        lambda content: content[:-30000] + bytes([content[-30000] ^ 1]) + content[-29999:],
    ],
)
def test_corrupt_cache_is_rebuilt(corrupt, gallery):
    content = CACHE_PATH.read_bytes()
    CACHE_PATH.write_bytes(corrupt(content))
    search_rows(QUERIES[0])
    assert CACHE_PATH.read_bytes() == content


def test_cache_retains_nothing_of_a_removed_entry(gallery):
    content = CACHE_PATH.read_bytes()
    gallery.add_features(["9998", "9999"], QUERIES[:2], fingerprint="x")
    assert search_rows(QUERIES[1], 1) == [[9999]]
    gallery.remove(["9998", "9999"])
    assert CACHE_PATH.read_bytes() == content


def test_quantizer_ranges_are_not_feature_values(gallery):
    content = CACHE_PATH.read_bytes()
    assert not any(minimum.tobytes() in content for minimum in FEATURES.min(0).astype("<f4"))


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_cache_has_the_mode_of_the_gallery(mode, is_cached, gallery):
    if not is_cached:
        CACHE_PATH.unlink()
    os.chmod("g.db", mode)
    search_rows(QUERIES[0])
    assert CACHE_PATH.stat().st_mode & 0o777 == mode
