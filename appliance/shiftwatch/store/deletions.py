"""Records the periods whose history was deleted or lost, so that queries can report them."""

import math
from collections.abc import Iterable
from typing import Any, Literal

from sqlalchemy import Connection, Text, case, func, insert, literal, literal_column, select, update

from shiftwatch.store.schema import deletions, events
from shiftwatch.store.search import EventFilter
from shiftwatch.store.sites import is_hub

ALL_CAMERAS = ""
MAX_MEDIA_SPANS = 200
"""A query reports deleted media for at most this many events, the newest."""

type DeletedSpan = tuple[str | None, str, float, float, str]
"""Site, camera, start, end and gap state."""


def record_deletions(
    connection: Connection,
    cause: Literal["age", "quota"],
    spans: Iterable[tuple[str, float, float]],
) -> None:
    """Extends one row per camera and `cause` to include each (camera, started_at, ended_at)."""
    for camera, started_at, ended_at in spans:
        if camera == ALL_CAMERAS:  # an event about the device has no camera
            continue
        key = {"camera": camera, "cause": cause}
        extended_span = {
            "started_at": func.min(deletions.c.started_at, started_at),
            "ended_at": func.max(deletions.c.ended_at, ended_at),
        }
        statement = update(deletions).filter_by(**key).values(extended_span)
        if not connection.execute(statement).rowcount:
            span = {"started_at": started_at, "ended_at": ended_at}
            connection.execute(insert(deletions).values(key | span))


def record_data_loss(connection: Connection, started_at: float, ended_at: float) -> None:
    """Records a period whose events could not be read from a damaged database."""
    span = {"started_at": started_at, "ended_at": ended_at}
    connection.execute(insert(deletions).values(camera=ALL_CAMERAS, cause="damage", **span))


def query_deleted_spans(connection: Connection, event_filter: EventFilter) -> list[DeletedSpan]:
    """Returns the spans that overlap the filter's period, clipped to it."""
    since = -math.inf if event_filter.since is None else event_filter.since
    until = math.inf if event_filter.until is None else event_filter.until

    site_column = literal_column("site" if is_hub(connection) else "NULL", Text)
    state_column = case((deletions.c.cause == "damage", "lost"), else_="deleted")
    query = select(site_column, deletions.c.camera, deletions.c.started_at, deletions.c.ended_at)
    query = query.add_columns(state_column)
    query = query.where(deletions.c.ended_at >= since, deletions.c.started_at < until)
    if event_filter.sites:
        query = query.where(site_column.in_(event_filter.sites))
    if event_filter.cameras:
        query = query.where(deletions.c.camera.in_([*event_filter.cameras, ALL_CAMERAS]))
    rows: list[Any] = list(connection.execute(query))

    if not is_hub(connection):  # a hub keeps the frames that its gateways delete
        query = select(site_column, events.c.camera, events.c.started_at, events.c.ended_at)
        query = query.add_columns(literal("media_deleted")).where(
            events.c.media_deleted_at.is_not(None),
            events.c.ended_at + 0 >= since,
            events.c.started_at < until,
        )
        if event_filter.cameras:
            query = query.where((events.c.camera + "").in_(event_filter.cameras))
        query = query.with_hint(events, "INDEXED BY events_with_deleted_media", "sqlite")
        rows += connection.execute(
            query.order_by(events.c.started_at.desc()).limit(MAX_MEDIA_SPANS)
        )
    return [
        (site, camera, max(started_at, since), min(ended_at, until), state)
        for site, camera, started_at, ended_at, state in rows
    ]
