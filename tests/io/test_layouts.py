from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from haa_plugin.io.layouts import Layout
from haa_plugin.utils.timestamps import parse_timestamp

WORDS = st.text("abé-0189 ", min_size=1, max_size=5)
FIELDS = ("time", "track")


@given(WORDS, WORDS, WORDS, st.sampled_from(["png", "JPG"]))
def test_layout_recovers_fields(pid, camera, track, extension):
    path = Path(f"x/y/{camera}/ID_{pid}_t{track}_frame.7.{extension}")
    assert Layout("**/{camera}/id_{person}_T{track}_*").parse(path) == {"person": pid, "camera": camera, "track": track}


@pytest.mark.parametrize(
    ("name", "pattern", "expected"),
    [
        ("20270131_093000123_4", "{time}_*", "2027-01-31T09:30:00.123000"),
        ("20270131_093000_123", "{time}", "2027-01-31T09:30:00.123000"),
        ("20270131_093000_123", "{time}_{track}", "2027-01-31T09:30:00"),
        ("20270131_093000_4", "{time}_*", "2027-01-31T09:30:00"),
        ("20270131T093000-0500", "{time}*", "2027-01-31T09:30:00-05:00"),
        ("2027-01-31 09.30.00 PM", "{time}*", "2027-01-31T21:30:00"),
        ("2027-01-31_09-30-00_PM_4", "{time}_*", "2027-01-31T21:30:00"),
        ("2027-01-31_09-30-00_amy", "{time}_*", "2027-01-31T09:30:00"),
        ("2027-01-31 9.30.00", "{time}*", "2027-01-31T09:30:00"),
        ("20270131T0930-0500", "{time}*", "2027-01-31T09:30:00-05:00"),
        ("20270131-093000-0100", "{time}-{track}", "2027-01-31T09:30:00"),
        ("20270131_012", "{time}_*", "2027-01-31T00:00:00"),
        ("20270131_0012", "{time}_{track}", "2027-01-31T00:00:00"),
        ("door_1801396800123_4", "*_{time}_*", "2027-01-31T12:00:00.123000+00:00"),
    ],
)
def test_layout_matches_entire_timestamp(name, pattern, expected):
    assert parse_timestamp(Layout(pattern, FIELDS).parse(Path(f"{name}.png"))["time"]).isoformat() == expected


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("20270131_093000", "{time}_*"), ("2027-01-31_09-30-00", "{time}-*"), ("2027-01-31 09.30.00 PM", "{time} *")],
)
def test_layout_rejects_timestamp_prefix(name, pattern):
    assert Layout(pattern, FIELDS).parse(Path(f"{name}.png")) is None
