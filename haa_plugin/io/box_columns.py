"""Bounding boxes in the columns of a CSV file."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from haa_plugin.errors import HAAError
from haa_plugin.io.crops import MAX_NORMALIZED_COORDINATE, format_box
from haa_plugin.io.csv import CsvRow

BOX_COLUMNS = ("x1", "y1", "x2", "y2")
CROP_COLUMNS = tuple(f"crop_{column}" for column in BOX_COLUMNS)
"""The box of a partial crop within its full-body canvas."""

BoxFormat = Literal["xyxy", "ltwh", "cxcywh"]

_COORDINATE_NAMES = {
    "x1": "x1 xmin minx left xleft xtl tlx xtopleft topleftx xstart startx",
    "y1": "y1 ymin miny top ytop ytl tly ytopleft toplefty ystart starty",
    "x2": "x2 xmax maxx right xright xbr brx xbottomright bottomrightx xend endx",
    "y2": "y2 ymax maxy bottom ybottom ybr bry ybottomright bottomrighty yend endy",
    "w": "w width",
    "h": "h height",
    "cx": "cx xc xcenter centerx xcentre centrex",
    "cy": "cy yc ycenter centery ycentre centrey",
    "x": "x",
    "y": "y",
    "x0": "x0",
    "y0": "y0",
    "rotation": "x3 y3 x4 y4 angle theta rotation",
    "packed": "box xyxy tlbr ltrb",
    "unknown": "bbox bboxes boxes boundingbox rect xywh tlwh ltwh cxcywh xywhn xyxyn 0 1 2 3",
}
_COORDINATE_BY_NAME = {name: coordinate for coordinate, names in _COORDINATE_NAMES.items() for name in names.split()}
_FORMATS: dict[tuple[str, ...], BoxFormat] = {
    ("x1", "y1", "x2", "y2"): "xyxy",
    ("x0", "y0", "x1", "y1"): "xyxy",
    ("x1", "y1", "w", "h"): "ltwh",
    ("x0", "y0", "w", "h"): "ltwh",
    ("cx", "cy", "w", "h"): "cxcywh",
    ("packed",): "xyxy",
}
_STANDARD_PREFIX_PATTERN = re.compile(r"^(?:boundingbox|bbox|box|bb)(?=[a-z\d]{1,12}$)(?!ox$|oxes$|es$)")


class BoxColumns(NamedTuple):
    """The four columns that contain a box, or the one column that contains all four numbers."""

    names: tuple[str, ...]
    format: BoxFormat = "xyxy"

    def parse(self, row: CsvRow) -> tuple[float, ...] | None:
        """Return the box of ``row`` as (x1, y1, x2, y2) in the file's unit, or ``None`` if its cells are empty.

        Raises:
            HAAError: If a coordinate is not a number, or the box has no area.
        """
        if not any(row[name] for name in self.names):
            return None
        x, y, third, fourth = map(row.get_number, self.names) if len(self.names) > 1 else self._unpack(row)
        if self.format == "cxcywh":
            x -= third / 2
            y -= fourth / 2
        box = (x, y, third, fourth) if self.format == "xyxy" else (x, y, x + third, y + fourth)
        if box[2] <= box[0] or box[3] <= box[1]:
            raise row.create_error(f"the box must be x1, y1, x2, y2 with x1 < x2 and y1 < y2, got {format_box(box)}")
        return box

    def parse_normalized(self, row: CsvRow, image_size: Sequence[int] | None = None) -> list[float]:
        """Return the box of ``row`` as (x1, y1, x2, y2) in fractions of the image.

        Args:
            row: A row whose box is normalized, or in pixels if a coordinate exceeds ``MAX_NORMALIZED_COORDINATE``.
            image_size: The image's (height, width). Without it, the box must be normalized.

        Raises:
            HAAError: If the box is missing, malformed or outside the image.
        """
        if (box := self.parse(row)) is None:
            raise row.create_error(f"{', '.join(self.names)} must not be empty")
        if image_size is None and max(box) > MAX_NORMALIZED_COORDINATE:
            raise row.create_error(f"the box must be in fractions of the frame, not in pixels, got {format_box(box)}")
        normalized_box = normalize_box(box, image_size or (1, 1))
        if min(normalized_box[2:]) <= 0 or max(normalized_box[:2]) >= 1:
            raise row.create_error(f"the box must overlap the image, got {format_box(box)}")
        return normalized_box

    def _unpack(self, row: CsvRow) -> list[float]:
        cell = row[self.names[0]]
        values = re.split(r"[\s,;]+", cell.strip("[]() "))
        if len(values) != len(BOX_COLUMNS):
            raise row.create_error(f"the box must be four numbers, x1 y1 x2 y2, got {cell!r:.60}")
        cells = dict(zip(BOX_COLUMNS, values, strict=True))
        return list(map(CsvRow(row.file, row.line_number, cells, row.headers, row.directory).get_number, BOX_COLUMNS))


def normalize_box(box: Sequence[float], image_size: Sequence[int]) -> list[float]:
    """Convert a box in pixels of an image of (height, width) to fractions. A normalized box is unchanged."""
    if max(box) <= MAX_NORMALIZED_COORDINATE:
        return list(box)
    height, width = image_size
    return [value / side for value, side in zip(box, (width, height, width, height), strict=True)]


def find_box_columns(row: CsvRow) -> BoxColumns | None:
    """Find the box columns of a CSV file.

    Args:
        row: Any row of the file.

    Returns:
        The columns and their format, or ``None`` if no column describes a box.

    Raises:
        HAAError: If the columns describe a box incompletely or ambiguously. ``x, y, w, h`` is ambiguous, because
            COCO means the top left corner and YOLO the center.
    """
    columns_by_prefix = _group_coordinate_columns(row)
    for columns in (columns_by_prefix["box"], columns_by_prefix[""]):
        for coordinates, box_format in _FORMATS.items():
            is_oriented = "rotation" in columns and (box_format == "cxcywh" or "x3" in row.headers)
            if set(coordinates) <= columns.keys() and not is_oriented:
                return BoxColumns(tuple(columns[coordinate] for coordinate in coordinates), box_format)
    for prefix, columns in columns_by_prefix.items():
        has_point = bool(columns.keys() & {"x1", "x2"} and columns.keys() & {"y1", "y2"})
        has_position = bool(columns.keys() & {"x", "y", "cx", "cy", "x0", "y0", *BOX_COLUMNS})
        is_box = has_position and len(columns.keys() - {"rotation"}) >= 3
        if is_box or (prefix in ("", "box") and ("unknown" in columns or has_point)):
            headers = ", ".join(row.headers[column] for column in columns.values())
            raise HAAError(
                f"{row.file}: the box format of the columns {headers} is incomplete or ambiguous; name them "
                "x1, y1, x2, y2 (corners), left, top, width, height, or cx, cy, width, height (center), "
                "without a rotation"
            )
    return None


def _group_coordinate_columns(row: CsvRow) -> dict[str, dict[str, str]]:
    """Map each prefix, such as ``face`` in ``face_x1``, to its column for each coordinate."""
    columns_by_prefix: dict[str, dict[str, str]] = defaultdict(dict)
    for column in row.headers:
        if column in CROP_COLUMNS or column.isdecimal():
            continue
        words = [word for word in re.findall(r"[^\W_]+", column) if word not in ("px", "pixel", "pixels")]
        name, prefix_count = _STANDARD_PREFIX_PATTERN.subn("", "".join(words))
        if name in _COORDINATE_BY_NAME:
            columns_by_prefix["box" if prefix_count else ""].setdefault(_COORDINATE_BY_NAME[name], column)
            continue
        for index in range(1, len(words)):
            if coordinate := _COORDINATE_BY_NAME.get("".join(words[index:])):
                columns_by_prefix["_".join(words[:index])].setdefault(coordinate, column)
                break
    return columns_by_prefix
