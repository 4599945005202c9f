"""Adapt a model to your own cameras, from crops without labels. The same command resumes."""

import argparse
from pathlib import Path

from haa_plugin.cli import common
from haa_plugin.pipelines.adapt import DEFAULT_EPOCHS, adapt


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``haa adapt``."""
    parser.add_argument(
        "images", nargs="+", type=Path, metavar="DIR", help="directories, or CSV files with a path column"
    )
    parser.add_argument("--out", type=common.make_output_path_type(".pth"), required=True, metavar="FILE.pth")
    parser.add_argument("--weights", metavar="FILE", help="the model to start from (default: haa_small)")
    parser.add_argument("--layout", default="", metavar="PATTERN", help="such as '{camera}/{track}/*'")
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--epochs", type=common.make_integer_type(1), default=DEFAULT_EPOCHS, help="default: %(default)s"
    )
    length.add_argument("--quick", action="store_true", help="only fit camera normalization and whitening")
    parser.add_argument("--seed", type=common.make_integer_type(0), default=0)
    common.add_device(parser)


def run_command(args: argparse.Namespace) -> None:
    """Run the adaptation pipeline."""
    epochs = 0 if args.quick else args.epochs
    adapt(
        args.images,
        args.out,
        weights=args.weights,
        layout=args.layout,
        epochs=epochs,
        seed=args.seed,
        device=args.device,
    )
