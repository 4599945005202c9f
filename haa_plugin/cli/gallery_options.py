"""Arguments that the gallery commands share."""

import argparse
from pathlib import Path
from typing import Any

from haa_plugin.cli import common
from haa_plugin.errors import HAAError
from haa_plugin.search.gallery import Gallery

_FILTER_NAMES = ("camera", "track", "recording", "since", "until")


def parse_path(text: str) -> Path:
    """Reject an empty argument, such as an unset shell variable, which ``Path`` reads as the working directory."""
    if not text:
        raise argparse.ArgumentTypeError("must be a non-empty path, got ''")
    return Path(text)


def _parse_tag(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not (name.strip() and value.strip()):
        raise argparse.ArgumentTypeError(f"must be NAME=VALUE, got {text!r}")
    return name, value


def add_gallery(parser: argparse.ArgumentParser, description: str = "written by `haa index`") -> None:
    """Add ``--gallery`` to ``parser``."""
    parser.add_argument("--gallery", type=parse_path, required=True, metavar="FILE", help=description)


def add_tags(parser: argparse.ArgumentParser) -> None:
    """Add ``--tag`` to ``parser``."""
    parser.add_argument(
        "--tag", type=_parse_tag, action="append", default=[], metavar="NAME=VALUE", help="may be repeated"
    )


def get_tags(args: argparse.Namespace) -> dict[str, str]:
    """Return the ``--tag`` arguments by name, or raise :class:`HAAError` if a name has two values."""
    tags: dict[str, str] = {}
    for name, value in args.tag:
        if tags.setdefault(name, value) != value:
            raise HAAError(f"--tag {name} must have one value, got {tags[name]!r} and {value!r}")
    return tags


def add_filters(parser: argparse.ArgumentParser) -> None:
    """Add the flags that select entries to ``parser``."""
    for name in ("camera", "track", "recording"):
        parser.add_argument(f"--{name}", action="append", help=f"only this {name}'s entries; may be repeated")
    parser.add_argument("--since", metavar="TIME", help="from this time on, such as 2027-01-31T09:30")
    parser.add_argument("--until", metavar="TIME", help="before this time")
    add_tags(parser)


def get_filters(args: argparse.Namespace) -> dict[str, Any]:
    """Return the flags of :func:`add_filters` as the filter keywords of :class:`Gallery`."""
    return {name: getattr(args, name) for name in _FILTER_NAMES} | {"tags": get_tags(args)}


def open_gallery(args: argparse.Namespace, *, create: bool = False) -> Gallery:
    """Open ``--gallery`` with its own model, unless ``--weights`` or ``--name`` selects one.

    Raises:
        HAAError: If the gallery is missing and ``create`` is false, or it belongs to another model.
    """
    if not (create or args.gallery.expanduser().exists()):
        raise HAAError(f"{args.gallery}: no such gallery")
    model = None if args.weights is None and args.name is None else common.create_extractor(args)
    options = {name: getattr(args, name) for name in ("device", "backend", "precision")}
    return Gallery(args.gallery, model, create=create, approximate=getattr(args, "approximate", False), **options)
