"""Timeline layout of each camera's scores, events and gaps. The x axis is in slots."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import urlencode

from sqlalchemy import Connection

from shiftwatch.core.clock import to_local_datetime
from shiftwatch.store import aggregates, sites
from shiftwatch.store.gaps import Gap
from shiftwatch.store.queries import find_page
from shiftwatch.store.search import EventFilter
from shiftwatch.web.context import AppContext

SLOT_COUNT = 144
TICK_MARGIN_SLOTS = 6
MAX_TICK_COUNT = 6
DAY_S = 86_400
MAX_PLOTTED_SCORE = 1.5
_TICK_INTERVALS_S = (
    1,
    5,
    15,
    60,
    300,
    900,
    1800,
    3600,
    3 * 3600,
    6 * 3600,
    12 * 3600,
    DAY_S,
    2 * DAY_S,
)


def _encode_period(since: float, until: float) -> str:
    times = {"since": max(since, DAY_S), "until": max(min(until, 2e11), DAY_S + 1)}
    return urlencode(
        {
            name: to_local_datetime(value).isoformat(timespec="seconds")
            for name, value in times.items()
        }
    )


@dataclass(frozen=True)
class Period:
    since: float
    until: float

    @property
    def slot_s(self) -> float:
        return (self.until - self.since) / SLOT_COUNT

    def to_slot(self, unix_time: float) -> float:
        return round((unix_time - self.since) / self.slot_s, 2)

    def get_slot_start(self, slot: int) -> float:
        return self.since + slot * self.slot_s

    def build_slot_query(self, slot: int) -> str:
        """Return `since` and `until` parameters that span two slots on each side of `slot`."""
        return _encode_period(self.get_slot_start(slot - 2), self.get_slot_start(slot + 3) + 1)

    def build_zoom_query(self, start: float, end: float) -> str:
        """`start` and `end` are in lengths of this period, from its start."""
        length_s = self.until - self.since
        return _encode_period(self.since + start * length_s, self.since + end * length_s + 1)

    def list_ticks(self) -> list[tuple[float, str]]:
        """Return (slot, label) pairs at round local times."""
        min_interval_s = (self.until - self.since) / MAX_TICK_COUNT
        whole_days_s = math.ceil(min_interval_s / DAY_S) * DAY_S
        interval_s = next(
            (step for step in _TICK_INTERVALS_S if step >= min_interval_s), whole_days_s
        )
        start = to_local_datetime(self.since)
        midnight = start.replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
        first_tick = midnight + math.ceil((self.since - midnight) / interval_s) * interval_s
        if interval_s < 60:
            time_format = "%H:%M:%S"
        elif interval_s < DAY_S:
            time_format = "%H:%M"
        else:
            time_format = "%d %b"
        tick_times = (first_tick + index * interval_s for index in range(MAX_TICK_COUNT))
        return [
            (self.to_slot(tick_time), to_local_datetime(tick_time).strftime(time_format))
            for tick_time in tick_times
            if TICK_MARGIN_SLOTS < self.to_slot(tick_time) < SLOT_COUNT - TICK_MARGIN_SLOTS
        ]


@dataclass(frozen=True)
class Lane:
    group_by: str
    """`camera` or `site`."""
    name: str
    score_path: str
    counts: Counter[int]
    unreviewed_counts: Counter[int]
    gaps: list[Gap]


def _select_period(connection: Connection, event_filter: EventFilter) -> Period:
    """Return the filter's period, or by default 24 hours that include the newest event."""
    until = time.time() if event_filter.until is None else event_filter.until
    if event_filter.since is not None:
        return Period(event_filter.since, max(until, event_filter.since + 1))
    for newest in find_page(connection, replace(event_filter, order="newest"), 1):
        if not until - DAY_S < newest.started_at < until:
            until = newest.started_at + 3600
    return Period(until - DAY_S, until)


def _build_score_path(peaks: dict[int, float], period: Period) -> str:
    """Return an SVG path of height 1, with one bar at least a minute wide per peak."""
    width = max(round(60 / period.slot_s, 2), 1)
    heights = ((slot, min(score / MAX_PLOTTED_SCORE, 1)) for slot, score in peaks.items())
    return "".join(f"M{slot} 1v{-height:.2f}h{width}V1z" for slot, height in heights)


def _merge_overlapping_gaps(gaps: list[Gap], period: Period) -> list[Gap]:
    """Merge gaps that fit together within half a slot."""
    merged: list[Gap] = []
    for gap in sorted(gaps, key=lambda gap: gap.started_at):
        if merged and gap.ended_at - merged[-1].started_at < period.slot_s / 2:
            merged[-1] = replace(merged[-1], ended_at=max(merged[-1].ended_at, gap.ended_at))
        else:
            merged.append(gap)
    return merged


def list_lane_names(connection: Connection, event_filter: EventFilter) -> tuple[str, Sequence[str]]:
    """Return the grouping column and lane names. A hub with no site filter groups by site."""
    if not sites.is_hub(connection) or (event_filter.cameras and not event_filter.sites):
        return "camera", event_filter.cameras or aggregates.list_camera_names(connection)
    if len(event_filter.sites) != 1:
        gateways = sites.list_gateways(connection)
        enrolled = [gateway.site for gateway in gateways if gateway.state != "revoked"]
        return "site", event_filter.sites or enrolled
    reported_cameras = sites.list_cameras_by_site(connection)[event_filter.sites[0]]
    return "camera", event_filter.cameras or [camera["name"] for camera in reported_cameras]


def build_timeline(context: AppContext, event_filter: EventFilter) -> tuple[Period, list[Lane]]:
    with context.open_connection() as connection:
        period = _select_period(connection, event_filter)
        group_by, names = list_lane_names(connection, event_filter)
        span = (period.since, period.until, period.slot_s)
        counts = aggregates.count_events(connection, event_filter, *span, group_by)
        unreviewed_filter = replace(event_filter, verdicts=("none",), suppressed=False)
        unreviewed_counts = aggregates.count_events(connection, unreviewed_filter, *span, group_by)
        peaks = {} if context.hub else aggregates.query_peak_scores(connection, *span)
        gaps = defaultdict(list)
        period_filter = replace(event_filter, since=period.since, until=period.until)
        for gap in context.query_gaps(connection, period_filter):
            if gap.state == "media_deleted":  # the events remain, and have their markers
                continue
            # A deletion without a camera applies to every camera.
            applies_to_all = gap.is_deletion and not getattr(gap, group_by)
            for name in names if applies_to_all else [getattr(gap, group_by)]:
                gaps[name].append(gap)
    return period, [
        Lane(
            group_by,
            name,
            _build_score_path(peaks.get(name, {}), period),
            counts[name],
            unreviewed_counts[name],
            _merge_overlapping_gaps(gaps[name], period),
        )
        for name in dict.fromkeys([*names, *filter(None, counts)])
    ]
