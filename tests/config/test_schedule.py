from datetime import UTC, datetime

import pytest

from shiftwatch.config.schedule import is_within_schedule


@pytest.mark.parametrize(
    ("period", "day", "hour", "expected"),
    [
        ("mon-fri 18:00-07:00", 0, 6, False),
        ("mon-fri 18:00-07:00", 0, 18, True),
        ("mon-fri 18:00-07:00", 5, 6, True),
        ("mon-fri 18:00-07:00", 5, 7, False),
        ("Sunday 22:00 - 6:00", 0, 5, True),
        ("fri-mon", 6, 12, True),
        ("sat, sun", 4, 23, False),
        ("22:30-24:00", 2, 23, True),
    ],
)
def test_period_contains_time(period, day, hour, expected):
    assert is_within_schedule([period], datetime(2024, 1, 1 + day, hour, tzinfo=UTC)) == expected
