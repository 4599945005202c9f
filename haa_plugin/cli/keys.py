"""The flags and KEY VALUE pairs of the commands that take config keys."""

import argparse
import os

from haa_plugin.config import loader
from haa_plugin.config.schema import KEYS, FlatConfig
from haa_plugin.errors import HAAError

_FLAG_KEYS = {
    "sources": "data.sources",
    "targets": "data.targets",
    "transforms": "data.transforms",
    "root": "data.root",
    "layout": "haa.layout",
}
_SECTION_NAMES = {key.split(".")[0] for key in KEYS}


def add_dataset_flags(parser: argparse.ArgumentParser) -> None:
    """Add ``--root`` and ``--layout`` to ``parser``."""
    parser.add_argument("--root", metavar="DIR", help="the directory that holds the datasets (default: $HAA_DATA)")
    parser.add_argument(
        "--layout",
        metavar="PATTERN",
        help="a directory's path pattern, of {person}, {camera}, {track}, {split}, * and **/: '{camera}/{person}/*'",
    )


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    """Add torchreid's flags, the dataset flags and the trailing KEY VALUE pairs to ``parser``."""
    parser.add_argument("--config-file", metavar="FILE", help="a YAML file, or a recipe's name (see `haa info`)")
    parser.add_argument(
        "-s",
        "--sources",
        nargs="+",
        action="append",
        metavar="DATASET",
        help="names, directories or CSV files to train on",
    )
    parser.add_argument(
        "-t", "--targets", nargs="+", action="append", metavar="DATASET", help="to evaluate on (default: the sources)"
    )
    parser.add_argument("--transforms", nargs="+", action="append", metavar="NAME", help="data augmentation")
    add_dataset_flags(parser)
    parser.add_argument(
        "opts", nargs="*", default=[], metavar="KEY VALUE", help="such as: model.name haa_mgn train.lr 0.001"
    )


def get_flag_overrides(args: argparse.Namespace) -> FlatConfig:
    """Return the config values that ``args`` sets through flags, by dotted key."""
    return {key: vars(args)[flag] for flag, key in _FLAG_KEYS.items() if vars(args).get(flag)}


def parse_config_arguments(args: argparse.Namespace) -> tuple[loader.ConfigFile | None, FlatConfig]:
    """Read the config file and collect the command-line overrides.

    Args:
        args: The result of a parser that ``add_config_arguments`` set up.

    Returns:
        The config file, if there is one, and the overrides by dotted key.

    Raises:
        HAAError: If a flag is unknown, a key has no value, or the config file is invalid.
    """
    overrides = get_flag_overrides(args)
    tokens = list(args.opts)
    for key, occurrences in overrides.items():
        if isinstance(occurrences, list):
            trailing_tokens = []
            for flag_tokens in occurrences:  # argparse gives a list flag the KEY VALUE pairs that follow it
                end = next((index for index, token in enumerate(flag_tokens) if _is_key(token)), len(flag_tokens))
                overrides[key] = flag_tokens[:end]
                trailing_tokens += flag_tokens[end:]
            tokens = trailing_tokens + tokens
    if unknown_flags := [key for key in tokens[::2] if key.startswith("-")]:
        raise HAAError(f"unknown flag {unknown_flags[0]}")
    if len(tokens) % 2:
        raise HAAError(f"expected KEY VALUE pairs, but {tokens[-1]!r} has no value")
    config = loader.read_config(args.config_file) if args.config_file else None
    return config, overrides | dict(zip(tokens[::2], tokens[1::2], strict=True))


def _is_key(token: str) -> bool:
    return "." in token and token.split(".")[0] in _SECTION_NAMES and not os.path.exists(token)
