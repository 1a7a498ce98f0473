"""Times as users type them."""

from datetime import datetime

import pytest

from shiftwatch.core.errors import UserError
from shiftwatch.core.time_text import parse_period, parse_time


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2h", "2026-10-25T09:00Z"),
        ("90 minutes ago", "2026-10-25T09:30Z"),
        ("today", "2026-10-24T22:00Z"),
        ("Yesterday 22:30", "2026-10-24T20:30Z"),
        ("2026-12-01", "2026-11-30T23:00Z"),
        ("2026-10-25 02:30+01:00", "2026-10-25T01:30Z"),
    ],
)
def test_times_are_local_across_the_end_of_summer_time(berlin, text, expected):
    now = datetime.fromisoformat("2026-10-25T11:00Z").timestamp()
    assert parse_time(text, now) == datetime.fromisoformat(expected).timestamp()


@pytest.mark.parametrize("text", ["", "01/02/2026", "25:00", "soon", "2026-13-01"])
def test_an_unclear_time_is_refused(text):
    with pytest.raises(UserError, match="is not a time"):
        parse_time(text, 0)


@pytest.mark.parametrize(
    ("now", "since", "until", "expected"),
    [
        ("2027-01-07T08:00Z", "22:00", None, ("2027-01-06T21:00Z", None)),
        ("2027-01-07T08:00Z", "22:00", "06:00", ("2027-01-06T21:00Z", "2027-01-07T05:00Z")),
        ("2027-01-07T22:00Z", "22:00", "06:00", ("2027-01-07T21:00Z", "2027-01-08T05:00Z")),
        ("2026-10-25T11:00Z", "22:00", "06:00", ("2026-10-24T20:00Z", "2026-10-25T05:00Z")),
    ],
)
def test_times_without_a_day_mean_the_latest_such_period(berlin, now, since, until, expected):
    now_at, *period = (
        text and datetime.fromisoformat(text).timestamp() for text in (now, *expected)
    )
    assert parse_period(since, until, now_at) == tuple(period)
