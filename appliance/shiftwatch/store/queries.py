"""Event queries, shared by the command line, the Python API and the web server."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, select

from shiftwatch.core.clock import format_rfc3339
from shiftwatch.core.errors import UserError
from shiftwatch.store.schema import events, frames
from shiftwatch.store.search import EventFilter as EventFilter
from shiftwatch.store.search import SortKey, find_sort_keys
from shiftwatch.store.sites import is_hub

PAGE_SIZE = 2000


class EventNotFoundError(UserError):
    pass


@dataclass(frozen=True, slots=True)
class Event:
    id: str
    site: str
    camera: str
    kind: str
    label: str
    reason: str
    place: str | None
    score: float
    per_day: float | None
    started_at: float
    ended_at: float
    ongoing: bool
    frames: int
    best_frame: int | None
    clip: str | None
    verdict: str | None
    verdict_label: str | None
    pinned: bool
    file: str | None
    start_s: float | None
    end_s: float | None
    rule: str | None = None
    objects: tuple[str, ...] = ()
    zones: tuple[str, ...] = ()
    suppressed: bool = False
    suppressed_by: str | None = None

    def to_json(self, frames: list[StoredFrame] | None = None) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in EVENT_FIELDS}
        if frames is not None:
            values["stored_frames"] = [frame.to_json() for frame in frames]
        return values | {
            "started_at": format_rfc3339(self.started_at),
            "ended_at": format_rfc3339(self.ended_at),
            "objects": list(self.objects),
            "zones": list(self.zones),
        }

    def get_sort_key(self, event_filter: EventFilter) -> SortKey:
        return (self.score if event_filter.order == "rarest" else self.started_at), self.id

    @property
    def rarity(self) -> str:
        """`per_day` as text, such as "about once a week"."""
        if self.per_day is None:
            return ""
        if self.per_day >= 1.5:
            return f"about {self.per_day:.0f} times a day"
        for period, days in (("day", 2.5), ("week", 14), ("month", 60)):
            if self.per_day * days >= 1:
                return f"about once a {period}"
        return "less than once a month"


@dataclass(frozen=True, slots=True)
class StoredFrame:
    number: int
    taken_at: float
    score: float
    regularity: float
    p_anomaly: float
    region_left: float
    region_top: float
    region_right: float
    region_bottom: float

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"taken_at": format_rfc3339(self.taken_at)}


EVENT_FIELDS = [field.name for field in fields(Event)]
_EVENT_QUERY = select(*(events.c[name] for name in EVENT_FIELDS))


def _build_event(row: Row[*tuple[Any, ...]]) -> Event:
    """`objects` is stored as words with spaces between them, and `zones` as JSON."""
    values: list[Any] = list(row)
    values[-4:-2] = tuple(row[-4].split()), tuple(json.loads(row[-3] or "[]"))
    return Event(*values)


def read_events(connection: Connection, *conditions: ColumnElement[bool]) -> list[Event]:
    return [_build_event(row) for row in connection.execute(_EVENT_QUERY.where(*conditions)).all()]


def find_page(
    connection: Connection,
    event_filter: EventFilter,
    limit: int,
    after: SortKey | None = None,
    backwards: bool = False,
) -> list[Event]:
    """Returns the first `limit` matches, or those after (or before) the sort key `after`."""
    sort_keys = find_sort_keys(connection, event_filter, limit, after, backwards)
    event_ids = [event_id for _, event_id in sort_keys]
    unordered_events = read_events(connection, events.c.id.in_(event_ids))
    events_by_id = {event.id: event for event in unordered_events}
    return [events_by_id[event_id] for event_id in event_ids if event_id in events_by_id]


def find_events(
    connection: Connection, event_filter: EventFilter, limit: int | None = None
) -> Iterator[Event]:
    """Reads page by page, so memory is constant and a slow consumer blocks no checkpoint."""
    remaining_count = math.inf if limit is None else limit
    cursor = None
    while remaining_count:
        page = find_page(connection, event_filter, int(min(remaining_count, PAGE_SIZE)), cursor)
        if not page:
            return
        yield from page
        remaining_count -= len(page)
        cursor = page[-1].get_sort_key(event_filter)


def get_event(connection: Connection, event_id: str, cameras: Sequence[str] = ()) -> Event:
    """`event_id` may be a unique prefix. If `cameras` are given, others' events do not exist."""
    prefix = event_id.strip().lower()
    query = _EVENT_QUERY.where(events.c.id.between(prefix, f"{prefix}~")).limit(2)
    if cameras:
        query = query.where((events.c.camera + "").in_(cameras))
    rows = connection.execute(query).all() if prefix and prefix.isprintable() else []
    if not rows:
        raise EventNotFoundError(
            f"there is no event '{event_id}'. `shiftwatch events list` shows the ids"
        )
    if len(rows) > 1:
        raise UserError(
            f"several events' ids start with '{event_id}'. Give more of the id, "
            f"such as {rows[0].id} or {rows[1].id}"
        )
    return _build_event(rows[0])


def get_media_deletion_time(connection: Connection, event_id: str) -> float | None:
    """Returns the Unix time at which retention deleted the event's frames and clip, if it did."""
    if is_hub(connection):
        return None
    deleted_at: float | None = connection.scalar(
        select(events.c.media_deleted_at).filter_by(id=event_id)
    )
    return deleted_at


def get_clip_offset_s(connection: Connection, event_id: str) -> float | None:
    """Only a gateway has this column."""
    offset_s: float | None = connection.scalar(
        select(events.c.clip_offset_s).filter_by(id=event_id)
    )
    return offset_s


def get_frames(connection: Connection, event_id: str) -> list[StoredFrame]:
    query = select(*(frames.c[field.name] for field in fields(StoredFrame)))
    query = query.filter_by(event_id=event_id).order_by(frames.c.number)
    return [StoredFrame(*row) for row in connection.execute(query)]


def get_tracks(connection: Connection, event_id: str) -> list[dict[str, Any]]:
    """Returns each object's `track_id`, `class` and `points`. See docs/database.md."""
    return list(
        json.loads(connection.scalar(select(events.c.tracks).filter_by(id=event_id)) or "[]")
    )


def get_jpeg(connection: Connection, event_id: str, frame_number: int) -> bytes | None:
    query = select(frames.c.jpeg).filter_by(event_id=event_id, number=frame_number)
    jpeg: bytes | None = connection.scalar(query)
    return jpeg


def get_clip_path(data_directory: Path | None, event: Event) -> Path | None:
    """Returns None if the clip file does not exist. `data_directory` is None for a hub."""
    if not data_directory or not event.clip:
        return None
    path = data_directory / event.clip
    return path if path.is_file() else None
