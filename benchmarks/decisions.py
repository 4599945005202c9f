"""Measure weighted tracklet pooling against the mean: `python benchmarks/decisions.py [WEIGHTS]`.

It needs Market-1501 under `HAA_DATA`. `projects/trained_models/calibrate.py` measures the thresholds.
"""

import sys
from collections.abc import Iterator

import numpy as np

import haa_plugin
from haa_plugin.config.resolver import get_default_root
from haa_plugin.datasets import tracklets
from haa_plugin.datasets.registry import read_splits
from haa_plugin.datasets.samples import get_paths, group_by_identity
from haa_plugin.inference.pooling import pool_features
from haa_plugin.io.image import read_image
from haa_plugin.io.metadata import ImageRecord
from haa_plugin.transforms import corruptions
from haa_plugin.verification.dataset_calibration import get_query_identity_samples

CORRUPTED_FRACTION = 0.3
IDENTITY_STRIDE = 4


def extract_corrupted(extractor: haa_plugin.Extractor, frames: list[ImageRecord]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each corruption's name, and the (N, D) features with `CORRUPTED_FRACTION` of the frames corrupted."""
    clean_features = extractor.compute_features(get_paths(frames))
    rng = np.random.RandomState(0)
    rows = np.flatnonzero(rng.random_sample(len(frames)) < CORRUPTED_FRACTION)
    yield "unchanged", clean_features
    features = clean_features.copy()
    for name, corrupt in {"occluded": corruptions.add_occluder, "dark": corruptions.simulate_night}.items():
        features[rows] = extractor.compute_features([corrupt(read_image(frames[row].path), rng) for row in rows])
        yield name, features
    features[rows] = clean_features[rng.permutation(rows)]
    yield "of another identity", features


def print_pooling_table(extractor: haa_plugin.Extractor, samples: list[ImageRecord]) -> None:
    """Treat the images of one identity and camera as a tracklet, and search for each among all the others."""
    groups = tracklets.group_by_tracklet(samples)
    group_ids = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    pids = [str(group[0].pid) for group in groups]
    cameras = [str(group[0].camera) for group in groups]
    print(f"| {CORRUPTED_FRACTION:.0%} of the frames | mAP of the mean | Weighted |\n|---|---|---|")
    for name, features in extract_corrupted(extractor, [sample for group in groups for sample in group]):
        sums = np.add.reduceat(features, group_ids.searchsorted(np.arange(len(groups))))
        mean_map, weighted_map = (
            100 * haa_plugin.evaluate(pooled, pooled, pids, pids, cameras, cameras).mAP
            for pooled in (sums / np.linalg.norm(sums, axis=1, keepdims=True), pool_features(features, group_ids))
        )
        print(f"| {name} | {mean_map:.1f} | {weighted_map:.1f} |", flush=True)


def main() -> None:
    identities = list(
        group_by_identity(get_query_identity_samples(read_splits("market1501", get_default_root()))).values()
    )
    samples = [sample for identity in identities[::IDENTITY_STRIDE] for sample in identity]
    print_pooling_table(haa_plugin.Extractor(*sys.argv[1:2]), samples)


if __name__ == "__main__":
    main()
