"""Reading and writing of CSV files, with any common delimiter, case-insensitive headers, title rows and empty rows."""

import csv
import io
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from haa_plugin.errors import HAAError
from haa_plugin.io.files import PathLike, write_bytes
from haa_plugin.utils.ids import normalize_id

MAX_BYTES = 512 * 2**20
MAX_TITLE_LINES = 50
MAX_HEADER_LENGTH = 10_000
DELIMITERS = ",;\t|:"
COLUMN_SYNONYMS = {
    "path": (
        "image", "image_path", "img", "img_path", "impath", "file", "file_name", "filename", "file_path", "filepath",
        "name",
    ),
    "person": ("pid", "person_id", "personid", "identity", "identity_id"),
    "camera": ("cam", "camid", "cam_id", "camera_id", "cameraid"),
    "track": ("track_id", "trackid", "tracklet", "tracklet_id"),
    "time": ("timestamp", "datetime", "date_time", "date"),
    "split": ("subset", "set"),
    "clothing": ("black", "upblack", "is_black", "in_black"),
}  # fmt: skip

_FILE_NAME_PATTERN = re.compile(r"\S\.[a-z][a-z\d]{1,3}$", re.IGNORECASE)
_GROUPED_NUMBER_PATTERN = re.compile(r"-?\d{1,3}(?P<separator>[,. ])\d{3}(?:(?!(?P=separator))[.,]\d+|(?<= \d{3}))")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", " ")


@dataclass(frozen=True, slots=True)
class CsvRow:
    """One row of a CSV file. Indexing by column name gives ``""`` for a missing or empty cell.

    Attributes:
        file: The CSV file.
        line_number: The row's first line, counted from 1.
        cells: The stripped cells by column name.
        headers: The file's spelling of every column name.
        directory: The absolute directory of ``file``.
    """

    file: Path
    line_number: int
    cells: dict[str, str]
    headers: dict[str, str]
    directory: str

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def create_error(self, cause: object) -> HAAError:
        """Return an error that names the file, the line and ``cause``."""
        return HAAError(f"{self.file}, line {self.line_number}: {cause}")

    def get_id(self, column: str) -> str:
        """Return the cell in ``column`` as a normalized id."""
        return normalize_id(self[column])

    def get_path(self, directory: PathLike | None = None) -> str:
        """Return the ``path`` cell as an absolute path, relative to ``directory`` or else to the CSV file.

        Raises:
            HAAError: If the cell is empty.
        """
        if not self["path"]:
            raise self.create_error("path is empty")
        return os.path.abspath(os.path.join(directory or self.directory, self["path"].replace("\\", "/")))

    def get_number(self, column: str) -> float:
        """Return the cell in ``column`` as a number. It may have a decimal comma and a thousands separator.

        Raises:
            HAAError: If the cell is not a finite number.
        """
        text = self.get_id(column)
        if match := _GROUPED_NUMBER_PATTERN.fullmatch(text):
            text = text.replace(match["separator"], "")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.create_error(f"{column} must be a number, got {self[column]!r:.60}")
        return value


def get_column_names(headers: Sequence[str]) -> list[str]:
    """Convert headers to snake case, and replace the first synonym of each standard column with its name."""
    names = list(map(_to_snake_case, headers))
    for column, synonyms in COLUMN_SYNONYMS.items():
        candidates = [name for name in (column, *synonyms) if name in names]
        if column == "person" and not candidates and "id" in names:  # next to any synonym, `id` is the row number
            candidates = ["id"]
        if candidates:
            names[names.index(candidates[0])] = column
    return names


def read_table(file: PathLike, required_columns: Collection[str]) -> list[CsvRow]:
    """Read a UTF-8 CSV file.

    Args:
        file: The CSV file.
        required_columns: The header is the first line that has all of these columns.

    Returns:
        The non-empty rows below the header.

    Raises:
        HAAError: If the file is unreadable, too large or malformed, or has no header or no rows.
    """
    file = Path(file).expanduser()
    lines = _read_text(file).split("\n")
    for header_index, line in enumerate(lines[:MAX_TITLE_LINES]):
        for delimiter in DELIMITERS:
            headers = next(csv.reader([line[:MAX_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True), [])
            if set(required_columns) <= set(get_column_names(headers)):
                return _parse_rows(file, _iterate_records(file, lines, header_index, delimiter), delimiter)
    raise HAAError(f"{file}: no header row with the columns {', '.join(required_columns)}")


def write_table(file: PathLike, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file atomically, escaping the cells that a spreadsheet would evaluate as formulas.

    Args:
        file: The CSV file.
        columns: The headers.
        rows: The cells of each row.

    Raises:
        HAAError: If the file cannot be written.
    """
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([columns, *(map(_escape_formula, row) for row in rows)])
    write_bytes(file, buffer.getvalue().encode(errors="surrogateescape"))


def _to_snake_case(header: str) -> str:
    return re.sub(r"[\s-]+", "_", header.strip().lower())


def _read_text(file: Path) -> str:
    try:
        if (size := file.stat().st_size) > MAX_BYTES:
            raise HAAError(f"{file}: a CSV file must be at most {MAX_BYTES // 2**20} MiB, got {size / 2**20:.0f} MiB")
        return file.read_text(encoding="utf-8-sig").replace("\0", "")  # fixed-width exports pad with NUL
    except OSError as error:
        raise HAAError(f"{file}: cannot read ({error.strerror})") from error
    except UnicodeDecodeError as error:
        raise HAAError(f"{file}: not UTF-8 text; save it as 'CSV UTF-8'") from error


def _iterate_records(file: Path, lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the stripped cells of each record from ``lines[start]`` on."""
    padding_after_quote = re.compile(rf'(?<=[^"]") +(?={re.escape(delimiter)}|$)')  # which strict mode rejects
    reader = csv.reader(
        ((padding_after_quote.sub("", line) if '" ' in line else line) + "\n" for line in lines[start:]),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    line_number = start + 1
    try:
        for cells in reader:
            yield line_number, [cell.strip() for cell in cells]
            line_number = start + 1 + reader.line_num
    except csv.Error as error:
        raise HAAError(
            f"{file}, line {line_number}: unclosed or misplaced quote, or cell too long ({error})"
        ) from error


def _parse_rows(file: Path, records: Iterator[tuple[int, list[str]]], delimiter: str) -> list[CsvRow]:
    header_line_number, headers = next(records)
    columns = get_column_names(headers)
    path_index = columns.index("path") if "path" in columns else 0
    if _has_merged_rows(headers, delimiter, path_index):
        raise HAAError(f"{file}, line {header_line_number}: an unclosed quote includes the following rows in a header")
    _validate_columns(file, headers, columns)
    header_by_column = dict(zip(columns, headers, strict=True))
    directory = os.path.abspath(file.parent)
    rows = []
    for line_number, cells in records:
        row = CsvRow(file, line_number, dict(zip(columns, cells, strict=False)), header_by_column, directory)
        if _has_merged_rows(cells, delimiter, path_index):
            raise row.create_error("an unclosed quote includes the following rows in a cell")
        if any(cells[len(columns) :]):
            raise row.create_error(
                f"expected {len(columns)} cells, got {len(cells)}; quote values that contain {delimiter!r}"
            )
        if any(cells) and cells != headers:  # concatenated files repeat the header
            rows.append(row)
    if not rows:
        raise HAAError(f"{file}: no rows below the header")
    return rows


def _has_merged_rows(cells: list[str], delimiter: str, path_index: int) -> bool:
    """Return whether a line inside a multiline cell has a file name in the path column.

    Two stray quotes are valid CSV, and merge the rows between them into one cell.
    """
    for cell in cells:
        if "\n" in cell:
            for line in cell.split("\n")[1:]:
                fields = line.split(delimiter)
                if len(fields) > path_index and _FILE_NAME_PATTERN.search(fields[path_index].strip(' "')):
                    return True
    return False


def _validate_columns(file: Path, headers: Sequence[str], columns: list[str]) -> None:
    if duplicates := [name for name in columns if name and columns.count(name) > 1]:
        raise HAAError(f"{file}: two columns are named {duplicates[0]!r}")
    for column in ("person", "camera"):
        candidates = [header for header in headers if _to_snake_case(header) in COLUMN_SYNONYMS[column]]
        if len(candidates) > 1 and column not in map(_to_snake_case, headers):
            raise HAAError(
                f"{file}: both {candidates[0]!r} and {candidates[1]!r} could be the {column}; rename one to {column!r}"
            )


def _escape_formula(cell: object) -> object:
    """Prefix a string with a quote, or a path with the equivalent ``./``, if a spreadsheet would evaluate it."""
    if isinstance(cell, Path):
        return f"./{cell.as_posix()}" if cell.as_posix().startswith(_FORMULA_PREFIXES) else cell.as_posix()
    if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES):
        return f"'{cell}"
    return cell
