"""Ranking, decisions and files that changed after they were added."""

import shutil

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from torchreid.utils import re_ranking

from haa_plugin import Gallery, HAAError, calibrate
from helpers import make_clustered_features, write_random_images

QUERIES, FEATURES, *_ = make_clustered_features(20, 9, 300)


def get_rows(results):
    return [[int(match.path) for match in matches] for matches in results]


def create_identities(count, seed, image_count):
    rng = np.random.default_rng(seed)
    pids = np.arange(count).repeat(image_count)
    features = rng.normal(size=(count, 32))[pids] + 0.4 * rng.normal(size=(len(pids), 32))
    return features / np.linalg.norm(features, axis=1, keepdims=True), pids


def test_search_is_exact(build_gallery):
    gallery = build_gallery(FEATURES)
    distances = cdist(QUERIES, FEATURES)
    results = gallery.search_features(QUERIES, 7)
    assert get_rows(results) == distances.argsort(1)[:, :7].tolist()
    assert [match.distance for match in results[0]] == pytest.approx(np.sort(distances[0])[:7], rel=1e-5)
    assert len(gallery.search_features(QUERIES[0], 999)[0]) == 300


def test_reranking_equals_torchreid(build_gallery):
    query = QUERIES[:1]
    distances = re_ranking(*(cdist(*pair, "sqeuclidean") for pair in ((query, FEATURES), [query] * 2, [FEATURES] * 2)))
    results = build_gallery(FEATURES).search_features(query, 5, rerank=True)
    assert get_rows(results) == distances.argsort(1)[:, :5].tolist()


def test_decisions_use_the_site_calibration_and_the_gallery_size(build_gallery):
    features = create_identities(400, seed=1, image_count=3)[0]
    gallery = build_gallery(features[np.arange(1200) % 3 > 0])
    assert gallery.search_features(features[0])[0][0].same is None
    gallery.calibrate(calibrate(*create_identities(300, seed=2, image_count=4)))
    mated_decisions, non_mated_decisions = (
        [matches[0].same is True for matches in gallery.search_features(queries, 1, false_match_rate=0.1)]
        for queries in (features[::6], create_identities(200, seed=3, image_count=1)[0])
    )
    assert np.mean(mated_decisions) > 0.85
    assert np.mean(non_mated_decisions) < 0.12
    assert gallery.search_features(features[0], rerank=True)[0][0].rule.gallery_size == 800
    with pytest.raises(HAAError, match="another model"):
        gallery.calibrate(calibrate(*create_identities(60, seed=2, image_count=4), fingerprint="other"))


@pytest.mark.parametrize("is_query_blank", [False, True])
def test_blank_image_is_never_the_same_identity(is_query_blank, gallery, synthetic_images, extractor):
    blank_image = np.zeros((128, 64, 3), np.uint8)
    gallery.calibrate(calibrate(*create_identities(300, 2, 4), fingerprint=extractor.fingerprint))
    gallery.add(synthetic_images.images[:8])
    assert gallery.search(synthetic_images.images[0])[0][0].same is True
    if is_query_blank:
        gallery.add_features(["blank"], extractor(blank_image), fingerprint=extractor.fingerprint)
        match = gallery.search(blank_image)[0][0]
    else:
        gallery.add(blank_image)
        match = gallery.search_features(extractor(blank_image))[0][0]
    assert match.distance == pytest.approx(0, abs=1e-4)
    assert match.same is not True


def test_overwritten_files_are_ranked_by_their_current_content(gallery, extractor, tmp_path):
    write_random_images("photos", [f"{index}.png" for index in range(24)])
    gallery.add("photos")
    paths = gallery.paths()
    nearest_paths = [match.path for match in gallery.search(paths[0], 13)[0]]
    write_random_images(".", nearest_paths[1:12])
    (tmp_path / nearest_paths[12]).write_text("corrupt")
    paths.remove(nearest_paths[12])
    query = extractor.compute_features(paths[0])
    expected = dict(zip(paths, cdist(query, extractor.compute_features(paths))[0], strict=True))
    (matches,) = Gallery("g.db").search_features(query, 24)
    assert {match.path: match.distance for match in matches} == pytest.approx(expected, abs=0.05)
    assert [match.path for match in gallery.search(paths[0], 2)[0]] == sorted(expected, key=expected.get)[:2]


def test_overwritten_file_has_no_metadata_before_it_is_added_again(gallery, image_paths):
    gallery.add(image_paths[:3], camera="vault", track=7, tags={"name": "ann"})
    shutil.copy(image_paths[7], image_paths[0])
    match = gallery.search(image_paths[7])[0][0]
    assert (match.path, match.camera, match.track, match.tags) == (str(image_paths[0]), None, None, {})
    assert len(gallery.search(image_paths[7], camera="vault")[0]) == 2
    assert [match.frames for match in gallery.search_tracklet(image_paths[7])] == [2]
