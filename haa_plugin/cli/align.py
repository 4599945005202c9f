"""Align partial crops on a full-body canvas, and complete them with generated pixels."""

import argparse
import io
import os
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from PIL import Image, PngImagePlugin

from haa_plugin.cli import common
from haa_plugin.datasets.annotations import KEYPOINT_COLUMNS, concatenate_joints, parse_joints
from haa_plugin.datasets.validation import require_readable
from haa_plugin.errors import HAAError
from haa_plugin.io.box_columns import CROP_COLUMNS, BoxColumns
from haa_plugin.io.csv import CsvRow, read_table, write_table
from haa_plugin.io.discovery import find_images
from haa_plugin.io.files import write_bytes
from haa_plugin.io.image import read_image, write_image
from haa_plugin.models.wrappers import PartialPreprocessor
from haa_plugin.partial.aligner import ALIGNMENT_METHODS
from haa_plugin.partial.keypoint_rcnn import KeypointRCNN
from haa_plugin.partial.preprocessor import GENERATED_NOTICE
from haa_plugin.partial.skeleton import Joints
from haa_plugin.transforms import crops
from haa_plugin.utils import device
from haa_plugin.utils.console import print_message
from haa_plugin.visualization import drawing

IMAGES_PER_SHEET = 16
MAX_SHEETS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``haa align`` to ``parser``."""
    parser.add_argument("directory", type=Path, metavar="DIR", help="partial person crops")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new directory")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--method",
        choices=ALIGNMENT_METHODS,
        default="box",
        help="the alignment method of the bundled detector (default: %(default)s)",
    )
    source.add_argument(
        "--joints", type=Path, metavar="CSV", help="ground-truth joints: path, keypoints_y, keypoints_x"
    )
    source.add_argument(
        "--boxes", type=Path, metavar="CSV", help="ground-truth normalized boxes: path, " + ", ".join(CROP_COLUMNS)
    )
    source.add_argument(
        "--keypoint-rcnn", nargs="?", const="", metavar="FILE", help="torchvision's detector, downloaded or from FILE"
    )
    parser.add_argument("--joints-weights", metavar="FILE", help="from `haa fit joints`")
    parser.add_argument("--hallucinator-weights", metavar="FILE", help="from `haa fit hallucinator`")
    common.add_device(parser)


def run_command(args: argparse.Namespace) -> None:
    """Write the aligned and completed images, their boxes and contact sheets."""
    paths = find_images([args.directory])
    common.require_empty_directory(args.out)
    require_readable(map(str, paths))
    image_directory = args.directory if args.directory.is_dir() else args.directory.parent
    rows = {}
    if annotation_file := args.joints or args.boxes:
        rows = _read_rows(annotation_file, KEYPOINT_COLUMNS if args.joints else CROP_COLUMNS, paths, image_directory)
    preprocessor = PartialPreprocessor(
        alignment=args.method,
        hallucinate=True,
        detector=None if args.keypoint_rcnn is None else KeypointRCNN(args.keypoint_rcnn),
        joints_weights=args.joints_weights,
        hallucinator_weights=args.hallucinator_weights,
    ).to(device.select_device(args.device))
    output_names = _get_output_names(paths, image_directory)
    box_rows = []
    for sheet_number, batch_paths in enumerate(batched(paths, IMAGES_PER_SHEET), 1):
        images = [read_image(path) for path in batch_paths]
        joints = None
        boxes = None
        if args.joints:
            joints = concatenate_joints(
                [parse_joints(rows[path], image.shape[:2]) for path, image in zip(batch_paths, images, strict=True)]
            )
        if args.boxes:
            boxes = torch.tensor([BoxColumns(CROP_COLUMNS).parse_normalized(rows[path]) for path in batch_paths])
        result = preprocessor.process(images, joints=joints, box=boxes)
        assert result.completed is not None
        for path, aligned, completed, box in zip(
            batch_paths, result.aligned, result.completed, result.box.tolist(), strict=True
        ):
            write_image(args.out / "aligned" / f"{output_names[path]}.png", aligned)
            _write_generated_image(args.out / "completed" / f"{output_names[path]}.generated.png", completed)
            box_rows.append([path.absolute(), *box])
        if sheet_number <= MAX_SHEETS:
            sheet_name = "sheet.png" if sheet_number == 1 else f"sheet_{sheet_number}.png"
            _write_sheet(args.out / sheet_name, images, result.joints, result.aligned, result.completed)
    write_table(args.out / "boxes.csv", ("path", *CROP_COLUMNS), box_rows)
    print_message(
        f"Wrote {len(paths)} aligned and completed images, boxes.csv and sheet.png in {args.out}. {GENERATED_NOTICE}"
    )


def _read_rows(file: Path, columns: tuple[str, ...], paths: list[Path], image_directory: Path) -> dict[Path, CsvRow]:
    """Return the row of each image. Its path is relative to ``file`` or else to ``image_directory``."""
    rows = read_table(file, ("path", *columns))
    row_by_path = {row.get_path(directory): row for directory in (image_directory, None) for row in rows}
    if missing_paths := [path for path in paths if os.path.abspath(path) not in row_by_path]:
        raise HAAError(f"{file}: has no row for {missing_paths[0]}")
    return {path: row_by_path[os.path.abspath(path)] for path in paths}


def _get_output_names(paths: list[Path], image_directory: Path) -> dict[Path, Path]:
    """Return relative paths, without their extensions unless that makes two of them equal."""
    names = {path: path.relative_to(image_directory) for path in paths}
    stems = {path: name.with_suffix("") for path, name in names.items()}
    return stems if len(set(stems.values())) == len(stems) else names


def _write_generated_image(path: Path, image: np.ndarray) -> None:
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("Comment", GENERATED_NOTICE)
    buffer = io.BytesIO()
    Image.fromarray(drawing.mark_as_generated(image)).save(buffer, "PNG", pnginfo=png_info)
    write_bytes(path, buffer.getbuffer())


def _write_sheet(
    path: Path, images: list[np.ndarray], joints: Joints, aligned: np.ndarray, completed: np.ndarray
) -> None:
    inputs = [crops.resize_crop(image, crops.CANVAS_SIZE) for image in images]
    skeletons = list(map(drawing.draw_joints, inputs, joints.points.cpu().numpy(), joints.confidence.cpu().numpy()))
    watermarked = [drawing.mark_as_generated(image) for image in completed]
    drawing.write_image_grid(
        path, {"input": inputs, "joints": skeletons, "aligned": list(aligned), "completed": watermarked}
    )
