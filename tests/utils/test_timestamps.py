from datetime import date, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from haa_plugin.errors import HAAError
from haa_plugin.utils.timestamps import parse_duration, parse_timestamp

FORMATS = [
    "%Y-%m-%dT%H:%M:%S", "%Y%m%d_%H%M%S", "%Y-%m-%d_%H-%M-%S", "%Y/%m/%d %H.%M.%S", "%Y%m%d%H%M%S",
    "%Y-%m-%d %I:%M:%S %p", "%d %b %Y %H:%M:%S", "%B %d, %Y %I:%M:%S %p",
]  # fmt: skip


@given(st.datetimes(datetime(1990, 1, 1), datetime(2200, 1, 1)), st.sampled_from(FORMATS))
def test_parse_timestamp_inverts_strftime(timestamp, time_format):
    assert parse_timestamp(timestamp.strftime(time_format)) == timestamp.replace(microsecond=0)


@pytest.mark.parametrize(
    ("expected", "values"),
    [
        ("2027-01-31T12:00:00+00:00", [
            "2027-01-31T12:00Z", "2027-01-31 12:00:00 UTC", "2027-01-31 12:00:00+00", "1801396800", "1801396800000",
            1801396800.0, 1801396800000, np.int64(1801396800 * 10**9), "Sun, 31 Jan 2027 12:00:00 GMT",
        ]),
        ("2027-01-31T07:00:00-05:00", [
            "2027-01-31 07:00-05:00", "2027-01-31T07:00:00-0500", "20270131T070000-0500", "2027-01-31 07:00:00-05",
            "2027-01-31 7:00 AM -0500", "2027-01-31 07:00 UTC-5", "Jan 31 2027 07:00:00 GMT-0500",
        ]),
        ("2027-01-31T09:30:00", [
            "2027-01-31 9:30", "2027-1-31 9:30", np.datetime64("2027-01-31T09:30"), "31/01/2027 09:30",
            np.datetime64("2027-01-31T09:30", "ns"), "1/31/27 9:30 AM", "31.01.2027 09:30:00", "2027:01:31 09:30:00",
        ]),
        ("2027-01-31T09:30:00.123000", ["20270131_093000123", "2027-01-31 09:30:00,123", "2027-01-31_09-30-00-123"]),
        ("2027-01-31T21:00:00", ["2027-01-31 9 PM", "2027-01-31 at 9.00.00\u202fpm"]),
        ("2027-01-31T00:00:00", [date(2027, 1, 31), "2027-01-31", "20270131", "2027-01-31 12:00 AM"]),
    ],
)  # fmt: skip
def test_parse_timestamp_accepts_unambiguous_spellings(expected, values):
    assert [parse_timestamp(value).isoformat() for value in values] == [expected] * len(values)


@pytest.mark.parametrize(
    ("cause", "values"),
    [
        ("order of day, month and year", ["01/02/2027", "3/4/27", "31/01/27", "01.02.2027 09:30"]),
        ("incomplete", ["9:30", "Jan 2027", "31 Jan", "Monday"]),
        ("not a Unix time", [12.5, "12.5", "123", 0, True, 20270131, np.nan, "46418.4"]),
        ("EST is ambiguous", ["2027-01-31 09:30 EST", "Jan 31 2027 09:30 EST"]),
        ("must be in 1..12", ["2027-13-01", "2027-01-31 13:00 PM"]),
        ("unknown format", ["noon", "", "2027-01-31 12", "2027-01-31 09:30 door", np.datetime64("NaT", "s"), [1]]),
    ],
)
def test_parse_timestamp_rejects_with_cause(cause, values):
    for value in values:
        with pytest.raises(HAAError, match=cause):
            parse_timestamp(value)


def test_parse_duration_reads_units():
    assert [parse_duration(text) for text in ("30d", "1.5 h")] == [timedelta(days=30), timedelta(minutes=90)]


@pytest.mark.parametrize("value", ["30", "1y", timedelta(-1)])
def test_parse_duration_rejects_malformed_value(value):
    with pytest.raises(HAAError, match="a number and a unit"):
        parse_duration(value)
