"""Timing helpers shared by the benchmarks."""

import contextlib
import io
import multiprocessing
import resource
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"


def measure_seconds(function: Callable[[], Any], repeats: int = 1) -> float:
    """Return the median duration of ``repeats`` calls, in seconds."""
    seconds = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        function()
        if GPU:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start_time)
    return float(np.median(seconds))


def _call_quietly(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    multiprocessing.set_start_method("fork", force=True)  # spawned workers would import torch again every epoch
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        result = function(*arguments)
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Call ``function`` in a new process, and return its result and the process's peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call_quietly, function, *arguments).result()


def generate_features(
    query_count: int, gallery_size: int, identity_count: int, dim: int = 2048, noise: float = 0.0
) -> tuple[Any, ...]:
    """Return arguments for ``evaluate``: unit features around identity centers, on six cameras, at a realistic mAP."""
    generator = torch.Generator().manual_seed(0)
    centers = torch.randn(identity_count, dim, generator=generator)
    pids = [torch.randint(identity_count, (count,), generator=generator) for count in (query_count, gallery_size)]
    features = [torch.empty(len(ids), dim) for ids in pids]
    for target, ids in zip(features, pids, strict=True):
        for rows, row_pids in zip(target.split(4096), ids.split(4096), strict=True):
            offsets = (noise or 0.5 * dim**0.25) * torch.randn(rows.shape, generator=generator)
            rows.copy_(F.normalize(centers[row_pids] + offsets))
    cameras = [torch.randint(6, (len(ids),), generator=generator) for ids in pids]
    return *features, *(labels.numpy() for labels in (*pids, *cameras))
