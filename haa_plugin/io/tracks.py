"""Reading of a tracker's output: MOTChallenge text, or a CSV file with headers."""

import csv
import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from haa_plugin.errors import MAX_LISTED_CHOICES, HAAError, format_unknown_choice
from haa_plugin.io.box_columns import BOX_COLUMNS, BoxColumns, find_box_columns
from haa_plugin.io.crops import MAX_NORMALIZED_COORDINATE, format_box
from haa_plugin.io.csv import MAX_BYTES, MAX_HEADER_LENGTH, MAX_TITLE_LINES, CsvRow, get_column_names
from haa_plugin.io.files import PathLike
from haa_plugin.io.metadata import Id, get_id_key
from haa_plugin.utils.console import print_warning
from haa_plugin.utils.constants import Size
from haa_plugin.utils.ids import is_missing_track

MAX_BOXES_PER_FRAME = 2000
MAX_FRAME_NUMBER = 2**31
UNTRACKED = -1

_DELIMITERS = ";\t|, "
"""The comma is late because the other delimiters go with decimal commas."""
_MOT_COLUMNS = ("frame", "track", "left", "top", "width", "height", "confidence", "class")
_MOT_REQUIRED_COUNT = 6
_COLUMN_NAMES = {
    "frame": ("frame", "frameid", "frameidx", "frameindex", "frameno", "framenum", "framenumber", "framenr"),
    "track": ("track", "trackid", "trackerid", "trackingid", "objectid", "objid", "targetid", "id", "person"),
    "confidence": ("confidence", "conf", "score"),
    "class": ("classname", "label", "path", "class", "classid", "cls"),  # Ultralytics' `name` is a synonym of `path`
    "camera": ("camera",),
}
_PERSON_CLASSES = ("person", "pedestrian")
_NUMBER_PATTERN = re.compile(r"[-+]?\d+([.,]\d*)?(e[-+]?\d+)?", re.IGNORECASE)
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r'"-?[1-9]\d{0,2},\d{3}"')
_BOX_MAPPING_PATTERN = re.compile(r"""["']([xy][12])["']\s*:\s*([^,}\s]+)""")


@dataclass(frozen=True)
class Tracks:
    """The rows of a track file as arrays, sorted by frame.

    Attributes:
        path: The file.
        line_numbers: (N,) lines in the file, counted from 1.
        frames: (N,) frame numbers, as written.
        track_indices: (N,) indices into ``track_ids``, or ``UNTRACKED``.
        boxes: (N, 4) x1, y1, x2, y2 in pixels.
        confidences: (N,) detection confidences, which are 1 if the file has none.
        track_ids: The distinct track ids.
        has_header: False for MOTChallenge text.
        first_frame: The number of the video's first frame. :meth:`align_to_video` determines it.
    """

    path: Path
    line_numbers: np.ndarray
    frames: np.ndarray
    track_indices: np.ndarray
    boxes: np.ndarray
    confidences: np.ndarray
    track_ids: list[Id]
    has_header: bool
    first_frame: int = 1

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the rows that a mask or an index array selects."""
        arrays = {name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]

    def find_first_row(self, mask: np.ndarray) -> int:
        """Return the row of the (N,) ``mask`` that comes first in the file."""
        rows = np.flatnonzero(mask)
        return int(rows[self.line_numbers[rows].argmin()])

    def create_error(self, row: int, cause: str) -> HAAError:
        """Return an error that names the file, the line of ``row`` and ``cause``."""
        return HAAError(f"{self.path}, line {self.line_numbers[row]}: {cause}")

    def compute_visible_fractions(self, frame_size: Size) -> np.ndarray:
        """Return the (N,) fraction of each box's area that is inside a frame of (height, width)."""
        clipped_boxes = self.boxes.clip(0, frame_size[::-1] * 2)
        return compute_areas(clipped_boxes) / compute_areas(self.boxes)

    def align_to_video(self, frame_count: int, frame_size: Size, first_frame: int | None) -> Self:
        """Check that all rows fit a video, and determine ``first_frame``.

        Args:
            frame_count: The number of frames in the video.
            frame_size: The (height, width) of an upright frame.
            first_frame: 0 or 1. By default, MOTChallenge's 1, or for a CSV file the only value that fits.

        Returns:
            The tracks with ``first_frame``.

        Raises:
            HAAError: If a frame number or a box does not fit, or ``first_frame`` is needed.
        """
        if first_frame is None:
            first_frame = self._infer_first_frame(frame_count)
        if first_frame not in (0, 1):
            raise HAAError(f"first_frame must be 0 or 1, got {first_frame!r}")
        last_frame = first_frame + frame_count - 1
        if (is_outside := (self.frames < first_frame) | (self.frames > last_frame)).any():
            row = self.find_first_row(is_outside)
            hint = "; if frames count from 0, pass --first-frame 0 (first_frame=0)" if self.frames[row] == 0 else ""
            raise self.create_error(
                row, f"frame must be in {first_frame}..{last_frame} for this video, got {self.frames[row]}{hint}"
            )
        self._validate_boxes(frame_size)
        return replace(self, first_frame=int(first_frame))

    def _infer_first_frame(self, frame_count: int) -> int:
        if not self.has_header or self.frames[-1] >= frame_count:
            return 1
        if self.frames[0] <= 0:
            return 0
        raise HAAError(
            f"{self.path}: frames {self.frames[0]}..{self.frames[-1]} fit the video whether they count from 0 or "
            "from 1; pass --first-frame 0 or 1 (first_frame)"
        )

    def _validate_boxes(self, frame_size: Size) -> None:
        if self.boxes.max() <= MAX_NORMALIZED_COORDINATE:
            raise self.create_error(0, f"the box must be in pixels, not normalized, got {format_box(self.boxes[0])}")
        visible_fractions = self.compute_visible_fractions(frame_size)
        is_invalid = visible_fractions <= 0
        if np.median(visible_fractions) < 0.5:  # trackers extrapolate past the border, but not for most boxes
            is_invalid = visible_fractions < 0.5
        if is_invalid.any():
            row = self.find_first_row(is_invalid)
            raise self.create_error(
                row,
                f"the box with the corners {format_box(self.boxes[row])} does not fit the "
                f"{frame_size[1]}x{frame_size[0]} frame; check the tracker's resolution and box format",
            )


def compute_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the (N,) areas of (N, 4) boxes given as x1, y1, x2, y2. An inverted box has none."""
    return (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1)


class _Layout(NamedTuple):
    """The structure of a track file. ``roles`` maps a key of ``_COLUMN_NAMES`` to its column."""

    first_line_index: int
    delimiter: str
    headers: list[str] | None
    columns: list[str]
    roles: dict[str, str]


def read_tracks(path: PathLike, class_name: Id | None = None) -> Tracks:
    """Read a UTF-8 track file, one line at a time.

    Args:
        path: MOTChallenge text, or a CSV file with a frame, a track and a box.
        class_name: The value of the class column to keep. By default ``person`` if it occurs, and otherwise all.

    Returns:
        The rows, without exact duplicates.

    Raises:
        HAAError: If the file is unreadable, too large or malformed, or a track has two boxes in a frame.
    """
    path = Path(path).expanduser()
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise HAAError(f"{path}: a track file must be at most {MAX_BYTES >> 20} MiB, got {size >> 20} MiB")
        with path.open(encoding="utf-8-sig") as file:
            lines = (line.replace("\0", "").strip(" \n") for line in file)
            first_lines = list(islice(lines, MAX_TITLE_LINES))
            layout = _find_layout(path, first_lines)
            rows = _iterate_rows(path, chain(first_lines[layout.first_line_index :], lines), layout)
            tracks = _parse_rows(path, rows, layout, class_name)
    except OSError as error:
        raise HAAError(f"{path}: cannot read ({error.strerror})") from error
    except UnicodeDecodeError as error:
        raise HAAError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'") from error
    return _sort_rows(tracks)


def _find_layout(path: Path, lines: list[str]) -> _Layout:
    has_unknown_header = False
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:MAX_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True), [])
            cells = [cell.strip() for cell in cells]
            number_count = sum(bool(_NUMBER_PATTERN.fullmatch(cell)) for cell in cells[:_MOT_REQUIRED_COUNT])
            if number_count >= _MOT_REQUIRED_COUNT - 1:  # a row with one bad cell is reported, not skipped as a title
                if has_unknown_header:
                    raise HAAError(f"{path}: the header above line {index + 1} must have a frame and a track_id column")
                return _Layout(index, delimiter, None, list(_MOT_COLUMNS), {name: name for name in _MOT_COLUMNS})
            columns = get_column_names([cell.strip("#<> ") for cell in cells])
            roles = _find_roles(columns)
            if {"frame", "track"} <= roles.keys() and len(columns) > 2 and (delimiter != " " or len(columns) > 5):
                return _Layout(index, delimiter, cells, columns, roles)
            has_unknown_header |= delimiter != " " and sum(map(bool, cells)) >= _MOT_REQUIRED_COUNT
    raise HAAError(
        f"{path}: expected MOTChallenge rows (frame, id, left, top, width, height), or a header with frame, track_id "
        "and a box"
    )


def _find_roles(columns: list[str]) -> dict[str, str]:
    columns_by_key = {re.sub(r"[\W_]", "", column): column for column in reversed(columns)}
    roles = {}
    for role, names in _COLUMN_NAMES.items():
        if candidates := [columns_by_key[name] for name in names if name in columns_by_key]:
            roles[role] = candidates[0]
    return roles


def _iterate_rows(path: Path, lines: Iterator[str], layout: _Layout) -> Iterator[CsvRow]:
    headers = dict(zip(layout.columns, layout.headers or layout.columns, strict=True))
    if duplicates := [name for name in layout.columns if name and layout.columns.count(name) > 1]:
        raise HAAError(f"{path}: two columns are named {duplicates[0]!r}")
    cell_count = len(layout.headers or ())
    for line_number, line in enumerate(lines, layout.first_line_index + 1):
        try:  # one reader per line, so that an unclosed quote cannot include the following rows
            cells = next(csv.reader([line], delimiter=layout.delimiter, skipinitialspace=True), [])
        except csv.Error as error:
            raise HAAError(f"{path}, line {line_number}: malformed row ({error})") from error
        cells = [cell.strip() for cell in cells]
        if not any(cells) or cells == layout.headers or line.startswith("#"):
            continue
        row = CsvRow(path, line_number, dict(zip(layout.columns, cells, strict=False)), headers, "")
        cell_count = cell_count or len(cells)
        if any(cells[cell_count:]):
            raise row.create_error(f"expected {cell_count} cells, got {len(cells)}")
        if layout.delimiter == "," and (match := _AMBIGUOUS_NUMBER_PATTERN.search(line)):
            raise row.create_error(f"the comma in {match[0]} is ambiguous; save numbers without thousands separators")
        yield row


def _parse_number(row: CsvRow, column: str) -> float:
    """Call ``row.get_number`` only if ``float`` fails, because it is ten times slower."""
    try:
        value = float(row[column])
    except ValueError:
        value = math.nan
    return value if math.isfinite(value) else row.get_number(column)


def _parse_box(row: CsvRow, box_columns: BoxColumns) -> tuple[float, ...] | None:
    if box_columns.format != "cxcywh" and len(box_columns.names) > 1 and row[box_columns.names[0]]:
        x, y, third, fourth = (_parse_number(row, name) for name in box_columns.names)
        box = (x, y, third, fourth) if box_columns.format == "xyxy" else (x, y, x + third, y + fourth)
        if box[2] > x and box[3] > y:
            return box
        if box_columns.format == "ltwh":
            raise row.create_error(f"width and height must be positive, got {third:g} and {fourth:g}")
    elif coordinates := dict(_BOX_MAPPING_PATTERN.findall(row[box_columns.names[0]])):  # Ultralytics' `box` column
        return BoxColumns(BOX_COLUMNS).parse(replace(row, cells=coordinates))
    return box_columns.parse(row)


class _Codes(dict[str, int]):
    """Maps each spelling of an id to a value of ``index_by_key``, or ``UNTRACKED`` for a missing id."""

    def __init__(self) -> None:
        super().__init__()
        self.index_by_key: dict[str, int] = {}

    def __missing__(self, text: str) -> int:
        key = get_id_key(text)
        if _NUMBER_PATTERN.fullmatch(key) and not key.isdecimal():  # `numpy.savetxt` writes 7 as 7.000000e+00
            number = float(key.replace(",", "."))
            if number.is_integer() and abs(number) < 1e11:  # a spreadsheet truncates larger ones
                key = str(int(number))
        is_missing = not key or is_missing_track(key) or bool(re.fullmatch(r"-\d+", key))
        self[text] = UNTRACKED if is_missing else self.index_by_key.setdefault(key, len(self.index_by_key))
        return self[text]


def _parse_rows(path: Path, rows: Iterator[CsvRow], layout: _Layout, class_name: Id | None) -> Tracks:
    frame_column = layout.roles["frame"]
    confidence_column = layout.roles.get("confidence", "\0")
    codes = {role: _Codes() for role in ("track", "class", "camera")}
    coded_columns = [(codes[role], layout.roles.get(role, "\0")) for role in codes]
    integers = array("i")
    numbers = array("d")
    box_columns = None
    for row in rows:
        if not (box_columns := box_columns or find_box_columns(row)):
            raise HAAError(f"{path}: has no box columns, such as x1, y1, x2, y2 or left, top, width, height")
        frame = _parse_number(row, frame_column)
        if not frame.is_integer() or abs(frame) >= MAX_FRAME_NUMBER:
            raise row.create_error(
                f"frame must be an integer below 2**31 without separators, got {row[frame_column]!r:.60}"
            )
        indices = [column_codes[row[column]] for column_codes, column in coded_columns]
        if (box := _parse_box(row, box_columns)) is None:
            if indices[0] != UNTRACKED:
                raise row.create_error("the box is empty")
            continue
        if len(codes["camera"].index_by_key) > 1:
            raise row.create_error(f"a track file must have one camera, got {', '.join(codes['camera'].index_by_key)}")
        integers.extend((row.line_number, int(frame), *indices[:2]))
        numbers.extend((*box, _parse_number(row, confidence_column) if row[confidence_column][-1:].isdigit() else 1))
    line_numbers, frames, track_indices, class_indices = np.frombuffer(integers, np.intc).reshape(-1, 4).T
    values = np.frombuffer(numbers).reshape(-1, 5)
    track_ids = [int(key) if key.isdecimal() and len(key) < 19 else key for key in codes["track"].index_by_key]
    has_header = layout.headers is not None
    tracks = Tracks(path, line_numbers, frames, track_indices, values[:, :4], values[:, 4], track_ids, has_header)
    if (selected_indices := _select_classes(path, codes["class"].index_by_key, class_name)) is not None:
        is_selected = np.isin(class_indices, selected_indices)
        tracks = replace(tracks, track_indices=np.where(is_selected, track_indices, UNTRACKED))
    if not len(frames):
        raise HAAError(f"{path}: contains no boxes")
    if (tracks.track_indices == UNTRACKED).all():
        raise HAAError(f"{path}: no row has a track id; pass a tracker's output, not a detector's")
    return tracks


def _select_classes(path: Path, index_by_class: dict[str, int], class_name: Id | None) -> list[int] | None:
    """Return the indices of the classes to keep, or ``None`` for all rows."""
    if class_name is not None:
        if not index_by_class:
            raise HAAError(f"{path}: has no class column, so the class {class_name!r} cannot be selected")
        key = get_id_key(class_name).casefold()
        if indices := [index for name, index in index_by_class.items() if name.casefold() == key]:
            return indices
        raise HAAError(f"{path}: {format_unknown_choice('class', class_name, index_by_class)}")
    person_names = {name for name in index_by_class if name.casefold().strip(".") in _PERSON_CLASSES}
    other_names = ", ".join(sorted(index_by_class.keys() - person_names)[:MAX_LISTED_CHOICES])
    if person_names and other_names:
        print_warning(f"{path}: skipped the rows of the classes {other_names}")
        return [index_by_class[name] for name in person_names]
    if len(index_by_class) > 1 and all(name.isdecimal() for name in index_by_class):
        print_warning(f"{path}: all of the classes {other_names} are read as people; --class (class_name) selects one")
    return None


def _sort_rows(tracks: Tracks) -> Tracks:
    tracks = tracks.select_rows(np.lexsort((tracks.track_indices, tracks.frames)))
    is_repeated = np.zeros(len(tracks.frames), bool)
    is_repeated[1:] = (np.diff(tracks.frames) == 0) & (np.diff(tracks.track_indices) == 0)
    is_repeated &= tracks.track_indices != UNTRACKED
    rows = np.flatnonzero(is_repeated)
    if len(conflicting_rows := rows[(tracks.boxes[rows] != tracks.boxes[rows - 1]).any(axis=1)]):
        row = conflicting_rows[0]
        raise tracks.create_error(
            row,
            f"track {tracks.track_ids[tracks.track_indices[row]]} already has another box in frame "
            f"{tracks.frames[row]}, on line {tracks.line_numbers[row - 1]}; the file may contain two runs of a tracker",
        )
    tracks = tracks.select_rows(~is_repeated)
    is_excess = tracks.frames[MAX_BOXES_PER_FRAME:] == tracks.frames[:-MAX_BOXES_PER_FRAME]
    if is_excess.any():
        raise tracks.create_error(int(is_excess.argmax()), f"a frame must have at most {MAX_BOXES_PER_FRAME} boxes")
    return tracks
