"""Embed a gallery again with another model, or update its paths after a directory was moved. No entry is lost."""

import argparse

from haa_plugin.cli import common, gallery_options
from haa_plugin.errors import HAAError
from haa_plugin.search.gallery import Gallery
from haa_plugin.utils.console import print_message


def add_arguments(parser: argparse.ArgumentParser) -> None:
    gallery_options.add_gallery(parser)
    parser.add_argument(
        "--move", nargs=2, type=gallery_options.parse_path, metavar=("OLD", "NEW"), help="a directory that was moved"
    )
    common.add_model(parser, "the model is kept")
    common.add_backend(parser)


def run_command(args: argparse.Namespace) -> None:
    if args.weights is None and (args.name or not args.move):
        raise HAAError("pass --weights to change the model, or only --move to update paths")
    with Gallery(args.gallery) as gallery:
        extractor = None if args.weights is None else common.create_extractor(args)
        if args.move:
            print_message(f"{args.gallery}: {gallery.move_directory(*args.move)} entries are now in {args.move[1]}")
        if extractor:
            print_message(f"{args.gallery}: {gallery.reindex(extractor)} entries embedded with the new model")
