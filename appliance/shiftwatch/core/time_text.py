"""Parses the times that users type, and formats durations."""

import re
from datetime import UTC, date, datetime, time, timedelta

from shiftwatch.core.clock import to_local_datetime
from shiftwatch.core.errors import UserError

type TimeValue = str | float | datetime | None

_DURATION = re.compile(
    r"(\d{1,6}(?:\.\d+)?) ?(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?)"
)
_NAMED_DAY = re.compile(r"(today|yesterday)? ?(?:(\d\d?):(\d\d)(?::(\d\d))?)?")
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def parse_duration(text: str) -> float:
    """Returns seconds."""
    if match := _DURATION.fullmatch(text.lower().strip()):
        return float(match[1]) * _UNIT_S[match[2][0]]
    raise UserError(f"'{text}' is not a duration. Use 90s, 30m, 2h or 1d")


def parse_time(text: str, now: float) -> float:
    """Returns Unix time. A time without an offset is local, and a date means its midnight."""
    normalized = " ".join(text.lower().split())
    if normalized == "now":
        return now
    if _DURATION.fullmatch(duration := normalized.removesuffix(" ago")):
        return max(now - parse_duration(duration), 0)
    try:
        if normalized and (match := _NAMED_DAY.fullmatch(normalized)):
            today: date = datetime.fromtimestamp(now, UTC).astimezone().date()
            day = today - timedelta(days=match[1] == "yesterday")
            hour, minute, second = (int(group or 0) for group in match.groups()[1:])
            return datetime.combine(day, time(hour, minute, second)).timestamp()
        parsed = datetime.fromisoformat(normalized.upper())
        if 1970 <= parsed.year < 9000:
            return parsed.timestamp()
    except ValueError:
        pass
    raise UserError(
        f"'{text}' is not a time. Use 2h, 3d, today, yesterday, 'yesterday 22:00', "
        "2027-01-31 or 2027-01-31T22:00"
    )


def _find_clock_time(value: TimeValue) -> time | None:
    """Returns the time of day, if `value` is one without a day."""
    match = isinstance(value, str) and _NAMED_DAY.fullmatch(value.strip())
    if not match or match[1]:
        return None
    hour, minute, second = (int(part or 0) for part in match.groups()[1:])
    return time(hour, minute, second)


def _to_unix_time(value: TimeValue, now: float) -> float | None:
    if isinstance(value, datetime):
        return value.timestamp()
    return parse_time(value, now) if isinstance(value, str) else value


def _combine_local(unix_time: float, day_offset: int, clock_time: time) -> float:
    day = to_local_datetime(unix_time).date() + timedelta(days=day_offset)
    return datetime.combine(day, clock_time).timestamp()


def parse_period(
    since: TimeValue, until: TimeValue, now: float
) -> tuple[float | None, float | None]:
    """Returns Unix times. Without a day, `since` is that time's latest occurrence, and `until`
    its first after `since`. So 22:00 to 06:00 is last night.
    """
    since_at, until_at = _to_unix_time(since, now), _to_unix_time(until, now)
    if since_at is None:
        return None, until_at
    if (clock_time := _find_clock_time(since)) is not None:
        limit = (
            now if until_at is None or _find_clock_time(until) is not None else min(now, until_at)
        )
        since_at = _combine_local(limit, 0, clock_time)
        if since_at > limit:
            since_at = _combine_local(limit, -1, clock_time)
    if (clock_time := _find_clock_time(until)) is not None and (
        _find_clock_time(since) is not None or (until_at or 0) <= since_at
    ):
        until_at = _combine_local(since_at, 0, clock_time)
        if until_at <= since_at:
            until_at = _combine_local(since_at, 1, clock_time)
    return since_at, until_at


def format_duration(seconds: float) -> str:
    for unit, unit_s in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:.0f} {unit}"
    return f"{seconds:.0f} s"
