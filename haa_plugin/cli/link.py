"""Assign an identity to each tracklet of a gallery, across cameras and broken tracks. Existing ids are kept."""

import argparse
from collections import Counter
from pathlib import Path

from haa_plugin.cli import common, gallery_options
from haa_plugin.metrics.identity import compute_identity_metrics
from haa_plugin.search import link_files
from haa_plugin.search.gallery import Gallery
from haa_plugin.search.identities import LinkResult
from haa_plugin.utils.console import escape_control_characters, print_message
from haa_plugin.visualization.identities import write_identity_page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    gallery_options.add_gallery(parser)
    parser.add_argument(
        "--out",
        type=common.make_output_path_type(".csv"),
        metavar="FILE",
        help="one row per tracklet (default: print them)",
    )
    parser.add_argument(
        "--report",
        type=common.make_output_path_type(".html", ".htm"),
        metavar="FILE",
        help="a page with one row per identity",
    )
    parser.add_argument(
        "--tracks-out",
        type=gallery_options.parse_path,
        metavar="DIRECTORY",
        help="write each video's tracks in MOTChallenge format, with identity ids",
    )
    parser.add_argument("--travel-times", type=Path, metavar="FILE", help="a CSV file with from, to and seconds")
    for name, description in {
        "same": "pin two tracklets, named CAMERA:TRACK, to one identity",
        "different": "pin two tracklets to different identities",
        "unpin": "delete the stored pin of two tracklets",
    }.items():
        parser.add_argument(f"--{name}", nargs=2, action="append", default=[], metavar="TRACKLET", help=description)
    parser.add_argument("--threshold", type=float, help="the minimum score, from 0 to 1 (default: estimated)")
    parser.add_argument("--reset", action="store_true", help="cluster the tracklets that have an identity again")
    parser.add_argument(
        "--labels", type=Path, metavar="FILE", help="print IDF1 against a CSV file with camera, track and person"
    )


def run_command(args: argparse.Namespace) -> None:
    travel_times = args.travel_times and link_files.read_travel_times(args.travel_times)
    with Gallery(args.gallery) as gallery:
        recordings = gallery.storage.read_recordings()
        track_paths = args.tracks_out and link_files.get_track_paths(args.tracks_out, recordings)
        with gallery.storage.open_transaction(write=True):  # invalid labels must leave the gallery unchanged
            tracklets = gallery.link_tracklets(
                threshold=args.threshold,
                travel_times=travel_times,
                same=args.same,
                different=args.different,
                unpin=args.unpin,
                reset=args.reset,
            )
            pids = (
                link_files.read_labels(args.labels, tracklets) if args.labels else link_files.get_tag_labels(tracklets)
            )
        if args.out:
            link_files.write_identities(args.out, tracklets)
        else:
            for tracklet in sorted(tracklets, key=lambda tracklet: tracklet.identity_id):
                print_message(escape_control_characters(f"{tracklet.identity_id:6}  {tracklet.name}"))
        _print_summary(args, tracklets)
        _print_metrics(pids, tracklets)
        if args.report:
            write_identity_page(args.report, tracklets, gallery.read_crops)
        if track_paths:
            link_files.write_mot_tracks(track_paths, recordings, tracklets)
    if output_paths := [str(path) for path in (args.out, args.report, args.tracks_out) if path]:
        print_message(f"Wrote {', '.join(output_paths)}")


def _print_summary(args: argparse.Namespace, tracklets: LinkResult) -> None:
    sizes = Counter(tracklet.identity_id for tracklet in tracklets)
    linked_count = sum(size > 1 for size in sizes.values())
    print_message(
        f"{args.gallery}: {len(tracklets)} tracklets, {len(sizes)} identities, {linked_count} with several tracklets"
    )
    if tracklets.threshold:
        print_message(str(tracklets.threshold))
    if tracklets.kept_count and not args.reset:
        print_message(f"{tracklets.kept_count} tracklets keep their identity; --reset clusters them again.")


def _print_metrics(pids: list[str | None], tracklets: LinkResult) -> None:
    if rows := [row for row, pid in enumerate(pids) if pid is not None]:
        metrics = compute_identity_metrics(
            [str(pids[row]) for row in rows], [tracklets[row].identity_id for row in rows]
        )
        print_message(
            f"IDF1 {metrics.idf1:.3f}, pair precision {metrics.pair_precision:.3f}, "
            f"pair recall {metrics.pair_recall:.3f} on {len(rows)} labeled tracklets"
        )
