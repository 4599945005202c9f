"""Time each job with ``haa_small``, from Python and as a command: ``python benchmarks/end_to_end.py [IMAGES...]``.

The images are synthetic, from two cameras. Python is timed with its model loaded, and a command from its start.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path

from timing import measure_seconds

import haa_plugin
from haa_plugin.datasets.synthetic.renderer import generate_synthetic_images
from haa_plugin.io.image import write_image
from haa_plugin.utils import device

LAYOUT = "{camera}/{track}/*"
TRACKLET_LENGTH = 5


def build_jobs(
    extractor: haa_plugin.Extractor, gallery: haa_plugin.Gallery
) -> dict[str, tuple[Callable[[], object], str]]:
    paths = sorted(Path("crops").rglob("*.jpg"))
    tracklet, other_tracklet = ([path for path in paths if path.parent.name == track] for track in "01")
    return {
        "Index": (lambda: gallery.add("crops", layout=LAYOUT), f"index crops --gallery g.db --layout {LAYOUT}"),
        "Search one camera": (
            lambda: gallery.search(tracklet[0], camera=1),
            f"search {tracklet[0]} --gallery g.db --camera 1",
        ),
        "Search by tracklet": (
            lambda: gallery.search_tracklet(tracklet),
            "search crops/0/0 --gallery g.db --tracklets",
        ),
        "Compare two tracklets": (
            lambda: extractor.tracklet(tracklet).dist(extractor.tracklet(other_tracklet)),
            "compare crops/0/0 crops/1/1",
        ),
        "Forget a camera": (lambda: gallery.remove(camera=1), "forget --gallery g.db --camera 1"),
        "Calibrate": (
            lambda: haa_plugin.calibrate(extractor(paths), [path.parent.name for path in paths]).interval(0.01),
            "calibrate crops --layout {camera}/{person}/*",
        ),
        "Adapt, training-free": (
            lambda: haa_plugin.adapt("crops", "a.pth", layout="{camera}/*/*", epochs=0),
            "adapt crops --layout {camera}/*/* --quick --out b.pth",
        ),
    }


def time_jobs(extractor: haa_plugin.Extractor, count: int) -> dict[str, str]:
    cells = {}
    with (
        tempfile.TemporaryDirectory() as directory,
        chdir(directory),
        haa_plugin.Gallery("api.db", extractor) as gallery,
    ):
        for index, image in enumerate(generate_synthetic_images(count, seed=0).images):
            write_image(
                Path("crops", str(index // TRACKLET_LENGTH % 2), str(index // TRACKLET_LENGTH), f"{index}.jpg"), image
            )
        for title, (call, arguments) in build_jobs(extractor, gallery).items():
            command = [sys.executable, "-m", "haa_plugin", *arguments.split()]
            with redirect_stdout(sys.stderr):
                seconds = (
                    measure_seconds(call),
                    measure_seconds(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)),
                )
            cells[title] = "{:.2f} / {:.1f}".format(*seconds)
    return cells


def main(*counts: int) -> None:
    extractor = haa_plugin.Extractor()
    extractor(generate_synthetic_images(8, seed=1).images)
    columns = [time_jobs(extractor, count) for count in counts]
    print(f"{device.describe_hardware()}\n\n| Python / command |", *(f"{count:,} images |" for count in counts))
    print("|---" * (1 + len(counts)) + "|")
    for title in columns[0]:
        print(f"| {title} |", *(f"{column[title]} |" for column in columns))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:] or (150, 1500)))
