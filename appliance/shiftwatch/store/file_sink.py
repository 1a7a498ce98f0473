"""Stores the events of a scanned file, atomically and without duplicates."""

import os
import uuid
from collections import defaultdict
from pathlib import Path

from sqlalchemy import insert, select

from shiftwatch.core.commands import (
    AppendClip,
    SaveEvent,
    StoreCommand,
)
from shiftwatch.core.records import CoverageRecord, EventRecord, FrameRecord
from shiftwatch.store import history
from shiftwatch.store.database import Database
from shiftwatch.store.event_writes import append_clip, save_event
from shiftwatch.store.gaps import SCANNED
from shiftwatch.store.schema import cameras, coverage, events


def decode_path(path: Path) -> str:
    """Returns `path` as text, with bytes that are not valid UTF-8 replaced."""
    return os.fsencode(path).decode(errors="replace")


class FileSink:
    """Buffers each event until it ends, so that an interrupted scan stores no partial event."""

    def __init__(
        self, database: Database, site: str, path: Path, fingerprint: str, started_at: float
    ) -> None:
        self.event_ids: list[str] = []
        """The file's events, including those that an earlier scan stored."""
        self._added_ids: list[str] = []
        self._database, self._started_at, self._fingerprint = database, started_at, fingerprint
        self._origin = {
            "site": site,
            "file": decode_path(path.absolute()),
            "fingerprint": fingerprint,
        }
        self._frames = defaultdict[str, list[FrameRecord]](list)
        self._clips = defaultdict[str, bytearray](bytearray)

    @property
    def added_count(self) -> int:
        return len(self._added_ids)

    def submit_commands(self, *commands: StoreCommand) -> None:
        for command in commands:
            match command:
                case AppendClip(event_id, data):
                    self._clips[event_id] += data
                case SaveEvent(event, frames):
                    self._frames[event.id] += frames
                    if not event.ongoing:
                        self._save_event(event)

    def save_coverage(self, camera: str, duration_s: float) -> None:
        """Records that the camera was watched during the file.

        Like the file's events, the span keeps the start time of its first scan.
        """
        span_id = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{self._fingerprint}/{camera}"))
        span = CoverageRecord(camera, SCANNED, None, 0, duration_s, span_id)
        with self._database.begin_transaction() as connection:
            if connection.scalar(select(coverage.c.id).filter_by(id=span_id)):
                return
            connection.execute(
                insert(cameras).prefix_with("OR IGNORE").values(name=camera, configured=False)
            )
            history.save_coverage(connection, span, "", self._started_at)

    def _save_event(self, event: EventRecord) -> None:
        frames = self._frames.pop(event.id)
        clip = bytes(self._clips.pop(event.id, b""))
        overlap_query = select(events.c.id).where(
            events.c.fingerprint == self._fingerprint,
            events.c.camera == event.camera,
            events.c.kind == event.kind,
            events.c.rule == event.rule,
            events.c.id.not_in(self._added_ids),  # events of one scan may overlap each other
            events.c.start_s <= event.ended_s,
            events.c.end_s >= event.started_s,
        )
        file_offsets = {"start_s": event.started_s, "end_s": event.ended_s}
        with self._database.begin_transaction() as connection:
            if existing_ids := connection.scalars(overlap_query).all():
                self.event_ids += [
                    event_id for event_id in existing_ids if event_id not in self.event_ids
                ]
                return
            save_event(connection, event, frames, self._started_at, self._origin | file_offsets)
        self.event_ids.append(event.id)
        self._added_ids.append(event.id)
        if clip:
            with self._database.begin_transaction() as connection:
                append_clip(connection, self._database.directory, event.id, clip)
