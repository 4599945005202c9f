"""Write the features of images, with their paths and boxes, to an .npz file."""

import argparse
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from operator import itemgetter

import numpy as np
from tqdm import tqdm

from haa_plugin.cli import common
from haa_plugin.inference.reader import BatchReader
from haa_plugin.io.crops import Box, read_crops
from haa_plugin.io.files import write_atomically
from haa_plugin.io.records import read_image_records
from haa_plugin.utils.console import print_message
from haa_plugin.utils.threads import map_in_threads

_NO_BOX = (np.nan,) * 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to ``parser``."""
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="image files, directories or CSV files")
    parser.add_argument("--out", type=common.make_output_path_type(".npz"), required=True, metavar="FILE.npz")
    common.add_model(parser)
    common.add_backend(parser)


def run_command(args: argparse.Namespace) -> None:
    """Run the command with the parsed ``args``."""
    records = chain.from_iterable(read_image_records(source) for source in args.images)
    regions = list(dict.fromkeys((record.path, record.box) for record in records))
    extractor = common.create_extractor(args)
    with write_atomically(args.out) as file:  # opened first, so that an unwritable path fails before the extraction
        crops = _iterate_crops(regions, extractor.read)
        features = extractor.compute_features(tqdm(crops, "features", len(regions), leave=False, disable=None))
        np.savez(
            file,
            features=features,
            paths=[path for path, _ in regions],
            boxes=np.array([box or _NO_BOX for _, box in regions], float).reshape(-1, 4),
            fingerprint=extractor.fingerprint,
        )
    print_message(f"Wrote {len(features)} features of {features.shape[1]} dimensions to {args.out}")


def _iterate_crops(regions: Sequence[tuple[str, Box | None]], reader: BatchReader) -> Iterator[np.ndarray]:
    """Yield the resized crop of each (path, box), decoding a file once for its consecutive boxes."""

    def read_file(file_boxes: tuple[str, list[Box | None]]) -> list[np.ndarray]:
        return [reader.resize_image(crop) for crop in read_crops(*file_boxes)]

    files = ((path, [box for _, box in group]) for path, group in groupby(regions, itemgetter(0)))
    return chain.from_iterable(map_in_threads(read_file, files))
