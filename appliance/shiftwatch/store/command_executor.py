"""Applies the daemon's store commands to the database."""

import logging
from collections import deque
from collections.abc import Callable
from pathlib import Path

from sqlalchemy import Connection, select, true

from shiftwatch.core.commands import (
    AppendClip,
    SaveBaseline,
    SaveCounters,
    SaveCoverage,
    SaveEvent,
    SaveMinute,
)
from shiftwatch.core.records import EventRecord
from shiftwatch.store import baselines, history
from shiftwatch.store.disk_space import DiskReserve
from shiftwatch.store.event_writes import adopt_existing_clip, append_clip, save_event
from shiftwatch.store.schema import events
from shiftwatch.store.spool import CommandBatch

log = logging.getLogger(__name__)

MAX_TRUNCATED_CLIP_IDS = 1000

EventHook = Callable[[Connection, str, str], None]
"""Called inside an event's transaction with its id, and "began", "updated" or "ended"."""


class CommandExecutor:
    """While the disk is full, events are stored without frames and clips."""

    def __init__(
        self,
        data_directory: Path,
        reserve: DiskReserve,
        hooks: list[EventHook],
        on_clip_appended: Callable[[int], None],
    ) -> None:
        self._directory = data_directory
        self._reserve = reserve
        self._hooks = hooks
        self._on_clip_appended = on_clip_appended
        self._truncated_clip_ids: deque[str] = deque(maxlen=MAX_TRUNCATED_CLIP_IDS)

    def execute_batch(
        self, connection: Connection, batch: CommandBatch, site: str
    ) -> list[EventRecord]:
        """Returns the events that it inserted."""
        new_events = []
        for command in batch.commands:
            match command:
                case SaveEvent():
                    if self._save_event(connection, command, batch, site):
                        new_events.append(command.event)
                case AppendClip(event_id, data):
                    self._append_clip(connection, event_id, data)
                case SaveCoverage(span):
                    history.save_coverage(connection, span, batch.boot_id, batch.booted_at)
                case SaveMinute(minute):
                    history.save_minute(connection, minute, batch.boot_id, batch.booted_at)
                case SaveCounters(camera, analysed_count, dropped_count):
                    history.save_counters(connection, camera, analysed_count, dropped_count)
                case SaveBaseline(camera, weights_digest, revision, data):
                    baselines.save_baseline(connection, camera, weights_digest, data, revision)
        return new_events

    def _save_event(
        self, connection: Connection, command: SaveEvent, batch: CommandBatch, site: str
    ) -> bool:
        event = command.event
        frames = () if self._reserve.is_disk_full else command.frames
        origin = {"site": site, "boot_id": batch.boot_id, "boot_s": event.started_s}
        is_new = save_event(connection, event, frames, batch.booted_at, origin)
        if is_new:
            adopt_existing_clip(connection, self._directory, event.id)
        self._call_hooks(connection, event.id, "began" if is_new else "updated")
        if not event.ongoing:
            self._call_hooks(connection, event.id, "ended")
        return is_new

    def _call_hooks(self, connection: Connection, event_id: str, change: str) -> None:
        for hook in self._hooks:
            hook(connection, event_id, change)

    def _append_clip(self, connection: Connection, event_id: str, data: bytes) -> None:
        """Empty `data` marks dropped fragments. The clip ends there, or it would not play."""
        if event_id in self._truncated_clip_ids:
            return
        if not data:
            self._truncate_clip(event_id, "the write queue is full")
        elif self._reserve.is_disk_full:
            self._truncate_clip(event_id, "the disk is full")
        else:
            try:
                append_clip(connection, self._directory, event_id, data)
                self._on_clip_appended(len(data))
            except OSError as error:  # a failed clip must not block the queued events
                self._truncate_clip(event_id, error.strerror)

    def _truncate_clip(self, event_id: str, cause: str | None) -> None:
        log.warning("the clip of event %s ends early: %s", event_id, cause)
        self._truncated_clip_ids.append(event_id)

    def end_deleted_clips(self, connection: Connection) -> None:
        """Stops appending to ongoing events with no clip file, whose MP4 header may be lost."""
        query = select(events.c.id).where(events.c.ongoing == true(), events.c.clip.is_(None))
        self._truncated_clip_ids += connection.scalars(query)
