"""Find the gallery entries that are nearest to the query images, or to a stored track."""

import argparse
from typing import Any

from haa_plugin.cli import common, gallery_options
from haa_plugin.errors import HAAError
from haa_plugin.io.csv import write_table
from haa_plugin.io.discovery import find_images
from haa_plugin.io.files import write_bytes
from haa_plugin.search.entries import Entry
from haa_plugin.search.gallery import Gallery
from haa_plugin.utils.console import print_message
from haa_plugin.visualization import matches

_FORMATS = {".txt": "table", ".json": "json", ".csv": "csv", ".html": "html"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "images", nargs="*", type=gallery_options.parse_path, metavar="IMAGE", help="files or directories"
    )
    parser.add_argument("--query-track", metavar="TRACK", help="search with this stored track, instead of images")
    for name in ("camera", "recording"):
        parser.add_argument(f"--query-{name}", metavar=name.upper(), help=f"the {name} of --query-track")
    gallery_options.add_gallery(parser)
    parser.add_argument(
        "-k", "--top", type=common.make_integer_type(1), default=10, help="matches per query (default: %(default)s)"
    )
    parser.add_argument("--rerank", action="store_true", help="k-reciprocal re-ranking of the nearest 500")
    parser.add_argument("--approximate", action="store_true", help="use FAISS: for 100,000 entries and more")
    parser.add_argument("--tracklets", action="store_true", help="search tracklets; each query directory is one too")
    gallery_options.add_filters(parser)
    common.add_false_match_rate(parser)
    parser.add_argument("--format", choices=_FORMATS.values(), help="default: by the extension of --out, or table")
    parser.add_argument(
        "--out", type=common.make_output_path_type(*_FORMATS), metavar="FILE", help="default: standard output"
    )
    common.add_model(parser, "the gallery's")
    common.add_backend(parser)


def run_command(args: argparse.Namespace) -> None:
    if bool(args.images) == (args.query_track is not None):
        raise HAAError("pass either query images or --query-track")
    if args.images and (args.query_camera is not None or args.query_recording is not None):
        raise HAAError("--query-camera and --query-recording need --query-track")
    output_format = args.format or _FORMATS[args.out.suffix.lower() if args.out else ".txt"]
    if output_format == "csv" and not args.out:
        raise HAAError("--format csv needs --out")
    options = gallery_options.get_filters(args) | {"rerank": args.rerank, "false_match_rate": args.false_match_rate}
    with gallery_options.open_gallery(args) as gallery:
        if not len(gallery):
            raise HAAError(f"{args.gallery}: the gallery is empty")
        search = _search_images if args.images else _search_stored_track
        results, query_images = search(args, gallery, options)
        match output_format:
            case "csv":
                write_table(args.out, matches.CSV_COLUMNS, matches.iterate_csv_rows(results))
                print_message(f"Wrote {args.out}")
                return
            case "json":
                text = matches.format_json(results)
            case "html":
                text = matches.render_search_page(results, query_images, gallery.read_crops, rerank=args.rerank)
            case _:
                text = matches.format_table(results)
    if args.out:
        write_bytes(args.out, (text + "\n").encode(errors="replace"))
        print_message(f"Wrote {args.out}")
    else:
        print_message(text)


def _search_images(
    args: argparse.Namespace, gallery: Gallery, options: dict[str, Any]
) -> tuple[matches.Results, dict[str, str]]:
    if args.tracklets:
        queries = {str(source): find_images([source]) for source in args.images}
        match_lists = [gallery.search_tracklet(frames, args.top, **options) for frames in queries.values()]
    else:
        queries = {str(path): [path] for path in find_images(args.images)}
        match_lists = gallery.search(list(queries), args.top, **options)
    query_images = {query: str(frames[len(frames) // 2]) for query, frames in queries.items()}
    return dict(zip(queries, match_lists, strict=True)), query_images


def _search_stored_track(
    args: argparse.Namespace, gallery: Gallery, options: dict[str, Any]
) -> tuple[matches.Results, dict[str, Entry]]:
    entries = gallery.list_track_entries(args.query_track, camera=args.query_camera, recording=args.query_recording)
    entry = entries[len(entries) // 2]
    fields = {"recording": entry.recording, "camera": entry.camera, "track": entry.track}
    query = ", ".join(f"{name} {value}" for name, value in fields.items() if value is not None)
    return {query: gallery.search_entries(entries, args.top, **options)}, {query: entry}
