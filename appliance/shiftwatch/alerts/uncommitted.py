"""Tracks events that are queued for the store, so that a blocked write cannot block an alert."""

import threading
import time
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from shiftwatch.core.commands import SaveEvent, StoreCommand
from shiftwatch.core.records import EventRecord
from shiftwatch.store.outbox import MAX_PENDING_MESSAGES
from shiftwatch.store.queries import EVENT_FIELDS, Event


def build_unsaved_event(record: EventRecord, site: str, booted_at: float) -> Event:
    """Returns `record` as the store would, but without frames or a clip."""
    record_values = asdict(record)
    values: dict[str, Any] = {name: record_values.get(name) for name in EVENT_FIELDS}
    values.update(
        site=site,
        started_at=booted_at + record.started_s,
        ended_at=booted_at + record.ended_s,
        frames=0,
        pinned=False,
        suppressed=False,
    )
    return Event(**values)


class UncommittedEvents:
    """Thread-safe. A change is "began" or "ended"."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ongoing_ids: set[str] = set()
        self._changes: dict[tuple[str, str], tuple[float, EventRecord]] = {}
        """The submission time and the record, by event id and change, oldest first."""

    def add_commands(self, commands: Iterable[StoreCommand]) -> None:
        records = [command.event for command in commands if isinstance(command, SaveEvent)]
        with self._lock:
            for record in records:
                if record.id not in self._ongoing_ids:
                    self._ongoing_ids.add(record.id)
                    self._add_change(record, "began")
                if not record.ongoing:
                    self._ongoing_ids.remove(record.id)
                    self._add_change(record, "ended")

    def _add_change(self, record: EventRecord, change: str) -> None:
        if len(self._changes) < MAX_PENDING_MESSAGES:
            self._changes[record.id, change] = (time.monotonic(), record)

    def mark_committed(self, event_id: str, change: str) -> None:
        with self._lock:
            self._changes.pop((event_id, change), None)

    def pop_overdue(self, timeout_s: float) -> list[tuple[EventRecord, str]]:
        """Removes and returns the changes that were submitted over `timeout_s` ago."""
        cutoff_s = time.monotonic() - timeout_s
        with self._lock:
            overdue = [
                (record, change)
                for (_, change), (submitted_s, record) in self._changes.items()
                if submitted_s < cutoff_s
            ]
            for record, change in overdue:
                del self._changes[record.id, change]
        return overdue
