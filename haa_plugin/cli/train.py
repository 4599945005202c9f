"""Train a model and evaluate it. The same command resumes an interrupted run."""

import argparse

from haa_plugin.cli import common, keys
from haa_plugin.pipelines.train import run_training


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``haa train`` to ``parser``."""
    keys.add_config_arguments(parser)
    parser.add_argument(
        "--seeds",
        type=common.make_integer_type(1),
        default=1,
        metavar="N",
        help="train with N seeds, and print the mean and standard deviation",
    )


def run_command(args: argparse.Namespace) -> None:
    """Run ``haa train`` with the parsed ``args``."""
    config, overrides = keys.parse_config_arguments(args)
    run_training(config, overrides, seed_count=args.seeds)
