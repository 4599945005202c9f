"""Run an unmodified torchreid script with the plugin loaded."""

import argparse
from pathlib import Path

from haa_plugin.checkpoint import download, file_format
from haa_plugin.config import loader
from haa_plugin.errors import HAAError
from haa_plugin.torchreid_compat.launcher import run_script

_WEIGHTS_ARGUMENTS = ("--weights", "model.load_weights", "model.resume")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to ``parser``."""
    parser.add_argument("script", type=Path, help="such as scripts/main.py in a clone of torchreid")
    parser.add_argument(
        "arguments", nargs=argparse.REMAINDER, help="the script's arguments; --config-file may name a packaged recipe"
    )


def run_command(args: argparse.Namespace) -> None:
    """Resolve recipe names and weights sources among the script's arguments, and run it."""
    if not args.script.is_file():
        raise HAAError(f"{args.script}: no such script")
    previous_arguments = ["", *args.arguments]
    run_script(args.script, list(map(_resolve_argument, previous_arguments, args.arguments)))


def _resolve_argument(key: str, value: str) -> str:
    if key == "--config-file" and not Path(value).exists():
        return str(loader.find_config_file(value))
    if key in _WEIGHTS_ARGUMENTS and value:  # given a wrong path, torchreid continues with random weights
        file_format.read_checkpoint(value)
        return str(download.resolve_file(value))
    return value
