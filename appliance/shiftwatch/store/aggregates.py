"""Aggregate queries for the timeline, the sensitivity control and the metrics."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select, true, tuple_

from shiftwatch.store.schema import cameras, events, frames, minutes
from shiftwatch.store.search import (
    EventFilter,
    add_index_hint,
    build_group_conditions,
    find_sort_keys,
    list_distinct_values,
)
from shiftwatch.store.sites import is_hub

BucketCounts = defaultdict[str, Counter[int]]
"""Event counts by camera or site, then by time bucket index."""


def list_camera_names(connection: Connection) -> list[str]:
    """Returns the cameras that are configured or have events."""
    query = select(cameras.c.name).distinct()
    if not is_hub(connection):
        query = query.where(cameras.c.configured == true())
    names = {*connection.scalars(query), *list_distinct_values(connection, "camera")}
    return sorted(names - {""}, key=str.casefold)


def _build_bucket_column(
    time_column: ColumnElement[Any], since: float, bucket_s: float
) -> ColumnElement[Any]:
    """Emulates floor(), which SQLite has only if it was compiled with its math functions."""
    return func.round((time_column - since) / bucket_s - 0.499999).label("bucket")


def count_events(
    connection: Connection,
    event_filter: EventFilter,
    since: float,
    until: float,
    bucket_s: float,
    group_by: str = "camera",
) -> BucketCounts:
    """Counts the matching events that start in each bucket of `bucket_s` seconds."""
    bucket_column = _build_bucket_column(events.c.started_at, since, bucket_s)
    query = (
        select(events.c[group_by], bucket_column, func.count())
        .where(events.c.started_at >= since, events.c.started_at < until)
        .group_by("bucket", group_by)
    )
    if event_filter.min_score is not None:
        query = query.where(events.c.score >= event_filter.min_score)
    counts = BucketCounts(Counter)
    for group in build_group_conditions(connection, event_filter):
        rows = connection.execute(add_index_hint(query, "started_at").where(*group)).all()
        for name, bucket, count in rows:
            counts[name][int(bucket)] += count
    return counts


def query_peak_scores(
    connection: Connection, since: float, until: float, bucket_s: float
) -> dict[str, dict[int, float]]:
    """Returns the maximum score by camera, then by time bucket index."""
    bucket_column = _build_bucket_column(minutes.c.started_at, since, bucket_s)
    query = (
        select(minutes.c.camera, bucket_column, func.max(minutes.c.score))
        .where(minutes.c.started_at >= since, minutes.c.started_at < until)
        .group_by("bucket", "camera")
    )
    peak_scores: dict[str, dict[int, float]] = defaultdict(dict)
    for camera, bucket, score in connection.execute(query).all():
        peak_scores[camera][int(bucket)] = score
    return peak_scores


def count_alerts_by_sensitivity(
    connection: Connection, camera: str, since: float, sensitivities: Iterable[float]
) -> tuple[int, list[int]]:
    """Returns the scored minute count, and how many would alert at each `alerts_per_day`."""
    # A restart begins another record within the same minute.
    query = select(func.min(minutes.c.per_day), _build_bucket_column(minutes.c.started_at, 0, 60))
    query = query.where(minutes.c.camera == camera, minutes.c.started_at >= since)
    rates = sorted(connection.scalars(query.group_by("bucket")))
    return len(rates), [bisect_right(rates, alerts_per_day) for alerts_per_day in sensitivities]


def query_best_regions(
    connection: Connection, frame_keys: Sequence[tuple[str, int | None]]
) -> dict[str, tuple[float, ...]]:
    """Returns (left, top, right, bottom) by event id, for (event id, frame number) keys."""
    region_columns = [frames.c[f"region_{side}"] for side in ("left", "top", "right", "bottom")]
    query = select(frames.c.event_id, *region_columns).where(
        frames.c.event_id.in_([event_id for event_id, _ in frame_keys]),
        tuple_(frames.c.event_id, frames.c.number + 0).in_(frame_keys),
    )
    return {row[0]: tuple(row[1:]) for row in connection.execute(query)}


def count_events_by_camera(connection: Connection) -> dict[str, int]:
    rows = connection.execute(select(events.c.camera, func.count()).group_by(events.c.camera))
    return {row[0]: row[1] for row in rows}


def count_unreviewed(connection: Connection, event_filter: EventFilter, limit: int) -> int:
    """Counts the matches that have no verdict and are not suppressed, up to `limit`."""
    event_filter = replace(event_filter, verdicts=("none",), suppressed=False, order="newest")
    return len(find_sort_keys(connection, event_filter, limit, None, False))
