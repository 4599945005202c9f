"""Measure `link_tracklets`: `python benchmarks/association.py {validation,test,scale}`.

`validation` and `test` need Market-1501, and `validation` also PETA's PRID and CAVIAR4REID, under `HAA_DATA`.
Settings are chosen on `validation` only. `scale` needs no data.
"""

import argparse
import resource
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

import haa_plugin
from haa_plugin.config.resolver import get_default_root
from haa_plugin.inference.pooling import pool_features
from haa_plugin.io.files import get_cache_path
from haa_plugin.metrics.identity import IdentityMetrics, compute_identity_metrics

MARKET_FRAME_RATE = 25
MARKET_SEQUENCE_SECONDS = 1e5
"""Longer than any sequence, so that the tracklets of two sequences never overlap."""
TRACK_TIMEOUT_SECONDS = 20
SIMULATED_CONCURRENCY = 2
THRESHOLDS = np.arange(0.3, 0.96, 0.025)
SCALE_SHAPE = (100_000, 1536)


class Site(NamedTuple):
    features: np.ndarray
    pids: np.ndarray
    cameras: np.ndarray
    start_times: np.ndarray | None = None
    end_times: np.ndarray | None = None

    def evaluate_links(self, threshold: float | None = None) -> IdentityMetrics:
        identity_ids = haa_plugin.link_tracklets(
            self.features, self.cameras, self.start_times, self.end_times, threshold=threshold
        )
        return compute_identity_metrics(self.pids, identity_ids)


def load_features(paths: list[Path]) -> np.ndarray:
    """Extract the features of `paths` with the default model, or read them from the cache."""
    extractor = haa_plugin.Extractor()
    path = get_cache_path("association", [extractor.fingerprint, [path.name for path in paths]]).with_suffix(".npy")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, extractor.compute_features(paths))
    return np.load(path)


def build_market_site(paths: list[Path]) -> Site:
    """Cut the images of each identity, camera and sequence into tracklets, wherever there is a gap."""
    pids, cameras, sequences, frames = np.array(
        [[int(path.name[:4]), int(path.name[6]), int(path.name[8]), int(path.name[10:16])] for path in paths]
    ).T
    times = sequences * MARKET_SEQUENCE_SECONDS + frames / MARKET_FRAME_RATE
    is_first = np.r_[True, (np.diff(pids) != 0) | (np.diff(cameras) != 0) | (np.diff(times) > TRACK_TIMEOUT_SECONDS)]
    features = pool_features(load_features(paths), is_first.cumsum() - 1)
    return Site(features, pids[is_first], cameras[is_first], times[is_first], times[np.roll(is_first, -1)])


def iterate_untimed_sites(name: str, paths: list[Path], cameras: list[int]) -> Iterator[tuple[str, Site]]:
    """Make one tracklet per identity and camera, with simulated times and with none."""
    labels = np.array([[int(path.name[:4]) for path in paths], cameras]).T
    keys, tracklet_ids = np.unique(labels, axis=0, return_inverse=True)
    features = pool_features(load_features(paths), tracklet_ids.ravel())
    is_paired = np.bincount(keys[:, 0])[keys[:, 0]] == 2
    for subset, rows in {"all": np.arange(len(keys)), "seen twice": np.flatnonzero(is_paired)}.items():
        site = Site(features[rows], *keys[rows].T)
        start_times = np.random.default_rng(0).uniform(0, len(rows) / 2 / SIMULATED_CONCURRENCY, len(rows))
        yield f"{name}, {subset}, simulated times", site._replace(start_times=start_times, end_times=start_times + 1)
        yield f"{name}, {subset}, no times", site


def iterate_validation_sites(root: Path) -> Iterator[tuple[str, Site]]:
    from haa_plugin.datasets import benchmarks, splitting

    splits = splitting.split_validation_identities(benchmarks.read_market1501(root), 50)
    paths = sorted({Path(sample.path) for sample in (*splits.query, *splits.gallery)})
    yield "Market-1501, 50 held-out identities", build_market_site(paths)
    paths = sorted((root / "peta/PRID").rglob("*.png"))
    yield from iterate_untimed_sites("PRID", paths, [int(path.stem.endswith("b")) for path in paths])
    paths = sorted((root / "peta/CAVIAR4REID").rglob("*.png"))
    yield from iterate_untimed_sites("CAVIAR", paths, [int(int(path.stem[5:]) > 10) for path in paths])


def iterate_test_sites(root: Path) -> Iterator[tuple[str, Site]]:
    paths = sorted((root / "market1501/Market-1501-v15.09.15/bounding_box_test").glob("*.jpg"))
    pids = set(sorted({path.name[:4] for path in paths if path.name[:2] != "-1"} - {"0000"})[::3])
    site = build_market_site([path for path in paths if path.name[:4] in pids])
    yield "Market-1501, 250 test identities", site
    yield "Market-1501, 250 test identities, no times", Site(*site[:3])


def print_accuracy(sites: Iterator[tuple[str, Site]]) -> None:
    print("IDF1 / pair precision\n| | Tracklets | Defaults | Best threshold | Plain clustering, best threshold |")
    for name, site in sites:
        tree = linkage(site.features, "average", "cosine")
        plain_metrics = (
            compute_identity_metrics(site.pids, fcluster(tree, 1 - value, "distance")) for value in THRESHOLDS
        )
        results = (
            site.evaluate_links(),
            max(site.evaluate_links(threshold=value) for value in THRESHOLDS),
            max(plain_metrics),
        )
        cells = " | ".join(f"{metrics.idf1:.3f} / {metrics.pair_precision:.3f}" for metrics in results)
        print(f"| {name} | {len(site.pids)} | {cells} |", flush=True)


def print_scale() -> None:
    """Link random identities of five tracklets on average, whose features have a decaying spectrum like real ones."""
    tracklet_count, dim = SCALE_SHAPE
    rng = np.random.default_rng(0)
    pids = rng.integers(tracklet_count // 5, size=tracklet_count)
    features = rng.standard_normal(SCALE_SHAPE, np.float32)
    features *= 0.55
    features += rng.standard_normal((tracklet_count // 5, dim), np.float32)[pids]
    features /= np.sqrt(1 + (np.arange(dim, dtype=np.float32) / 50) ** 2)
    start_times = np.arange(tracklet_count, dtype=np.float64)
    site = Site(features, pids, rng.integers(8, size=tracklet_count), start_times, start_times + 30)
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    metrics = site.evaluate_links()
    print(
        f"{tracklet_count} tracklets of {dim} dimensions: {time.perf_counter() - wall_start:.0f} s, "
        f"{time.process_time() - cpu_start:.0f} CPU s, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f} GB at the peak, {metrics}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("validation", "test", "scale"))
    part = parser.parse_args().part
    if part == "scale":
        print_scale()
    else:
        print_accuracy((iterate_test_sites if part == "test" else iterate_validation_sites)(Path(get_default_root())))


if __name__ == "__main__":
    main()
