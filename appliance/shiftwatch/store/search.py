"""Finds the first page of events for any filter, in time nearly independent of the row count.

A group is the set of events with equal camera, label, kind, verdict and pin. `events_newest`
orders each group by time and `events_rarest` by score. A query that lists every value of those
columns reads only the head of each group, however selective the filter is. A hub has too many
groups for that, and its planner has statistics, so it receives the filter unchanged.

Adding 0 or '' to a column is a portable way to stop the planner from using its index.
"""

import heapq
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from sqlalchemy import ColumnElement, Connection, Select, func, or_, select, text, true, tuple_

from shiftwatch.core.errors import UserError
from shiftwatch.core.records import EventKind, ObjectClass
from shiftwatch.store.json_arrays import ContainsAny
from shiftwatch.store.schema import IS_LONG_EVENT, LONG_EVENT_S, events
from shiftwatch.store.sites import is_hub

Verdict = Literal["real", "false", "none"]
Order = Literal["newest", "rarest"]
SortKey = tuple[float, str]
"""An event's start or score, depending on the order, and its id."""
Query = Select[*tuple[Any, ...]]
Conditions = list[ColumnElement[bool]]

SAMPLE_SIZE = 4000
MAX_FILTER_VALUES = 500
_INDEX_BY_SORT_COLUMN = {"started_at": "events_newest", "score": "events_rarest"}


@dataclass(frozen=True)
class EventFilter:
    """An event matches a period if the two overlap."""

    cameras: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    since: float | None = None
    until: float | None = None
    min_score: float | None = None
    verdicts: tuple[str, ...] = ()
    pinned: bool | None = None
    order: str = "newest"
    sites: tuple[str, ...] = ()
    objects: tuple[str, ...] = ()
    zones: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()
    verdict_labels: tuple[str, ...] = ()
    suppressed: bool | None = None

    def __post_init__(self) -> None:
        for values, literal_type in (
            (self.kinds, EventKind),
            (self.objects, ObjectClass),
            (self.verdicts, Verdict),
            ([self.order], Order),
        ):
            allowed_values = get_args(literal_type)
            if invalid_values := set(values) - set(allowed_values):
                raise UserError(
                    f"'{min(invalid_values)}' is not one of: {', '.join(allowed_values)}"
                )
        if self.since is not None and self.until is not None and self.since >= self.until:
            raise UserError("the period is empty: `since` is not before `until`")
        if not math.isfinite(self.min_score or 0):
            raise UserError("the minimum score must be a number, such as 1.5")
        for names in (
            self.sites,
            self.cameras,
            self.labels,
            self.zones,
            self.rules,
            self.verdict_labels,
        ):
            if not "".join(names).isprintable():
                raise UserError("a name in the filter contains a non-printable character")
            if len(names) > MAX_FILTER_VALUES:
                raise UserError(f"a filter takes at most {MAX_FILTER_VALUES} names")

    @property
    def is_selective(self) -> bool:
        """Whether it filters by more than the period and the cameras."""
        return self != EventFilter(
            self.cameras, since=self.since, until=self.until, order=self.order
        )

    def validate_for_store(self, connection: Connection) -> None:
        if self.sites and not is_hub(connection):
            raise UserError("only a hub has sites to choose from. Name one with --database")

    def build_conditions(self) -> Conditions:
        """Returns the filter as conditions that use no index, for rows selected by another."""
        conditions = _build_membership_conditions(
            (events.c.site + "", self.sites),
            (events.c.camera + "", self.cameras),
            (events.c.label + "", self.labels),
            (events.c.kind, self.kinds),
            (func.coalesce(events.c.verdict, "none"), self.verdicts),
        )
        conditions += _build_covered_conditions(self)
        if self.pinned is not None:
            conditions.append(events.c.pinned == self.pinned)
        if self.since is not None:
            conditions.append(or_(events.c.ended_at + 0 >= self.since, events.c.ongoing == true()))
        conditions += _build_range_conditions(events.c.started_at + 0, None, self.until)
        conditions += _build_range_conditions(events.c.score + 0, self.min_score, None)
        return conditions


def _build_membership_conditions(*choices: tuple[ColumnElement[Any], Sequence[str]]) -> Conditions:
    """Takes (column, allowed values) pairs. An empty sequence allows every value."""
    return [column.in_(values) for column, values in choices if values]


def _build_covered_conditions(event_filter: EventFilter) -> Conditions:
    """Returns the conditions on the columns that both group indexes cover, unsorted."""
    conditions = _build_membership_conditions((events.c.rule, event_filter.rules))
    if event_filter.objects:  # no class name contains another
        conditions.append(or_(*map(events.c.objects.contains, set(event_filter.objects))))
    if event_filter.zones:
        # The substring test rejects most rows in a tenth of the time that parsing takes.
        texts = (json.dumps(zone, ensure_ascii=False) for zone in event_filter.zones)
        conditions.append(or_(*(events.c.zones.contains(item, autoescape=True) for item in texts)))
        conditions.append(ContainsAny(events.c.zones, json.dumps(event_filter.zones)))
    # The group indexes cover the id, and the subqueries read small partial indexes.
    other = events.alias()
    if event_filter.verdict_labels:
        has_class = func.lower(other.c.verdict_label).in_(
            list(map(func.lower, event_filter.verdict_labels))
        )
        labelled_ids = select(other.c.id).where(other.c.verdict_label.is_not(None), has_class)
        conditions.append((events.c.id + "").in_(labelled_ids))
    if event_filter.suppressed is not None:
        suppressed_ids = select(other.c.id).where(other.c.suppressed_by.is_not(None))
        is_suppressed = (events.c.id + "").in_(suppressed_ids)
        conditions.append(is_suppressed if event_filter.suppressed else ~is_suppressed)
    return conditions


def _build_range_conditions(
    column: ColumnElement[Any], low: float | None, high: float | None
) -> Conditions:
    """Returns `low <= column < high`, omitting a bound that is None."""
    conditions = []
    if low is not None:
        conditions.append(column >= low)
    if high is not None:
        conditions.append(column < high)
    return conditions


def _build_verdict_condition(verdict: str) -> ColumnElement[bool]:
    return events.c.verdict.is_(None) if verdict == "none" else events.c.verdict == verdict


def list_distinct_values(connection: Connection, column: Literal["camera", "label"]) -> list[str]:
    """Runs a loose index scan: one seek per distinct value."""
    query = text(
        f"WITH RECURSIVE scan(value) AS (SELECT min({column}) FROM events UNION ALL "
        f"SELECT (SELECT min({column}) FROM events WHERE {column} > value) FROM scan "
        "WHERE value IS NOT NULL) SELECT value FROM scan WHERE value IS NOT NULL"
    )
    return list(connection.scalars(query))


def _build_hub_conditions(event_filter: EventFilter) -> Conditions:
    conditions = _build_membership_conditions(
        (events.c.site, event_filter.sites),
        (events.c.camera, event_filter.cameras),
        (events.c.label, event_filter.labels),
        (events.c.kind, event_filter.kinds),
    )
    conditions += _build_covered_conditions(event_filter)
    if event_filter.verdicts:
        conditions.append(or_(*map(_build_verdict_condition, event_filter.verdicts)))
    if event_filter.pinned is not None:
        conditions.append(events.c.pinned == event_filter.pinned)
    return conditions


def build_group_conditions(connection: Connection, event_filter: EventFilter) -> list[Conditions]:
    """Returns one list of conditions per verdict, because an IN list cannot match NULL."""
    if is_hub(connection):
        return [_build_hub_conditions(event_filter)]
    pinned_values = [False, True] if event_filter.pinned is None else [event_filter.pinned]
    common_conditions: Conditions = [
        events.c.camera.in_(event_filter.cameras or list_distinct_values(connection, "camera")),
        events.c.label.in_(event_filter.labels or list_distinct_values(connection, "label")),
        events.c.kind.in_(event_filter.kinds or get_args(EventKind)),
        events.c.pinned.in_(pinned_values),
        *_build_covered_conditions(event_filter),
    ]
    verdicts = set(event_filter.verdicts or get_args(Verdict))
    return [[*common_conditions, _build_verdict_condition(verdict)] for verdict in verdicts]


def add_index_hint(query: Query, sort_column: str) -> Query:
    """Without the hint, SQLite often chooses the wrong one of the two group indexes."""
    return query.with_hint(events, f"INDEXED BY {_INDEX_BY_SORT_COLUMN[sort_column]}", "sqlite")


def _build_overlap_conditions(unix_time: float) -> list[Conditions]:
    """Returns indexed alternatives whose union includes every event in progress at `unix_time`."""
    started_earlier = events.c.started_at + 0 < unix_time
    return [
        _build_range_conditions(events.c.started_at, unix_time - LONG_EVENT_S, unix_time),
        [text(IS_LONG_EVENT), events.c.ended_at >= unix_time, started_earlier],  # type: ignore[list-item]
        [events.c.ongoing == true(), started_earlier],
    ]


@dataclass(frozen=True)
class _KeysetPaginator:
    """Fetches up to `limit` sort keys that follow `cursor`, or precede it if `backwards`."""

    connection: Connection
    limit: int
    cursor: SortKey | None
    backwards: bool

    def fetch_keys(self, query: Query) -> list[SortKey]:
        """`query` must select the sort column and the event id."""
        sort_column, id_column = query.selected_columns
        if self.cursor:
            key = tuple_(sort_column, id_column)
            query = query.where(key > self.cursor if self.backwards else key < self.cursor)
        if self.backwards:
            query = query.order_by(sort_column, id_column)
        else:
            query = query.order_by(sort_column.desc(), id_column.desc())
        rows = self.connection.execute(query.limit(self.limit)).all()
        return [(row[0], row[1]) for row in rows]

    def scan_index(self, query: Query, low: float | None, high: float | None) -> list[SortKey]:
        """Scans the sort column's index from the cursor, rather than from `low` or `high`."""
        sort_column = query.selected_columns[0]
        low_column = sort_column + 0 if self.cursor and self.backwards else sort_column
        high_column = sort_column + 0 if self.cursor and not self.backwards else sort_column
        query = query.where(*_build_range_conditions(low_column, low, None))
        query = query.where(*_build_range_conditions(high_column, None, high))
        return self.fetch_keys(query)

    def scan_groups(self, event_filter: EventFilter, group: Conditions) -> list[SortKey]:
        ranges = {
            "started_at": (event_filter.since, event_filter.until),
            "score": (event_filter.min_score, None),
        }
        sort_name, other_name = "started_at", "score"
        if event_filter.order == "rarest":
            sort_name, other_name = other_name, sort_name
        low, high = ranges[sort_name]
        other_conditions = _build_range_conditions(events.c[other_name], *ranges[other_name])
        query = select(events.c[sort_name], events.c.id).where(*group, *other_conditions)

        if other_conditions and not is_hub(self.connection):
            # A sample from the other index is either complete or gives a lower bound for the scan.
            sample = add_index_hint(query, other_name).limit(SAMPLE_SIZE).subquery()
            in_range = _build_range_conditions(sample.c[sort_name], low, high)
            sample_keys = self.fetch_keys(select(sample).where(*in_range))
            if self.connection.scalar(select(func.count()).select_from(sample)) != SAMPLE_SIZE:
                return sample_keys
            if len(sample_keys) == self.limit and not self.backwards:
                low = sample_keys[-1][0]
        return self.scan_index(add_index_hint(query, sort_name), low, high)


def find_sort_keys(
    connection: Connection,
    event_filter: EventFilter,
    limit: int,
    cursor: SortKey | None,
    backwards: bool,
) -> list[SortKey]:
    event_filter.validate_for_store(connection)
    paginator = _KeysetPaginator(connection, limit, cursor, backwards)
    since, until = event_filter.since, event_filter.until
    keys = []
    if event_filter == EventFilter(since=since, until=until):
        keys += paginator.scan_index(select(events.c.started_at, events.c.id), since, until)
    else:
        for group in build_group_conditions(connection, event_filter):
            keys += paginator.scan_groups(event_filter, group)
    if since is not None:
        sort_column = events.c.score if event_filter.order == "rarest" else events.c.started_at
        query = select(sort_column + 0, events.c.id).where(*event_filter.build_conditions())
        for overlap_conditions in _build_overlap_conditions(since):
            keys += paginator.fetch_keys(query.where(*overlap_conditions))
    select_first = heapq.nsmallest if backwards else heapq.nlargest
    return select_first(limit, set(keys))
