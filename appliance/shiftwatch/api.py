"""Python API for stored events. See docs/api.md.

with Events("/var/lib/shiftwatch") as events:
    for event in events.find(camera="Back Porch", since="12h"):
        print(event.reason)
"""

import time
import warnings
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any, Self
from unicodedata import normalize

from sqlalchemy import Connection

from shiftwatch.core.clock import format_rfc3339
from shiftwatch.core.errors import UserError
from shiftwatch.core.time_text import TimeValue, parse_period
from shiftwatch.ipc.control import is_daemon_running
from shiftwatch.store import queries
from shiftwatch.store.audit import record_action
from shiftwatch.store.database import Database, Store
from shiftwatch.store.feed import POLL_INTERVAL_S, Change, EventFeed
from shiftwatch.store.gaps import Gap, query_gaps, summarize_gaps
from shiftwatch.store.queries import Event, StoredFrame
from shiftwatch.store.reviews import Review, describe_review, review_event
from shiftwatch.store.search import EventFilter
from shiftwatch.store.similarity import DEFAULT_LIMIT, find_similar_events

__all__ = ["Change", "Event", "Events", "Gap", "GapWarning", "StoredFrame", "UserError"]

NameValues = str | Iterable[str]


class GapWarning(UserWarning):
    """The queried period contains a coverage gap."""


def _normalize_names(value: NameValues) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    return tuple(normalize("NFC", name) for name in names)


def build_event_filter(
    camera: NameValues = (),
    kind: NameValues = (),
    label: NameValues = (),
    verdict: NameValues = (),
    since: TimeValue = None,
    until: TimeValue = None,
    min_score: float | None = None,
    pinned: bool | None = None,
    order: str = "newest",
    site: NameValues = (),
    object: NameValues = (),
    zone: NameValues = (),
    rule: NameValues = (),
    verdict_label: NameValues = (),
    suppressed: bool | None = None,
) -> EventFilter:
    """Convert filter values from the command line, a URL or Python to an EventFilter."""
    since, until = parse_period(since, until, time.time())
    return EventFilter(
        sites=_normalize_names(site),
        cameras=_normalize_names(camera),
        kinds=_normalize_names(kind),
        labels=_normalize_names(label),
        verdicts=_normalize_names(verdict),
        objects=_normalize_names(object),
        zones=_normalize_names(zone),
        rules=_normalize_names(rule),
        verdict_labels=_normalize_names(verdict_label),
        suppressed=suppressed,
        since=since,
        until=until,
        min_score=min_score,
        pinned=pinned,
        order=order,
    )


def open_store(data_directory: Path, hub_url: str | None) -> Store:
    if not hub_url:
        return Database(data_directory)
    from shiftwatch.hub.database import HubDatabase  # imported lazily: psycopg is slow to load

    return HubDatabase(hub_url)


def find_gaps(store: Store, event_filter: EventFilter) -> list[Gap]:
    is_running = isinstance(store, Database) and is_daemon_running(store.directory)
    with store.open_connection() as connection:
        return query_gaps(connection, event_filter, is_running)


def build_event_details(connection: Connection, event: Event) -> dict[str, Any]:
    """Return the JSON of one event, with its frames and the time its media was deleted."""
    details = event.to_json(queries.get_frames(connection, event.id))
    details["tracks"] = queries.get_tracks(connection, event.id)
    deleted_at = queries.get_media_deletion_time(connection, event.id)
    return details | {"media_deleted_at": format_rfc3339(deleted_at) if deleted_at else None}


class Events:
    """Event queries on a data directory (with or without a running daemon) or a hub URL.

    The method and parameter names are the documented public API.
    """

    def __init__(self, data: str | PathLike[str]) -> None:
        is_hub_url = str(data).startswith(("postgresql:", "postgres:"))
        self._store = open_store(Path(data), str(data) if is_hub_url else None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._store.close()

    def find(self, limit: int | None = None, **filters: Any) -> Iterator[Event]:
        """Yield matching events in constant memory. Emits a GapWarning per camera with gaps."""
        for summary in summarize_gaps(self.gaps(**filters)):
            warnings.warn(str(summary), GapWarning, stacklevel=2)
        with self._store.open_connection() as connection:
            yield from queries.find_events(connection, build_event_filter(**filters), limit)

    def gaps(self, **filters: Any) -> list[Gap]:
        return find_gaps(self._store, build_event_filter(**filters))

    def follow(self, **filters: Any) -> Iterator[Change]:
        """Yield a Change whenever a matching event begins or ends after this call."""
        with self._store.open_connection() as connection:
            feed = EventFeed(connection, build_event_filter(**filters))
        return follow_feed(self._store, feed)

    def get(self, event_id: str) -> Event:
        with self._store.open_connection() as connection:
            return queries.get_event(connection, event_id)

    def find_similar(self, event: Event, limit: int = DEFAULT_LIMIT) -> list[Event]:
        """Return the events that look and move most like `event`, nearest first."""
        with self._store.open_connection() as connection:
            return find_similar_events(connection, event, limit)

    def frames(self, event: Event) -> list[StoredFrame]:
        with self._store.open_connection() as connection:
            return queries.get_frames(connection, event.id)

    def tracks(self, event: Event) -> list[dict[str, Any]]:
        with self._store.open_connection() as connection:
            return queries.get_tracks(connection, event.id)

    def jpeg(self, event: Event, number: int | None = None) -> bytes | None:
        """Return stored frame `number`; by default the frame with the highest score."""
        number = event.best_frame if number is None else number
        with self._store.open_connection() as connection:
            return None if number is None else queries.get_jpeg(connection, event.id, number)

    def clip(self, event: Event) -> Path | None:
        return queries.get_clip_path(self._store.clips_root, event)

    def label(self, event: Event, verdict: str | None, class_name: str | None = None) -> None:
        """Store a review. `verdict` is "real", "false" or None."""
        self._store_review(event, Review(verdict=verdict, verdict_label=class_name))

    def pin(self, event: Event, pinned: bool = True) -> None:
        self._store_review(event, Review(pinned=pinned))

    def _store_review(self, event: Event, review: Review) -> None:
        with self._store.begin_transaction() as connection:
            event = review_event(connection, event.id, review)
        if directory := self._store.clips_root:
            record_action(directory, None, "reviewed", event.camera, describe_review(event))


def follow_feed(store: Store, feed: EventFeed) -> Iterator[Change]:
    while True:
        with store.open_connection() as connection:
            changes = feed.poll_changes(connection)
        yield from changes
        time.sleep(POLL_INTERVAL_S)
