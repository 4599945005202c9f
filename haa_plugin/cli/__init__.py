"""The ``haa`` command. Each subcommand is a module with ``add_arguments`` and ``run_command``."""

import argparse
import importlib
import sys
from collections.abc import Sequence

import haa_plugin
from haa_plugin.errors import HAAError
from haa_plugin.utils.console import escape_control_characters, print_warning

COMMANDS = {
    "demo": "run the packaged model, then train one on synthetic pedestrians",
    "extract": "write the features of images",
    "index": "add images to a gallery, or remove them",
    "search": "find the nearest entries of a gallery",
    "link": "assign identities to a gallery's tracklets, across cameras",
    "forget": "remove a gallery's entries by camera, track, time or tag",
    "list": "list or export a gallery's entries",
    "reindex": "embed a gallery again with another model, or update its paths after a move",
    "compare": "decide whether two images show the same person",
    "calibrate": "calibrate the decision thresholds on your own cameras",
    "adapt": "adapt a model to your own cameras, without labels",
    "train": "train or fine-tune a model",
    "test": "evaluate a model",
    "report": "write an HTML report of a model's results",
    "export": "export a model to ONNX",
    "data": "check a dataset, label its clothing or write it out",
    "align": "align and complete partial crops",
    "fit": "retrain an auxiliary model",
    "run": "run a torchreid script with the plugin loaded",
    "info": "list the models, datasets and recipes",
}
MAX_ERROR_LINES = 12


def build_parser(command_name: str) -> argparse.ArgumentParser:
    """Build the argument parser.

    Args:
        command_name: The subcommand to add arguments for. Only its module is imported, to keep startup fast.

    Returns:
        A parser that lists all subcommands.
    """
    parser = argparse.ArgumentParser("haa", description="Person re-identification when clothing says little.")
    parser.add_argument("--version", action="version", version=haa_plugin.__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary)
        if name == command_name:
            module = importlib.import_module(f"{__name__}.{name}")
            subparser.description = module.__doc__
            module.add_arguments(subparser)
            subparser.set_defaults(run_command=module.run_command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand.

    Args:
        argv: The arguments after the program name. Defaults to ``sys.argv[1:]``.

    Returns:
        The exit status: 0 on success, 1 for invalid input or an I/O error, and 130 if interrupted.

    Raises:
        SystemExit: For ``--help``, ``--version`` or a usage error.
    """
    if argv is None:
        argv = sys.argv[1:]
    parser = build_parser(argv[0] if argv else "")
    args, unknown_arguments = parser.parse_known_args(argv)
    if hasattr(args, "opts"):  # KEY VALUE pairs may precede or follow the flags
        args.opts += unknown_arguments
    elif unknown_arguments:
        parser.error(escape_control_characters(f"unrecognized arguments: {' '.join(unknown_arguments)}"))
    from haa_plugin.cli.common import validate_output_path  # deferred, because --help needs none of its imports

    try:
        validate_output_path(args)
        return args.run_command(args) or 0
    except (HAAError, OSError) as error:
        print_warning(f"haa: error: {_truncate_message(str(error))}")
        return 1
    except KeyboardInterrupt:
        print_warning("haa: interrupted")
        return 130


def _truncate_message(message: str) -> str:
    lines = message.split("\n")
    if len(lines) <= MAX_ERROR_LINES:
        return message
    return "\n".join([*lines[:MAX_ERROR_LINES], f"... and {len(lines) - MAX_ERROR_LINES} more"])
