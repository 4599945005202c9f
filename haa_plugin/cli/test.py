"""Evaluate a trained model, or every seed of a run."""

import argparse

from haa_plugin.cli import keys
from haa_plugin.pipelines.evaluate import run_evaluation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``haa test`` to ``parser``."""
    parser.add_argument(
        "--weights", metavar="PATH", help="the model file or run directory to evaluate; the same as model.load_weights"
    )
    keys.add_config_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    """Run ``haa test`` with the parsed ``args``."""
    config, overrides = keys.parse_config_arguments(args)
    run_evaluation(config, overrides, args.weights)
