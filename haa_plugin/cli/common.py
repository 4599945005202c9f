"""Arguments and checks that several commands share. Slow imports are deferred to the functions that need them."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from haa_plugin.checkpoint import pretrained
from haa_plugin.errors import HAAError

if TYPE_CHECKING:
    from haa_plugin.inference.extractor import Extractor


def add_device(parser: argparse.ArgumentParser) -> None:
    """Add ``--device`` to ``parser``."""
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")


def add_backend(parser: argparse.ArgumentParser) -> None:
    """Add ``--device``, ``--backend`` and ``--precision`` to ``parser``."""
    from haa_plugin.inference.backends.factory import PRECISIONS

    add_device(parser)
    parser.add_argument("--backend", choices=PRECISIONS, default="auto", help="default: the fastest on this machine")
    parser.add_argument(
        "--precision",
        choices=("auto", *PRECISIONS["auto"]),
        default="auto",
        help="default: the fastest that is validated for the model",
    )


def add_false_match_rate(parser: argparse.ArgumentParser) -> None:
    """Add ``--false-match-rate``, which takes a fraction or a percentage, to ``parser``."""
    from haa_plugin.verification.calibration import DEFAULT_FALSE_MATCH_RATE, validate_false_match_rate

    def parse_rate(text: str) -> float:
        try:
            return validate_false_match_rate(float(text[:-1]) / 100 if text.endswith("%") else float(text))
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    parser.add_argument(
        "--false-match-rate",
        type=parse_rate,
        default=DEFAULT_FALSE_MATCH_RATE,
        metavar="RATE",
        help="the fraction of absent identities that may be reported as the same person (default: %(default)s)",
    )


def add_model(parser: argparse.ArgumentParser, default: str = pretrained.DEFAULT_MODEL) -> None:
    """Add ``--weights`` and ``--name`` to ``parser``. ``default`` describes the default model in the help text."""
    parser.add_argument(
        "--weights",
        metavar="FILE",
        help="a packaged model's name, a file, hf://owner/repo/file, a Google Drive link or an https URL; "
        f"#sha256=HEX may follow (default: {default})",
    )
    parser.add_argument("--name", metavar="MODEL", help="the model name, for a checkpoint of torchreid's own engines")


def make_integer_type(minimum: int) -> Callable[[str], int]:
    """Return an argparse type for integers that are at least ``minimum``."""

    def parse_integer(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be an integer >= {minimum}, got {text!r}")
        return int(text)

    return parse_integer


def make_output_path_type(*extensions: str) -> Callable[[str], Path]:
    """Return an argparse type for an output path that has one of ``extensions``.

    Requiring the extension keeps a typing error from overwriting a model, a gallery or an image.
    """

    def parse_path(text: str) -> Path:
        if Path(text).suffix.lower() not in extensions:
            raise argparse.ArgumentTypeError(f"{text} must end in {' or '.join(extensions)}")
        return Path(text)

    return parse_path


def create_extractor(args: argparse.Namespace, *, progress: bool = False) -> Extractor:
    """Create the extractor that the command line selects.

    Args:
        args: Holds the arguments of ``add_model`` and ``add_backend``.
        progress: Whether to show a progress bar on a terminal.

    Returns:
        The extractor.

    Raises:
        HAAError: If the model cannot be loaded or the arguments conflict.
    """
    from haa_plugin.inference.extractor import Extractor

    return Extractor(
        args.weights, args.device, name=args.name, backend=args.backend, precision=args.precision, progress=progress
    )


def validate_output_path(args: argparse.Namespace) -> None:
    """Check that ``--out``, whatever its extension, does not overwrite valuable data.

    Args:
        args: The parsed arguments of any command.

    Raises:
        HAAError: If ``--out`` is a gallery or a file that another argument names.
    """
    other_arguments = dict(vars(args))
    output_path = other_arguments.pop("out", None)
    if not output_path or not output_path.is_file():
        return
    from haa_plugin.search.storage import is_database

    if is_database(output_path):
        raise HAAError(f"{output_path}: is a gallery, and would be lost; choose another --out")
    for argument in other_arguments.values():
        values = argument if isinstance(argument, list) else [argument]
        for value in values:
            if isinstance(value, str | Path) and os.path.exists(value) and output_path.samefile(value):
                raise HAAError(f"{output_path}: this command reads it, and it would be lost; choose another --out")


def require_empty_directory(directory: Path) -> None:
    """Raise ``HAAError`` unless ``directory`` is missing or empty."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise HAAError(f"{directory}: already exists and is not empty; choose another directory")
