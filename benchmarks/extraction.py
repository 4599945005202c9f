"""Images per second from JPEG files, against torchreid: ``python benchmarks/extraction.py [MODEL...]``.

The packaged models are timed against OSNet. ``haa_small`` is also timed in a tracker, as a command, and against Intel's
0277 if ``HAA_PEERS`` holds it. The other models have random weights and the images are synthetic, which does not
affect the time.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torchreid
from timing import DEVICE, GPU, measure_seconds

import haa_plugin
from haa_plugin.checkpoint import pretrained
from haa_plugin.datasets.synthetic.renderer import generate_synthetic_images
from haa_plugin.inference.backends.runtimes import OpenVino
from haa_plugin.io.image import write_image
from haa_plugin.utils import device

type ExtractFunction = Callable[[list[str]], torch.Tensor]

MODELS = ("haa_small", "haa_base", "haa_resnet18", "haa_mgn", "pmn_pcb")
INPUT_SIZE = (384, 128)
OSNET_INPUT_SIZE = (256, 128)
SECONDS_PER_MEASUREMENT = 2
MAX_REPEAT_COUNT = 50


def measure_throughput(extract: ExtractFunction, paths: list[str]) -> float:
    """Return the images per second of one call on ``paths``."""

    def run_batch() -> None:
        extract(paths).cpu()

    repeat_count = int(SECONDS_PER_MEASUREMENT / measure_seconds(run_batch))
    return len(paths) / measure_seconds(run_batch, max(1, min(MAX_REPEAT_COUNT, repeat_count)))


def measure_throughputs(extract: ExtractFunction, paths: list[str]) -> np.ndarray:
    """Return the images per second at the better of two batch sizes, and at one image per call."""
    batch_sizes = (128, len(paths)) if GPU else (8, 32)
    batched_throughput = max(measure_throughput(extract, paths[:batch_size]) for batch_size in batch_sizes)
    return np.array([batched_throughput, measure_throughput(extract, paths[:1])])


def compare_model(name: str, directory: Path, paths: list[str]) -> None:
    """Print the table rows of one model and of its baselines."""
    is_packaged = name in pretrained.LATEST_VERSIONS
    baseline_name = "osnet_x1_0" if is_packaged else name
    baseline_path = str(directory / f"{baseline_name}.pth")
    haa_plugin.save_model(haa_plugin.build_model(baseline_name, pretrained=False), baseline_path)
    input_size = OSNET_INPUT_SIZE if is_packaged else INPUT_SIZE
    baseline = torchreid.utils.FeatureExtractor(baseline_name, baseline_path, input_size, device=DEVICE, verbose=False)
    initial_throughputs = measure_throughputs(baseline, paths)

    rows = {}
    intel_path = Path(os.environ.get("HAA_PEERS", ""), "person-reidentification-retail-0277.xml")
    if name == "haa_small" and intel_path.exists():
        precision = "bf16" if OpenVino.has_bf16() else "fp32"
        extractor = haa_plugin.Extractor(f"{intel_path}#bgr,0-255", precision=precision)
        rows[f"Intel 0277, {precision}"] = measure_throughputs(extractor, paths)
    for precision in ("auto",) if GPU else ("auto", "int8"):
        extractor = haa_plugin.Extractor(name if is_packaged else baseline_path, precision=precision)
        backend = extractor.backend
        rows[f"`{name}`, {precision}: {backend.name} in {backend.precision}"] = measure_throughputs(extractor, paths)
        if backend.precision == "int8":
            break

    # The first measurement in a process can be half as fast, so the baseline gets the better of two.
    baseline_throughputs = np.maximum(initial_throughputs, measure_throughputs(baseline, paths))
    for title, throughputs in ({f"`{baseline_name}` in torchreid": baseline_throughputs} | rows).items():
        speedups = throughputs / baseline_throughputs
        cells = [f"{value:.1f} ({speedup:.1f}x) |" for value, speedup in zip(throughputs, speedups, strict=True)]
        print(f"| {title} |", *cells, flush=True)


def measure_latencies(directory: Path, paths: list[str]) -> None:
    """Print the default model's latency in a tracker and in three commands."""
    extractor = haa_plugin.Extractor()
    rng = np.random.default_rng(0)
    frame = rng.integers(256, size=(1080, 1920, 3), dtype=np.uint8)
    for box_count in (1, 8, 50):
        corners = rng.uniform((0, 0), (1800, 780), (box_count, 2))
        boxes = np.hstack([corners, corners + np.array([120, 300])])
        seconds = measure_seconds(partial(extractor.get_features, boxes, frame), 5)
        print(f"get_features with {box_count} boxes on a 1080p frame: {1000 * seconds:.0f} ms")
    gallery_path = str(directory / "gallery.db")
    with haa_plugin.Gallery(gallery_path, extractor) as gallery:
        gallery.add(paths)
    for arguments in (["--help"], ["search", paths[0], "--gallery", gallery_path], ["compare", *paths[:2]]):
        command = [sys.executable, "-m", "haa_plugin", *arguments]
        seconds = measure_seconds(partial(subprocess.run, command, check=True, capture_output=True), 3)
        print(f"haa {arguments[0]}: {seconds:.2f} s")


def main(*names: str) -> None:
    """Print the table for the models in ``names``."""
    print(f"{device.describe_hardware()}; {torch.backends.cpu.get_cpu_capability()}\n")
    print("| | In batches | One image |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        images = generate_synthetic_images(1024 if GPU else 32, seed=0).images
        paths = [str(directory / f"{index}.jpg") for index in range(len(images))]
        for path, image in zip(paths, images, strict=True):
            write_image(Path(path), image)
        for name in names:
            compare_model(name, directory, paths)
        if "haa_small" in names:
            measure_latencies(directory, paths)


if __name__ == "__main__":
    main(*sys.argv[1:] or MODELS)
