from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.expressions import caught, shown

from pipe_lang.core.clock import Clock, Zone
from pipe_lang.stdlib.time_layouts import write_time
from pipe_lang.stdlib.time_parsing import read_time

FULL = "Monday 2006-01-02 002 15:04:05 Z07:00:00"


@given(st.integers(-30_000_000_000, 250_000_000_000))
def test_the_calendar_agrees_with_pythons(seconds):
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
    assert write_time(seconds, Zone("UTC", 0), FULL) == f"{moment:%A %Y-%m-%d %j %H:%M:%S} Z"


@given(st.integers(-62_000_000_000, 250_000_000_000), st.integers(-50_000, 50_000))
def test_a_written_time_reads_back(seconds, offset):
    assert read_time(write_time(seconds, Zone("", offset), FULL), FULL, Clock()) == seconds


@pytest.mark.parametrize(
    ("seconds", "layout", "text"),
    [
        (-62167219200, "Mon 2006-01-02 06", "Sat 0000-01-01 00"),
        (-62167219201, "2006-01-02", "-0001-12-31"),
        (2**63 - 1, "2006-01-02", "292277026596-12-04"),
        (0, "Q1 _2006 Janet Jan. Month 05,00 .001", "Q1 _1970 Janet Jan. Month 00,00 .001"),
        (0, "-070000 -07:00:00 Z07 Z0700", "+000000 +00:00:00 Z Z"),
    ],
)
def test_writing(seconds, layout, text):
    assert write_time(seconds, Zone("UTC", 0), layout) == text


@pytest.mark.parametrize(
    ("text", "layout", "seconds"),
    [
        ("FRIDAY   jan  2 1970", "Monday Jan _2 2006", 86400),
        ("1970 12:05 am", "2006 3:04 pm", 300),
        ("1970 1:02:03,5", "2006 15:04:05", 3723),
        ("1970 03.120", "2006 05.000", 3),
        ("1970 03", "2006 05.999", 3),
        ("1970  32", "2006 __2", 31 * 86400),
        ("1970 -0130", "2006 -0700", 5400),
        ("1970 XYZ", "2006 MST", 0),
        ("02-29", "01-02", -62167219200 + 59 * 86400),
    ],
)
def test_reading(run, text, layout, seconds):
    assert shown(run, f'parse_date "{text}" "{layout}"') == str(seconds)


@pytest.mark.parametrize(
    ("text", "layout", "cause"),
    [
        ("1900-02-29", "2006-01-02", "that month has no day 29"),
        ("24:00", "15:04", "hour 24 is out of range"),
        ("1:2", "15:04", "expected the minute as in '04' at '2'"),
        ("2023 366", "2006 002", "day 366 of the year does not fit the rest of the date"),
        ("2024x", "2006", "'x' is left over"),
        ("2024", "2006-01", "expected '-' at the end"),
        ("Z", "-07:00", "expected an offset like -07:00 at 'Z'"),
    ],
)
def test_a_mismatch_names_its_cause(run, text, layout, cause):
    message = caught(run, f'parse_date "{text}" "{layout}"')
    assert message == f"parse_date: cannot read '{text}' as '{layout}': {cause}"


def test_times_are_written_in_the_local_zone_and_read_in_utc(pipe):
    source = """
layout: "2006-01-02 15:04 MST"
print (format_time 0 layout) (format_time 1720000000 "15:04 MST -07:00")
print (parse_date "1970-01-01") (parse_date "1970-01-01 01:00 CET" layout)
print (parse_date "1970-01-01 02:00 CEST" layout) (parse_date "1970-01-01 00:00 EST" layout)
print (format_time 9223372036854775807 "2006")
"""
    assert pipe.ok(source, env={"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}) == [
        "1970-01-01 01:00 CET 11:46 CEST +02:00",
        "0 0",
        "0 0",
        "292277026596",
    ]


def test_random_ranges_cover_their_bounds_and_no_more(run):
    for name in ("random_range", "secure_random_range"):
        assert shown(run, f"sort (unique (map (range 200) (fn n: {name} (-1) 2)))") == "[-1, 0, 1]"
        assert caught(run, f"{name} 1 1") == f"{name}: low (1) must be less than high (1)"
    assert "from 1 to 1024" in caught(run, "secure_random 1025")
