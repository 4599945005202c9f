"""List the gallery entries that satisfy all filters, or export them with their features."""

import argparse

from haa_plugin.cli import common, gallery_options
from haa_plugin.search import export
from haa_plugin.search.gallery import Gallery
from haa_plugin.utils.console import escape_control_characters, print_message


def add_arguments(parser: argparse.ArgumentParser) -> None:
    gallery_options.add_gallery(parser)
    gallery_options.add_filters(parser)
    parser.add_argument(
        "--out",
        type=common.make_output_path_type(*export.SUFFIXES),
        metavar="FILE",
        help="export to a .parquet, .csv or .npz file (default: print the metadata)",
    )


def run_command(args: argparse.Namespace) -> None:
    filters = gallery_options.get_filters(args)
    with Gallery(args.gallery) as gallery:
        if args.out:
            print_message(f"Wrote {gallery.export_entries(args.out, **filters)} entries to {args.out}")
            return
        entries = gallery.list_entries(**filters)
        for entry in entries:
            fields = export.format_fields(entry)
            path = fields.pop("path")
            del fields["tags"], fields["frame"]  # the frame is a tag too
            labels = [f"{name}={value}" for name, value in (*fields.items(), *entry.tags.items()) if value is not None]
            print_message(escape_control_characters("  ".join([str(path), *labels])))
        print_message(f"{args.gallery}: {len(entries)} of {len(gallery)} entries")
