"""Time training and evaluation against torchreid: ``python benchmarks/speed.py [WORD]`` runs matching rows.

Models have random weights and images are synthetic pedestrians in 128x64 JPEG files, since neither changes the time.
"""

import sys
import tempfile
from pathlib import Path

import torch
import torchreid
from timing import DEVICE, GPU, generate_features, measure_seconds, run_in_subprocess
from torch.utils.flop_counter import FlopCounterMode

import haa_plugin
from haa_plugin.datasets import validation
from haa_plugin.datasets.synthetic.dataset import generate_synthetic_dataset
from haa_plugin.io.discovery import list_images
from haa_plugin.io.image import read_image, write_image
from haa_plugin.metrics.retrieval import evaluate_distances
from haa_plugin.torchreid_compat.data_manager import TorchreidDataModule
from haa_plugin.training.trainer import Trainer
from haa_plugin.utils import device
from haa_plugin.utils.precision import select_dtype

SIZE = (384, 128)
BATCH_SIZE, IDENTITY_COUNT, IMAGES_PER_CAMERA = (64, 200, 8) if GPU else (16, 4, 4)
MARKET = (3368, 15913, 750)


def write_jpeg_dataset(root: Path) -> None:
    generate_synthetic_dataset(root / "drawn_people", train=IDENTITY_COUNT, test=10, cameras=2, shots=IMAGES_PER_CAMERA)
    for path in list_images(root):
        write_image(path.with_suffix(".jpg"), read_image(path))
        path.unlink()


def time_training(root: str, name: str, use_plugin: bool, workers: int = 0) -> float:
    """Return images per second over the second of two epochs. haa-plugin's time includes its one-time decoding."""
    data = torchreid.data.ImageDataManager(
        root, "drawn_people", height=SIZE[0], width=SIZE[1], transforms=["random_flip", "random_erase"],
        batch_size_train=BATCH_SIZE, train_sampler="RandomIdentitySampler", workers=workers,
    )  # fmt: skip
    model = haa_plugin.build_model(name, 751, "triplet", pretrained=False).to(DEVICE)
    optimizer = torchreid.optim.build_optimizer(model)
    seconds = []
    if use_plugin:
        train = Trainer._train_epoch
        Trainer._train_epoch = lambda *arguments: seconds.append(measure_seconds(lambda: train(*arguments)))
        Trainer._save_checkpoint = lambda _: None  # torchreid's timing has no checkpoint either
        with tempfile.TemporaryDirectory() as directory:
            haa_plugin.HAAEngine(data, model, optimizer, apart=0, compile="never").run(directory, max_epoch=2)
        batches = TorchreidDataModule(data).build_batches(torch.device(DEVICE))
        seconds[1] += measure_seconds(
            lambda: batches.load_image_cache(validation.validate_datasets(batches.samples, {}))
        )
    else:
        torch.backends.cudnn.benchmark = True
        engine = torchreid.engine.ImageTripletEngine(data, model, optimizer)
        engine.max_epoch = 2
        seconds = [measure_seconds(engine.train) for _ in range(2)]
    return len(data.train_loader) * BATCH_SIZE / seconds[1]


def time_evaluation(stage: str, use_plugin: bool) -> float:
    """Return runs per second at Market-1501's size and 2,048 dimensions. torchreid uses the CPU, as its engines do."""
    query, gallery, *labels = generate_features(*MARKET)
    distances = torchreid.metrics.compute_distance_matrix
    rank = torchreid.metrics.evaluate_rank
    if stage == "ranking":
        matrix = distances(query, gallery).numpy()
        function = (
            (lambda: evaluate_distances(matrix, *labels))
            if use_plugin
            else (lambda: rank(matrix, *labels, use_cython=False))
        )
    elif use_plugin:
        function = lambda: haa_plugin.evaluate(query.to(DEVICE), gallery.to(DEVICE), *labels, rerank=stage == "rerank")  # noqa: E731
    elif stage == "rerank":
        pairs = ((query, gallery), (query, query), (gallery, gallery))
        function = lambda: torchreid.utils.re_ranking(*(distances(*pair).numpy() for pair in pairs))  # noqa: E731
    else:
        function = lambda: rank(distances(query, gallery).numpy(), *labels)  # noqa: E731
    is_fast = stage == "features" and torchreid.metrics.rank.IS_CYTHON_AVAI
    return 1 / measure_seconds(function, 3 if is_fast or (use_plugin and (GPU or stage != "rerank")) else 1)


def measure_peak_flops() -> float:
    """Return the FLOP/s of a large convolution in the default precision: the practical limit of the hardware."""
    dtype = select_dtype("auto", torch.device(DEVICE))
    conv = device.to_channels_last(torch.nn.Conv2d(512, 512, 3, padding=1, device=DEVICE, dtype=dtype))
    maps = torch.randn(BATCH_SIZE, 512, 48, 48, device=DEVICE, dtype=dtype).contiguous(
        memory_format=torch.channels_last
    )
    with torch.no_grad():
        return 2 * 9 * 512 * maps.numel() / measure_seconds(lambda: conv(maps), 7)


def count_flops(name: str) -> float:
    model = haa_plugin.build_model(name, pretrained=False).eval()
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model(torch.zeros(1, 3, *SIZE))
    return counter.get_total_flops()


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        write_jpeg_dataset(Path(root))
        evaluator = "Cython" if torchreid.metrics.rank.IS_CYTHON_AVAI else "Python"
        rows = {
            "Training haa_mgn": (time_training, root, "haa_mgn"),
            f"Scoring from features ({evaluator} evaluator)": (time_evaluation, "features"),
            "Ranking alone (Python evaluator)": (time_evaluation, "ranking"),
            "Re-ranking": (time_evaluation, "rerank"),
        }
        peak = measure_peak_flops()
        print(f"{device.describe_hardware()}; limit {peak / 1e12:.2f} TFLOP/s\n")
        print(
            "| Work | torchreid | Ours | Ratio | Peak memory, GB | Fraction of the limit |\n|---|---|---|---|---|---|"
        )
        for title, (function, *arguments) in rows.items():
            if all(word.lower() in title.lower() for word in sys.argv[1:]):
                # torchreid gets the better of loading in its own process and in forked workers.
                setups = [[0], [8 if GPU else 2]] if function is time_training else [[]]
                torchreid_speed, torchreid_memory = max(
                    run_in_subprocess(function, *arguments, False, *setup) for setup in setups
                )
                plugin_speed, plugin_memory = run_in_subprocess(function, *arguments, True)
                if function is time_evaluation:
                    speeds, utilization = f"{1 / torchreid_speed:.2f} s | {1 / plugin_speed:.2f} s", ""
                else:
                    speeds = f"{torchreid_speed:.1f} images/s | {plugin_speed:.1f} images/s"
                    utilization = f"{plugin_speed * 3 * count_flops(arguments[1]) / peak:.0%}"
                print(
                    f"| {title} | {speeds} | {plugin_speed / torchreid_speed:.1f}x |",
                    f"{torchreid_memory:.1f} / {plugin_memory:.1f} | {utilization} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
