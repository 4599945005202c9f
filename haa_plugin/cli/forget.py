"""Remove and erase the gallery entries that satisfy all filters. No image, video or track file is touched."""

import argparse

from haa_plugin.cli import common, gallery_options
from haa_plugin.errors import HAAError
from haa_plugin.search.gallery import Gallery
from haa_plugin.utils.console import print_message


def add_arguments(parser: argparse.ArgumentParser) -> None:
    gallery_options.add_gallery(parser)
    gallery_options.add_filters(parser)
    parser.add_argument(
        "--older-than", metavar="AGE", help="such as 30d or 12h: by an entry's time, or else by when it was added"
    )
    parser.add_argument(
        "--identity", type=common.make_integer_type(0), metavar="ID", help="an identity_id of `haa link`"
    )


def run_command(args: argparse.Namespace) -> None:
    filters = gallery_options.get_filters(args)
    with Gallery(args.gallery) as gallery:
        messages = gallery.describe_unknown_values(**filters)
        # An unknown value may be a typing error, but it must not block the removal that the other values select.
        removed_count = gallery.remove(**filters, older_than=args.older_than, identity=args.identity)
        if args.identity is not None and not removed_count:
            messages.append(f"no selected entry has identity {args.identity}")
        print_message(f"{args.gallery}: {removed_count} removed; {len(gallery)} images in all")
    if messages:
        raise HAAError("\n".join(f"{args.gallery}: {message}" for message in messages))
