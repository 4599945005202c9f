"""Link the tracks of three synthetic videos, then train HAA on a synthetic dataset. Nothing is downloaded."""

import argparse
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from haa_plugin.datasets.synthetic.dataset import generate_synthetic_dataset
from haa_plugin.datasets.synthetic.video import write_synthetic_video
from haa_plugin.inference.extractor import Extractor
from haa_plugin.io.files import write_bytes
from haa_plugin.metrics.identity import compute_identity_metrics
from haa_plugin.pipelines.report import run_report
from haa_plugin.pipelines.train import train
from haa_plugin.search.gallery import Gallery
from haa_plugin.search.link_files import write_identities
from haa_plugin.utils.console import print_message
from haa_plugin.visualization import matches
from haa_plugin.visualization.identities import write_identity_page

CAMERA_COUNT = 3
IDENTITY_COUNT = 6
CROPS_PER_TRACK = 4
START_TIME = datetime(2027, 1, 31, 9, 30)
CAMERA_DELAY = timedelta(seconds=15)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``haa demo`` to ``parser``."""
    parser.add_argument("--out", type=Path, default=Path("haa-demo"), metavar="DIR", help="default: %(default)s")


def _index_videos(gallery: Gallery, directory: Path) -> dict[tuple[object, object], str]:
    """Generate and index one video per camera, and return the true identity of each (camera, track)."""
    pids: dict[tuple[object, object], str] = {}
    for index in range(CAMERA_COUNT):
        camera = f"cam{index + 1}"
        path = directory / f"{camera}.mp4"
        identities = np.random.default_rng(index).permutation(IDENTITY_COUNT).tolist()
        if not path.with_suffix(".txt").exists():
            write_synthetic_video(path, identities, camera=index)
        start_time = START_TIME + index * CAMERA_DELAY
        gallery.add_video(
            path, path.with_suffix(".txt"), camera=camera, start_time=start_time, crops_per_track=CROPS_PER_TRACK
        )
        print_message(f"Indexed {path}")
        pids |= {(camera, track): str(identity) for track, identity in enumerate(identities, 1)}
    return pids


def _link_tracklets(gallery: Gallery, pids: dict[tuple[object, object], str], directory: Path) -> None:
    tracklets = gallery.link_tracklets()
    identity_ids = [tracklet.identity_id for tracklet in tracklets]
    metrics = compute_identity_metrics([pids[tracklet.camera, tracklet.track] for tracklet in tracklets], identity_ids)
    write_identities(directory / "identities.csv", tracklets)
    write_identity_page(directory / "identities.html", tracklets, gallery.read_crops)
    print_message(
        f"Linked {len(tracklets)} tracklets into {len(set(identity_ids))} identities, with IDF1 {metrics.idf1:.2f}\n"
        f"Wrote {directory / 'identities.csv'} and {directory / 'identities.html'}"
    )


def _search_track(gallery: Gallery, page_path: Path) -> None:
    query = "camera cam1, track 1"
    entries = gallery.list_track_entries(1, camera="cam1")
    results = {query: gallery.search_entries(entries, 5)}
    page = matches.render_search_page(results, {query: entries[0]}, gallery.read_crops, rerank=False)
    write_bytes(page_path, page.encode(errors="replace"))
    print_message(f"{matches.format_table(results)}\nWrote {page_path}")


def run_video_demo(directory: Path) -> None:
    """Go from synthetic videos to identities and a search, writing all files to ``directory``."""
    print_message(
        f"Generating videos of {IDENTITY_COUNT} people on {CAMERA_COUNT} cameras, and indexing them with the packaged "
        "model, which was not trained on synthetic images"
    )
    extractor = Extractor(backend="torch")  # too few images to amortize a conversion
    with Gallery(directory / "site.db", extractor) as gallery:
        _link_tracklets(gallery, _index_videos(gallery, directory), directory)
        _search_track(gallery, directory / "search.html")


def run_command(args: argparse.Namespace) -> None:
    """Run ``haa demo`` with the parsed ``args``."""
    run_video_demo(args.out)
    dataset_directory = args.out / "drawn_people"
    report_path = args.out / "report.html"
    if not (dataset_directory / "annotations.csv").exists():
        print_message(
            f"Generating synthetic pedestrians in {dataset_directory}; half wear black and differ only in their heads"
        )
        generate_synthetic_dataset(dataset_directory)
    train("demo", root=args.out, save_dir=args.out)
    run_report(report_path, args.out, {})
    print_message(f"Wrote {report_path}")
