"""Retrain a bundled auxiliary model on your own full-body images. The same command resumes."""

import argparse
from pathlib import Path

from haa_plugin.cli import common
from haa_plugin.datasets.annotations import KeypointDataset, read_annotations, read_unlabeled_images
from haa_plugin.errors import HAAError
from haa_plugin.io.discovery import find_images
from haa_plugin.training.tasks.auxiliary import AuxiliaryTask, train_auxiliary_model
from haa_plugin.training.tasks.inpainting import NETWORKS, HallucinatorTask
from haa_plugin.training.tasks.keypoints import KeypointTask
from haa_plugin.training.tasks.localizer import LocalizerTask
from haa_plugin.utils.device import select_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add one subcommand per auxiliary model."""
    subparsers = parser.add_subparsers(dest="part", required=True)
    keypoints_help = "columns path, keypoints_y, keypoints_x"

    localizer = _add_subcommand(subparsers, "localizer", "the head-shoulder localizer, from boxes or keypoints")
    labels = localizer.add_mutually_exclusive_group(required=True)
    labels.add_argument("--keypoints", type=Path, metavar="CSV", help=keypoints_help)
    labels.add_argument("--boxes", type=Path, metavar="CSV", help="columns path, x1, y1, x2, y2")

    joints = _add_subcommand(
        subparsers, "joints", "the joint detector, from keypoints; from images alone, only its box regression"
    )
    joints.add_argument("--keypoints", type=Path, metavar="CSV", help=keypoints_help)

    for subparser in (localizer, joints):
        subparser.add_argument(
            "--init", default="bundled", help="bundled (default), imagenet, random, or a file from an earlier fit"
        )

    hallucinator = _add_subcommand(subparsers, "hallucinator", "the completion network, from images alone")
    hallucinator.add_argument("--network", choices=NETWORKS, help="default: large on a GPU, small on a CPU")
    hallucinator.add_argument(
        "--paired", action=argparse.BooleanOptionalAction, default=True, help="add the supervised L1 loss"
    )


def _add_subcommand(subparsers: argparse._SubParsersAction, name: str, help_text: str) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(name, help=help_text, description=help_text)
    parser.set_defaults(boxes=None, keypoints=None)
    parser.add_argument("--images", type=Path, metavar="DIR", help="the images; for a CSV, by default its directory")
    parser.add_argument(
        "--out", type=Path, default=Path("log", name), metavar="DIR", help=f"receives {name}.pth (default: %(default)s)"
    )
    parser.add_argument("--epochs", type=common.make_integer_type(1))
    parser.add_argument("--seed", type=common.make_integer_type(0), default=0)
    common.add_device(parser)
    return parser


def _read_dataset(args: argparse.Namespace) -> KeypointDataset:
    if args.keypoints or args.boxes:
        return read_annotations(args.keypoints or args.boxes, args.images, keypoints=bool(args.keypoints))
    if not args.images:
        raise HAAError("--images DIR is required without a CSV file: a directory of full-body training images")
    return read_unlabeled_images(find_images([args.images]))


def run_command(args: argparse.Namespace) -> None:
    """Train the auxiliary model that ``args.part`` names."""
    device = select_device(args.device)
    dataset = _read_dataset(args)
    task: AuxiliaryTask
    if args.part == "localizer":
        task = LocalizerTask(device, args.init)
        default_epochs = 16
    elif args.part == "joints":
        task = KeypointTask(device, args.init)
        default_epochs = 50
    else:
        is_gpu = device.type == "cuda"
        task = HallucinatorTask(device, network=args.network or ("large" if is_gpu else "small"), paired=args.paired)
        default_epochs = 100 if is_gpu else 4
    train_auxiliary_model(task, dataset, args.out, epochs=args.epochs or default_epochs, seed=args.seed)
