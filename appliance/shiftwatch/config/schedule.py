"""Weekly schedules, such as `mon-fri 18:00-07:00`."""

import re
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, Field

from shiftwatch.config.base import OneOrMany

_MINUTES_PER_DAY = 24 * 60
_MINUTES_PER_WEEK = 7 * _MINUTES_PER_DAY
_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_PERIOD = re.compile(r"([a-z,\s-]*?)\s*(?:(\d\d?):(\d\d)\s*-\s*(\d\d?):(\d\d))?")


def _parse_day(text: str) -> int:
    text = text.strip()
    for index, name in enumerate(_DAY_NAMES):
        if len(text) >= 3 and name.startswith(text):
            return index
    raise ValueError("a day is misspelt. Use mon, tue, wed, thu, fri, sat or sun")


def _parse_days(text: str) -> list[int]:
    """Returns weekday indexes, with 0 for Monday. A range may wrap, as in `fri-mon`."""
    days: list[int] = []
    for day_range in text.split(","):
        first_name, _, last_name = day_range.partition("-")
        first_day = _parse_day(first_name)
        day_count = (_parse_day(last_name or first_name) - first_day) % 7 + 1
        days += [(first_day + offset) % 7 for offset in range(day_count)]
    return days


def _parse_time(hour: str | None, minute: str | None) -> int:
    """Returns minutes since midnight, or 0 if the time was omitted."""
    if hour is None or minute is None:
        return 0
    minute_of_day = int(hour) * 60 + int(minute)
    if int(minute) > 59 or minute_of_day > _MINUTES_PER_DAY:
        raise ValueError("the period has a time outside 00:00 to 24:00")
    return minute_of_day


@lru_cache(maxsize=256)
def parse_period(period: str) -> tuple[tuple[int, int], ...]:
    """Returns (start, duration) pairs in minutes, from Monday 00:00. Raises ValueError."""
    match = _PERIOD.fullmatch(period.strip().lower().replace("\N{EN DASH}", "-"))
    if not match or not period.strip():
        raise ValueError("this is not a period such as 'mon-fri 18:00-07:00' or 'sat-sun'")
    days = _parse_days(match[1] or "mon-sun")
    start = _parse_time(match[2], match[3])
    end = _parse_time(match[4], match[5])
    duration = (end - start) % _MINUTES_PER_DAY or _MINUTES_PER_DAY
    return tuple((day * _MINUTES_PER_DAY + start, duration) for day in days)


def is_within_schedule(periods: Iterable[str], local_time: datetime) -> bool:
    """A period that crosses midnight belongs to the day on which it starts."""
    minute_of_week = (
        local_time.weekday() * _MINUTES_PER_DAY + local_time.hour * 60 + local_time.minute
    )
    return any(
        (minute_of_week - start) % _MINUTES_PER_WEEK < duration
        for period in periods
        for start, duration in parse_period(period)
    )


def _validate_period(text: str) -> str:
    parse_period(text)
    return text


Period = Annotated[str, AfterValidator(_validate_period)]
Schedule = Annotated[tuple[Period, ...], Field(min_length=1), OneOrMany]
