"""Reading of image records from CSV files, directories and image files."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import median

from haa_plugin.errors import ErrorCollector, HAAError
from haa_plugin.io.box_columns import find_box_columns, normalize_box
from haa_plugin.io.csv import CsvRow, read_table
from haa_plugin.io.discovery import find_images
from haa_plugin.io.files import PathLike
from haa_plugin.io.image import read_image
from haa_plugin.io.layouts import FIELDS, Layout, parse_paths
from haa_plugin.io.metadata import ImageRecord, validate_id
from haa_plugin.utils.console import print_warning
from haa_plugin.utils.ids import is_missing_track, normalize_id
from haa_plugin.utils.timestamps import parse_timestamp

CSV_EXTENSIONS = (".csv", ".tsv")
MAX_HEAD_SHOULDER_ASPECT_RATIO = 1.5
"""Height over width in pixels. A head-shoulder box is about square, and a pedestrian's box is 2 to 3."""
MIN_HEAD_SHOULDER_WIDTH = 0.3
"""As a fraction of the image's width."""
BOX_SAMPLE_COUNT = 15

_NON_TAG_FIELDS = frozenset({"path", "camera", "track", "time", ""})
_TIME_OF_DAY_PATTERN = re.compile(r"\d\d?:\d\d")


def is_csv_file(source: PathLike) -> bool:
    """Return whether ``source`` is a CSV file, by its extension."""
    return os.path.splitext(source)[1].lower() in CSV_EXTENSIONS and not os.path.isdir(source)


def read_image_records(source: PathLike, layout: str = "", errors: ErrorCollector | None = None) -> list[ImageRecord]:
    """List the images of a source with their metadata.

    Args:
        source: An image file, a directory or a CSV file.
        layout: A pattern for the paths below a directory, or for the name of an image file.
        errors: Receives a message for each unreadable directory, which is otherwise raised.

    Returns:
        One record per absolute path and box, in the order of the source.

    Raises:
        HAAError: If the source is missing, empty or malformed.
    """
    if not os.fspath(source):
        raise HAAError("the source path must not be empty")
    source = Path(source)
    if is_csv_file(source):
        if layout:
            raise HAAError(f"{source}: layout applies to a directory, not to a CSV file")
        records: dict[object, ImageRecord] = {}
        for row, record in parse_rows(read_table(source, ("path",))):
            if records.setdefault((record.path, record.box), record) != record:
                raise row.create_error(f"{row['path']!r} was listed earlier with other labels")
        return list(records.values())
    pattern = Layout(layout, (*FIELDS, "time", "tag:NAME")) if layout else None
    paths = find_images([source], errors)
    if pattern is None:
        return [ImageRecord(os.path.abspath(path)) for path in paths]
    layout_records = []
    for path, fields in parse_paths(source if source.is_dir() else source.parent, paths, pattern).fields.items():
        try:
            layout_records.append(parse_fields(os.path.abspath(path), fields))
        except HAAError as error:
            raise HAAError(f"{path}: {error}") from error
    return layout_records


def parse_fields(path: str, fields: Mapping[str, str], box: tuple[float, ...] | None = None) -> ImageRecord:
    """Convert the cells of a row, or the fields of a layout, to a record.

    Args:
        path: The image file.
        fields: Strings by name. Every non-empty one except ``camera``, ``track`` and ``time`` is a tag.
        box: The person's box in the file.

    Returns:
        The record.

    Raises:
        HAAError: If an id or the timestamp is malformed.
    """
    camera = _parse_id(fields, "camera")
    track = _parse_id(fields, "track")
    time = fields.get("time", "")
    if fields.get("date") and _TIME_OF_DAY_PATTERN.match(time):
        time = f"{fields['date']} {time}"
    tags = [(name.removeprefix("tag_"), text) for name, text in fields.items() if text and name not in _NON_TAG_FIELDS]
    return ImageRecord(
        path,
        normalize_id(fields["person"]) if fields.get("person") else None,
        camera,
        None if track is None or is_missing_track(track) else track,
        box=box,
        time=parse_timestamp(time) if time else None,
        tags=tuple(tags),
    )


def parse_rows(
    rows: Sequence[CsvRow], columns: Collection[str] | None = None, errors: ErrorCollector | None = None
) -> list[tuple[CsvRow, ImageRecord]]:
    """Convert the rows of a dataset's or a gallery's CSV file to records.

    Args:
        rows: The rows, which must have a ``path`` column.
        columns: The columns to read besides the path and the box. Defaults to all.
        errors: Receives a message for each malformed row, which is otherwise raised.

    Returns:
        Each valid row with its record. Head-shoulder annotations are not person boxes, and are omitted.

    Raises:
        HAAError: If the box columns are ambiguous, or a row is malformed and ``errors`` is ``None``.
    """
    box_columns = find_box_columns(rows[0])
    field_columns = [
        column
        for column in rows[0].headers
        if (columns is None or column in columns) and not (box_columns and column in box_columns.names)
    ]
    parsed_rows = []
    for row in rows:
        try:
            path = row.get_path()
            box = box_columns.parse(row) if box_columns else None
            try:
                parsed_rows.append((row, parse_fields(path, {column: row[column] for column in field_columns}, box)))
            except HAAError as error:
                raise row.create_error(error) from error
        except HAAError as error:
            if errors is None:
                raise
            errors.append(str(error))
    if box_columns and _has_head_shoulder_boxes([record for _, record in parsed_rows if record.box]):
        print_warning(
            f"{rows[0].file}: the boxes are head-shoulder boxes of person crops, so the entire images are used"
        )
        return [(row, record._replace(box=None)) for row, record in parsed_rows]
    return parsed_rows


def _parse_id(fields: Mapping[str, str], name: str) -> str | None:
    if not fields.get(name):
        return None
    text = str(validate_id(fields[name], name))
    return normalize_id(text) if text.endswith(".0") else text  # pandas writes a column with gaps as floats


def _has_head_shoulder_boxes(records: Sequence[ImageRecord]) -> bool:
    """Return whether the boxes are the annotations for ``haa fit localizer``, which use the same columns.

    They are if each file has one identity, and the median box is a wide, square one in the upper half of a portrait
    image.
    """
    pids: dict[str, str | None] = {}
    if any(not record.pid or pids.setdefault(record.path, record.pid) != record.pid for record in records):
        return False
    measurements = []
    for record in records[:: max(1, len(records) // BOX_SAMPLE_COUNT)]:
        with ErrorCollector().collect():  # an unreadable image is reported when it is used
            height, width = read_image(record.path).shape[:2]
            x1, y1, x2, y2 = normalize_box(record.box or (), (height, width))
            measurements.append((height / width, (y2 - y1) * height / ((x2 - x1) * width), x2 - x1, (y1 + y2) / 2))
    if not measurements:
        return False
    image_aspect_ratio, box_aspect_ratio, box_width, center_y = map(median, zip(*measurements, strict=True))
    return (
        image_aspect_ratio > 1
        and box_aspect_ratio < MAX_HEAD_SHOULDER_ASPECT_RATIO
        and box_width >= MIN_HEAD_SHOULDER_WIDTH
        and center_y < 0.5
    )
