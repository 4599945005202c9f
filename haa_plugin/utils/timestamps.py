"""Parsing of timestamps and durations. A value is parsed in its entirety or rejected."""

import re
from datetime import UTC, date, datetime, timedelta, timezone
from typing import SupportsFloat

import numpy as np
from dateutil import parser

from haa_plugin.errors import HAAError

TimestampLike = datetime | date | np.datetime64 | str | float

MIN_UNIX_SECONDS = 5e8
"""November 1985. A smaller number is an offset into a video, a frame number, or a date such as 20270131."""
MAX_UNIX_SECONDS = 1e10

_UNIX = r"1\d{9}(?:(?:\d{3}){1,3}|[.,]\d+)?"
_DATE = (
    r"(?P<_year>(?:19|2\d)\d\d)[-_./:]?(?P<_month>\d\d|(?<=[-./])\d(?=[-./]))[-_./:]?(?P<_day>\d\d|(?<=[-./])\d(?!\d))"
)
_SEPARATOR = r"(?:\sat\s|_-_|[-T_,]?\s*)"
_MERIDIEM = r"[-_\s]?(?P<_meridiem>[ap])\.?m(?![a-z])"
_ZONE_NAME = r"(?-i:[ECMP][SD]T|[CE]ES?T|[BIJK]ST|A[ECW][SD]T|NZ[SD]T|MSK|HKT|SGT)"
_CLOCK = (
    r"(?P<_hour>\d\d|\d(?=[-:.h]\d\d|_\d\d_\d\d|[-_\s]?[ap]\.?m))"
    r"(?:[-:._h]?(?P<_minute>\d\d)"
    r"(?:(?:[:._m]?|(?<=[-._]\d\d)-(?!\d\d:|\d{4}(?!\d)))"  # any other hyphen starts a UTC offset
    r"(?P<_second>\d\d)(?:[.,:]?(?P<_fraction>\d{1,9}))?s?)?"
    r"|(?=[-_\s]?[ap]\.?m(?![a-z])))"
)
_ZONE = rf"(?:[-_\s]?(?P<_zone_name>Z|UTC|GMT|{_ZONE_NAME})(?![a-z]))?"
_OFFSET = (
    r"(?:\s?(?P<_offset>\+\d\d?(?::?\d\d)?|-\d\d:\d\d|-(?:0\d|1[0-2])(?:00|30)"
    r"|(?:(?<=UTC)|(?<=GMT))-\d\d?|(?:(?<=:\d\d)|(?<=\.\d{3})|(?<=\.\d{6}))-(?:0\d|1[0-2]))(?!\d))?"
)
# The atomic groups keep a layout from matching by giving back a part of the timestamp. Only `_123` and
# `-0100` can be left to the layout, as counters. A date alone must not be followed by a time of day.
_YEAR_FIRST = (
    rf"{_DATE}(?:(?>{_SEPARATOR}{_CLOCK})(?:[-_](?P<_subsecond>\d{{3}}|\d{{6}})(?!\d))??(?>(?:{_MERIDIEM}\.?)?{_ZONE})"
    rf"{_OFFSET}(?!:\d)(?![-_]\d{{3}}[-_\s]?[ap]m(?![a-z]))|(?P<_date_only>)%s)"
)
_NO_CLOCK = rf"(?!{_SEPARATOR}(?:\d{{4}}|\d\d?(?:[-:.h]\d\d|_\d\d_\d\d|[-_\s]?[ap]\.?m(?![a-z]))|\d\d_\d\d(?!\d)))"

PATTERN = rf"(?>{_UNIX}(?!\d))|{_YEAR_FIRST % _NO_CLOCK}(?!\d)"
"""Matches a complete timestamp inside a path. The names of its groups start with an underscore."""
PATTERN_BEFORE_FIELD = rf"(?>{_UNIX}(?!\d))|{_YEAR_FIRST % ''}(?!\d)"
"""Like ``PATTERN``, but the digits after a date may belong to the next field of a layout."""

_UNIX_PATTERN = re.compile(_UNIX)
_YEAR_FIRST_PATTERN = re.compile(_YEAR_FIRST % "", re.IGNORECASE)
_DURATION_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_timestamp(value: TimestampLike) -> datetime:
    """Parse a timestamp.

    Args:
        value: A ``datetime``, ``date`` or ``datetime64``; Unix time in seconds, milliseconds, microseconds or
            nanoseconds; or a string with a complete date.

    Returns:
        The timestamp. It is naive, which means local time, if ``value`` has no time zone.

    Raises:
        HAAError: If ``value`` is malformed, incomplete or ambiguous.
    """
    if isinstance(value, datetime):
        return value
    try:
        if isinstance(value, str | date | np.datetime64):
            return _parse_text(str(value).strip())
        return _convert_unix_time(value)
    except (ValueError, TypeError, OverflowError) as error:
        cause = "unknown format" if isinstance(error, parser.ParserError | TypeError) else error
        raise HAAError(
            f"time must be a timestamp such as 2027-01-31T09:30, or Unix time, got {value!r:.60} ({cause})"
        ) from error


def _convert_unix_time(value: SupportsFloat) -> datetime:
    for units_per_second in (1, 1e3, 1e6, 1e9):
        if MIN_UNIX_SECONDS <= (seconds := float(value) / units_per_second) < MAX_UNIX_SECONDS:
            return datetime.fromtimestamp(seconds, UTC)
    raise ValueError("not a Unix time after 1985; add the start time of the recording to an offset")


def _parse_text(text: str) -> datetime:
    if _UNIX_PATTERN.fullmatch(text):
        return _convert_unix_time(float(text.replace(",", ".")))
    if match := _YEAR_FIRST_PATTERN.fullmatch(text):
        return datetime.fromisoformat(_format_iso_8601(match))
    if re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", text, re.IGNORECASE) and text.count(".") < 2:
        raise ValueError("not a Unix time after 1985; add the start time of the recording to an offset")
    if len(text) > 100 or re.match(r"\d{4}[-_./:]?\d", text) or len(re.findall(r"(?<![-+:\d])\d\d?:\d\d", text)) > 1:
        raise ValueError("unknown format")
    return _parse_locale_format(text)


def _format_iso_8601(match: re.Match[str]) -> str:
    """Rewrite the separators that file names and logs use, which no parser accepts."""
    parts = match.groupdict("")
    hour = int(parts["_hour"] or 0)
    if meridiem := parts["_meridiem"].lower():
        if not 1 <= hour <= 12:
            raise ValueError("the hour must be in 1..12 with AM or PM")
        hour = hour % 12 + (12 if meridiem == "p" else 0)
    offset = parts["_offset"]
    if len(offset.partition(":")[0]) in (2, 4):  # a one-digit hour
        offset = f"{offset[0]}0{offset[1:]}"
    if parts["_zone_name"] and not offset:
        offset = "Z" if parts["_zone_name"].upper() in ("Z", "UTC", "GMT") else ""
        _get_time_zone(parts["_zone_name"], 0 if offset else None)
    fraction = parts["_fraction"] or parts["_subsecond"] or "0"
    if parts["_subsecond"] and not parts["_second"]:
        raise ValueError("unknown format")
    return (
        f"{parts['_year']}-{parts['_month']:0>2}-{parts['_day']:0>2}"
        f"T{hour:02}:{parts['_minute']:0>2}:{parts['_second']:0>2}.{fraction}{offset}"
    )


def _parse_locale_format(text: str) -> datetime:
    """Parse ``31/01/2027 9:30`` or ``Jan 31, 2027``, provided that none of dateutil's defaults affects the result."""
    text = re.sub(r"(UTC|GMT)(?=[-+]\d)", "", text)  # dateutil inverts the sign of GMT+1, as POSIX does
    month_first = parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_get_time_zone)
    day_first = parser.parse(text, default=datetime(2004, 3, 2), tzinfos=_get_time_zone, dayfirst=True, yearfirst=True)
    if month_first != day_first:
        raise ValueError("the date is incomplete, or its order of day, month and year is ambiguous")
    return month_first


def _get_time_zone(name: str | None, offset_seconds: int | None) -> timezone | None:
    if offset_seconds is not None:
        return timezone(timedelta(seconds=offset_seconds))
    if name:
        raise ValueError(f"the time zone abbreviation {name} is ambiguous; use UTC or an offset such as -05:00")
    return None


def parse_duration(value: timedelta | str) -> timedelta:
    """Parse a duration.

    Args:
        value: A non-negative ``timedelta``, or a string such as ``45s``, ``90m``, ``12h``, ``30d`` or ``2w``.

    Returns:
        The duration.

    Raises:
        HAAError: If ``value`` is negative or malformed.
    """
    if isinstance(value, timedelta) and value >= timedelta(0):
        return value
    if not (match := re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?([smhdw])", str(value).strip())):
        units = ", ".join(_DURATION_UNITS)
        raise HAAError(f"a duration must be a number and a unit ({units}) such as 30d, got {value!r:.60}")
    return timedelta(**{_DURATION_UNITS[match[2]]: float(match[1])})
