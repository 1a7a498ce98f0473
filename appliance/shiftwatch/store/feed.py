"""Polls the database for events that begin or end, whichever process stores them."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, func, literal_column, select, true

from shiftwatch.store.queries import PAGE_SIZE, Event, read_events
from shiftwatch.store.schema import events
from shiftwatch.store.search import EventFilter
from shiftwatch.store.sites import is_hub

POLL_INTERVAL_S = 0.25
_MIN_UNCOMMITTED_ARRIVAL = "(SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint * 65536)"


@dataclass(frozen=True, slots=True)
class Change:
    type: str
    """`event.began` or `event.ended`."""
    event: Event
    cursor: int
    """A feed created with `after=cursor` resumes with the next event to begin."""


def _build_visibility_condition(connection: Connection) -> ColumnElement[bool]:
    """A hub's transactions commit in any order, so only rows below its oldest one are final."""
    if is_hub(connection):
        return events.c.arrival < literal_column(_MIN_UNCOMMITTED_ARRIVAL)
    return true()


class EventFeed:
    """Reports `event.began` when an event first matches, which a rising score may delay."""

    def __init__(
        self, connection: Connection, event_filter: EventFilter, after: int | None = None
    ) -> None:
        event_filter.validate_for_store(connection)
        self._is_visible = _build_visibility_condition(connection)
        self._conditions = event_filter.build_conditions()
        if after is None:
            max_arrival = select(func.max(events.c.arrival)).where(self._is_visible)
            after = connection.scalar(max_arrival) or 0
        self.cursor = after
        is_ongoing = events.c.ongoing == true(), events.c.arrival + 0 <= after
        self._ongoing_ids = list(connection.scalars(select(events.c.id).where(*is_ongoing)))
        ongoing_matches = read_events(connection, *is_ongoing, *self._conditions)
        self._reported_ids = {event.id for event in ongoing_matches}

    def poll_changes(self, connection: Connection) -> list[Change]:
        new_rows = connection.execute(
            select(events.c.id, events.c.arrival)
            .where(events.c.arrival > self.cursor, self._is_visible)
            .order_by(events.c.arrival)
            .limit(PAGE_SIZE)
        ).all()
        cursors = dict.fromkeys(self._ongoing_ids, self.cursor)
        cursors |= {row.id: row.arrival for row in new_rows}
        if not cursors:
            return []

        # `ongoing` is read first, so an event that ends between the two reads is polled again.
        is_polled = events.c.id.in_(cursors)
        ongoing_query = select(events.c.id).where(is_polled, events.c.ongoing)
        ongoing_ids = set(connection.scalars(ongoing_query))
        matching_events = read_events(connection, is_polled, *self._conditions)
        events_by_id = {event.id: event for event in matching_events}

        changes = []
        self._ongoing_ids = []
        self.cursor = max(cursors.values())
        for event_id, cursor in cursors.items():
            event = events_by_id.get(event_id)
            if event and event_id not in self._reported_ids:
                changes.append(Change("event.began", event, cursor))
                self._reported_ids.add(event_id)
            if event and not event.ongoing:
                changes.append(Change("event.ended", event, cursor))
            elif event_id in ongoing_ids:
                self._ongoing_ids.append(event_id)
        self._reported_ids.intersection_update(self._ongoing_ids)
        return changes
