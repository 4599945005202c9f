"""Add images or a tracked video to a gallery, or remove them. Stored ones are skipped, so the same command resumes."""

import argparse
import os

from haa_plugin.cli import common, gallery_options
from haa_plugin.cli.gallery_options import parse_path
from haa_plugin.errors import HAAError
from haa_plugin.io.video import VIDEO_EXTENSIONS
from haa_plugin.search.crop_selection import DEFAULT_CROPS_PER_TRACK
from haa_plugin.utils.console import print_message

_METADATA_NAMES = ("camera", "track", "time", "recording")
_VIDEO_FLAGS = {
    "start_time": "--start-time",
    "first_frame": "--first-frame",
    "frame_rate": "--frame-rate",
    "class_name": "--class",
    "crops_per_track": "--crops-per-track",
    "thumbnails": "--thumbnails",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "images", nargs="*", type=parse_path, metavar="IMAGE", help="files, directories or CSV files; or one video"
    )
    gallery_options.add_gallery(parser, "created if missing")
    parser.add_argument(
        "--remove",
        nargs="+",
        action="extend",
        default=[],
        type=parse_path,
        metavar="IMAGE",
        help="files or directories to remove, and not to add",
    )
    parser.add_argument("--prune", action="store_true", help="remove the entries whose files were deleted")
    parser.add_argument(
        "--approximate", action="store_true", help="also build the index for `haa search --approximate`"
    )
    parser.add_argument(
        "--layout", metavar="PATTERN", help="extracts {camera}, {track}, {time} and {tag:NAME} from paths"
    )
    for name in ("camera", "track", "time"):
        parser.add_argument(f"--{name}", help="of all added images, unless a path or a row specifies another")
    parser.add_argument("--recording", help="a name for the scope of the track ids (default: inferred)")
    gallery_options.add_tags(parser)
    common.add_model(parser, "the gallery's, or haa_small for a new one")
    common.add_backend(parser)
    _add_video_arguments(parser.add_argument_group("a video file or a directory of frames"))


def _add_video_arguments(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--tracks", type=parse_path, metavar="FILE", help="MOTChallenge text, or CSV with headers")
    group.add_argument("--start-time", metavar="TIME", help="of the first frame, such as 2027-01-31T09:30")
    group.add_argument(
        "--first-frame",
        type=int,
        choices=(0, 1),
        help="the first frame's number in --tracks (default: 1 for MOTChallenge text; for CSV, the one that fits)",
    )
    group.add_argument("--frame-rate", type=float, metavar="FPS", help="default: use the stream's timestamps")
    group.add_argument("--class", dest="class_name", metavar="CLASS", help="keep only this value of the class column")
    group.add_argument(
        "--crops-per-track", type=common.make_integer_type(1), metavar="N", help=f"default: {DEFAULT_CROPS_PER_TRACK}"
    )
    group.add_argument(
        "--thumbnails", action="store_true", default=None, help="store the crops, which are personal data"
    )


def _validate_video_arguments(args: argparse.Namespace) -> None:
    if args.tracks is None:
        if videos := [path for path in args.images if path.suffix.lower() in VIDEO_EXTENSIONS and path.is_file()]:
            raise HAAError(f"{videos[0]}: a video needs --tracks, the output of a tracker")
        if flags := [flag for name, flag in _VIDEO_FLAGS.items() if getattr(args, name) is not None]:
            raise HAAError(f"{flags[0]} applies to a video, and needs --tracks")
        return
    if len(args.images) != 1:
        raise HAAError(f"--tracks needs one video or directory of frames, got {len(args.images)}")
    if not args.tracks.is_file():
        raise HAAError(f"{args.tracks}: --tracks must be an existing file, in MOTChallenge or CSV format")
    if args.layout or args.track is not None or args.time is not None or args.remove:
        raise HAAError("--layout, --track, --time and --remove do not apply with --tracks; a video has a --start-time")


def run_command(args: argparse.Namespace) -> None:
    if missing_paths := [path for path in args.images if not path.exists()]:
        raise HAAError(f"{missing_paths[0]}: no such file or directory")
    _validate_video_arguments(args)
    if args.layout == "":
        raise HAAError("--layout must be a non-empty pattern, got ''")
    metadata = {name: getattr(args, name) for name in _METADATA_NAMES}
    if not args.images and (args.layout or args.tag or any(value is not None for value in metadata.values())):
        raise HAAError(
            "--layout, --camera, --track, --time, --recording and --tag describe images to add; "
            "`haa forget` removes by them"
        )
    tags = gallery_options.get_tags(args)
    with gallery_options.open_gallery(args, create=bool(args.images or args.weights)) as gallery:
        for path in args.remove:
            if not gallery.paths(path) and not (args.images and path.exists()):
                gallery.remove([])  # completes the erasure of an interrupted removal
                raise HAAError(f"{args.gallery}: has no entry at {path}, so nothing was changed")
        removed_count = gallery.remove(args.remove) if args.remove else 0
        if args.prune:
            removed_count += gallery.prune()
        if args.tracks:
            options = {name: getattr(args, name) for name in ("camera", "recording", *_VIDEO_FLAGS)}
            options = {name: value for name, value in options.items() if value is not None}
            counts = gallery.add_video(args.images[0], args.tracks, tags=tags, **options)
            for name, recording in gallery.storage.read_recordings().items():
                if recording.video_path == os.path.abspath(args.images[0]):
                    print_message(
                        f"{args.images[0]}: recording {name}, with frames counted from {recording.first_frame}"
                    )
        else:
            counts = gallery.add(args.images, **metadata, tags=tags, layout=args.layout or "", without=args.remove)
        if args.approximate:
            gallery.load()
        print_message(
            f"{args.gallery}: {counts.added} added, {counts.unchanged} unchanged, {removed_count} removed; "
            f"{len(gallery)} images in all"
        )
