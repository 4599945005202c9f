"""Time and memory of evaluation and search at large sizes, on generated features: ``scale.py [WORD...]``."""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from timing import DEVICE, generate_features, measure_seconds, run_in_subprocess

import haa_plugin
from haa_plugin.utils import device

FILTERS = {
    "unfiltered": ({}, lambda rows: rows >= 0),
    "half": ({"camera": range(5)}, lambda rows: rows % 10 < 5),
    "a tenth": ({"camera": 3}, lambda rows: rows % 10 == 3),
    "a camera and a time": ({"camera": 3, "until": 2e9 + 10_000}, lambda rows: (rows % 10 == 3) & (rows < 10_000)),
}
"""The keywords of each filter, and the rows that satisfy it."""
EVALUATIONS = {
    "Evaluating Market-1501's size": (3368, 15913, 750),
    "Evaluating ten times its gallery": (3368, 159_130, 7500),
    "Evaluating it with 500,000 distractors": (3368, 515_913, 24_000),
    "Evaluating MSMT17's size": (11659, 82161, 3060),
    "Re-ranking MSMT17's size": (11659, 82161, 3060, True),
}


def measure_evaluation(query_count: int, gallery_size: int, identity_count: int, rerank: bool = False) -> str:
    queries, features, *labels = generate_features(query_count, gallery_size, identity_count)
    seconds = measure_seconds(
        lambda: haa_plugin.evaluate(queries.to(DEVICE), features.to(DEVICE), *labels, rerank=rerank)
    )
    return f"{seconds:.1f} s; the features take {(queries.nbytes + features.nbytes) / 1e9:.2f} GB"


def write_gallery(directory: Path, entry_count: int, dim: int) -> None:
    """Write a gallery with 20 entries per identity, and 100 queries with their ten nearest rows under each filter."""
    queries, features, *_ = generate_features(100, entry_count, entry_count // 20, dim, noise=0.7)
    with haa_plugin.Gallery(directory / "g.db", create=True) as gallery:
        for start in range(0, entry_count, 50_000):
            chunk = features[start : start + 50_000]
            rows = np.arange(start, start + len(chunk))
            gallery.add_features(rows, chunk, fingerprint="generated", camera=rows % 10, time=2e9 + rows)
    cosines = queries @ features.T
    masks = [compute_mask(torch.arange(entry_count)) for _, compute_mask in FILTERS.values()]
    nearest_rows = [cosines.masked_fill(~mask, -1).topk(10).indices for mask in masks]
    np.savez(directory / "queries.npz", queries=queries.numpy(), nearest_rows=torch.stack(nearest_rows).numpy())


def measure_search(directory: Path, approximate: bool) -> str:
    queries, nearest_rows = np.load(directory / "queries.npz").values()
    gallery = haa_plugin.Gallery(directory / "g.db", approximate=approximate)
    results = [f"first load {measure_seconds(gallery.load):.1f} s"]
    for (title, (filters, _)), expected_rows in zip(FILTERS.items(), nearest_rows, strict=True):
        search = partial(gallery.search_features, **filters)
        actual_rows = [[int(match.path) for match in matches] for matches in search(queries)]
        recall = np.mean([np.isin(*pair).mean() for pair in zip(actual_rows, expected_rows, strict=True)])
        milliseconds = 1000 * np.median([measure_seconds(partial(search, query)) for query in queries])
        results.append(f"{title}: {milliseconds:.1f} ms per query, recall@10 {recall:.3f}")
    return "; ".join(results)


def measure_cpu_time(function: Callable[[], object]) -> float:
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def measure_live_use(directory: Path, approximate: bool) -> str:
    """Alternate a search, an add and a search, in median CPU time. Then remove one entry."""
    queries = np.load(directory / "queries.npz")["queries"]
    gallery = haa_plugin.Gallery(directory / "g.db", approximate=approximate)
    gallery.load()
    seconds = []
    for index, query in enumerate(queries):
        search = partial(gallery.search_features, query)
        add = partial(gallery.add_features, [f"live {index}"], -query, fingerprint="generated")
        seconds.append([measure_cpu_time(function) for function in (search, add, search)])
    search_ms, add_ms, after_add_ms = 1000 * np.median(seconds, 0)
    return (
        f"search {search_ms:.1f} ms; after an add {after_add_ms:.1f} ms ({after_add_ms / search_ms:.2f}x); "
        f"add {add_ms:.1f} ms; removal {measure_cpu_time(partial(gallery.remove, 'live 0')):.1f} s"
    )


SEARCHES = {
    "Exact search, 20,000 x 3,584": (measure_search, False, 20_000, 3584),
    "Approximate search, 1,000,000 x 1,280": (measure_search, True, 1_000_000, 1280),
    **{
        f"Live use, {mode}, {entry_count:,} x 1,536": (measure_live_use, mode == "approximate", entry_count, 1536)
        for entry_count in (20_000, 200_000)
        for mode in ("exact", "approximate")
    },
}


def main() -> None:
    print(f"{device.describe_hardware()}\n\n| Work | Result | Peak memory |\n|---|---|---|")
    for title in (*EVALUATIONS, *SEARCHES):
        if not all(word.lower() in title.lower() for word in sys.argv[1:]):
            continue
        if title in EVALUATIONS:
            result, memory = run_in_subprocess(measure_evaluation, *EVALUATIONS[title])
        else:
            measure, approximate, *shape = SEARCHES[title]
            with tempfile.TemporaryDirectory() as directory:
                run_in_subprocess(write_gallery, Path(directory), *shape)
                result, memory = run_in_subprocess(measure, Path(directory), approximate)
        print(f"| {title} | {result} | {memory:.1f} GB |", flush=True)


if __name__ == "__main__":
    main()
