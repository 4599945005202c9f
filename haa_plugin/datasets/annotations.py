"""Keypoint and head-shoulder box annotations, for training the auxiliary models and for manual alignment."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from haa_plugin.errors import HAAError
from haa_plugin.io.box_columns import BOX_COLUMNS, find_box_columns
from haa_plugin.io.csv import CsvRow, read_table, write_table
from haa_plugin.io.files import PathLike
from haa_plugin.io.image import read_image
from haa_plugin.partial.skeleton import JOINT_NAMES, SKELETON_SIZES, Joints, compute_head_shoulder_boxes, to_joints
from haa_plugin.utils.threads import map_in_threads

KEYPOINT_COLUMNS = ("keypoints_y", "keypoints_x")


@dataclass
class KeypointDataset:
    """Full-body images with their joints and head-shoulder boxes. Supports indexing by a list, and ``+``.

    Attributes:
        images: N arrays of (H, W, 3) uint8 RGB.
        people: The N pids.
        joints: (N, 14, 2) normalized points, and (N, 14) confidences that are 0 for an unknown joint.
        boxes: (N, 4) normalized head-shoulder boxes.
        has_box: (N,) bool.
    """

    images: list[np.ndarray]
    pids: list[str]
    joints: Joints
    boxes: Tensor
    has_box: Tensor

    @classmethod
    def from_joints(cls, images: list[np.ndarray], pids: list[str], joints: Joints) -> Self:
        """Create a dataset whose head-shoulder boxes are derived from ``joints``."""
        sizes = torch.tensor([image.shape[1::-1] for image in images])
        return cls(images, pids, joints, *compute_head_shoulder_boxes(joints, sizes))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, indices: Sequence[int]) -> Self:
        indices = list(indices)
        return type(self)(
            [self.images[index] for index in indices],
            [self.pids[index] for index in indices],
            Joints(self.joints.points[indices], self.joints.confidence[indices]),
            self.boxes[indices],
            self.has_box[indices],
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.images + other.images,
            self.pids + other.pids,
            concatenate_joints([self.joints, other.joints]),
            torch.cat([self.boxes, other.boxes]),
            torch.cat([self.has_box, other.has_box]),
        )


def concatenate_joints(batches: Sequence[Joints]) -> Joints:
    """Concatenate joints along the batch dimension."""
    return Joints(torch.cat([batch.points for batch in batches]), torch.cat([batch.confidence for batch in batches]))


def parse_joints(row: CsvRow, image_size: Sequence[int]) -> Joints:
    """Parse the keypoint cells of a row.

    Args:
        row: Its cells are lists of pixels such as ``[8, 23, -1]``, where -1 marks a missing joint.
        image_size: The image's (height, width).

    Returns:
        A batch of one: (1, 14, 2) normalized points and (1, 14) confidences.

    Raises:
        HAAError: If the lists are malformed or have an unsupported length.
    """
    try:
        ys, xs = (torch.tensor(json.loads(row[column]), dtype=torch.float32) for column in KEYPOINT_COLUMNS)
        confidence = torch.tensor(json.loads(row["confidence"])) if row["confidence"] else torch.ones_like(xs)
    except (ValueError, TypeError) as error:
        raise row.create_error("keypoints must be lists of numbers, such as [8, 23, -1]") from error
    if not (xs.shape == ys.shape == confidence.shape and xs.ndim == 1 and len(xs) in SKELETON_SIZES):
        counts = ", ".join(str(values.numel()) for values in (ys, xs, confidence))
        raise row.create_error(f"each keypoint list needs 14, 17 (COCO) or 18 (OpenPose) values, got {counts}")
    height, width = image_size
    points = torch.stack([xs / width, ys / height], 1)
    is_annotated = (xs != -1) & (ys != -1) & points.isfinite().all(1)
    return to_joints(points.nan_to_num(0, 0, 0)[None], (confidence.float() * is_annotated)[None])


def read_unlabeled_images(paths: Sequence[Path]) -> KeypointDataset:
    """Read images that have neither joints nor boxes.

    Raises:
        HAAError: If an image is unreadable.
    """
    count = len(paths)
    images = list(map_in_threads(read_image, paths))
    pids = [_infer_pid(path) for path in paths]
    return KeypointDataset(images, pids, _make_empty_joints(count), torch.zeros(count, 4), torch.zeros(count).bool())


def read_annotations(file: PathLike, image_directory: PathLike | None, *, keypoints: bool) -> KeypointDataset:
    """Read the training rows of an annotation file, and their images.

    Args:
        file: A CSV file with a ``path`` column.
        image_directory: The base of relative paths. Defaults to the directory of ``file``.
        keypoints: Read the keypoint columns instead of the head-shoulder box columns.

    Returns:
        The annotated images.

    Raises:
        HAAError: If the file is malformed, has no annotated training row, or names an unreadable image.
    """
    rows = read_table(file, ("path", *KEYPOINT_COLUMNS) if keypoints else ("path",))
    box_columns = None if keypoints else find_box_columns(rows[0])
    if not keypoints and box_columns is None:
        raise HAAError(f"{file}: no header row with the columns path, {', '.join(BOX_COLUMNS)}")
    columns = box_columns.names if box_columns else KEYPOINT_COLUMNS
    rows = [row for row in rows if row.get_id("split").lower() in ("", "train", "training")]
    rows = [row for row in rows if any(row[column] for column in columns)]
    if not rows:
        raise HAAError(f"{file}: no training row has {'keypoints' if keypoints else 'a box'}")
    paths = [Path(row.get_path(image_directory)) for row in rows]
    images = list(map_in_threads(read_image, paths))
    pids = [row.get_id("person") or _infer_pid(path) for row, path in zip(rows, paths, strict=True)]
    sizes = [image.shape[:2] for image in images]
    if box_columns is None:
        return KeypointDataset.from_joints(images, pids, concatenate_joints(list(map(parse_joints, rows, sizes))))
    boxes = torch.tensor(list(map(box_columns.parse_normalized, rows, sizes))).clamp(0, 1)
    return KeypointDataset(images, pids, _make_empty_joints(len(rows)), boxes, torch.ones(len(rows), dtype=torch.bool))


def write_annotations(file: PathLike, paths: Sequence[Path], dataset: KeypointDataset) -> None:
    """Write the joints and boxes of ``dataset``, whose images are at ``paths``, for :func:`read_annotations`."""
    rows = []
    for path, image, pid, points, box in zip(
        paths, dataset.images, dataset.pids, dataset.joints.points, dataset.boxes, strict=True
    ):
        xs, ys = (points.double().numpy() * image.shape[1::-1]).round(2).T.tolist()
        rows.append([path, pid, json.dumps(ys), json.dumps(xs), *box.double().numpy().round(4).tolist()])
    write_table(file, ("path", "person", *KEYPOINT_COLUMNS, *BOX_COLUMNS), rows)


def _make_empty_joints(count: int) -> Joints:
    return Joints(torch.zeros(count, len(JOINT_NAMES), 2), torch.zeros(count, len(JOINT_NAMES)))


def _infer_pid(path: Path) -> str:
    """Return the file name up to the first ``_c``, which keeps the validation identities disjoint."""
    return path.name.split("_c")[0]
