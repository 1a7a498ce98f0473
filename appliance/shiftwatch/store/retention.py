"""Enforces the retention limits. The quota and `min_free` delete media; age deletes events."""

import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Table,
    delete,
    exists,
    false,
    func,
    select,
    text,
)

from shiftwatch.config.schema import RetentionConfig
from shiftwatch.store.database import Database
from shiftwatch.store.deletions import record_deletions
from shiftwatch.store.disk_space import RESERVE_BYTES
from shiftwatch.store.event_writes import TOTAL_RUNNING_S, get_clip_name
from shiftwatch.store.schema import HAS_MEDIA, coverage, events, frames, minutes
from shiftwatch.store.sqlite_engine import MAX_IDLE_WAL_BYTES

log = logging.getLogger(__name__)

BATCH_SIZE = 50
"""Events per transaction. It is small because queued writes wait for it."""
LOCK_TIMEOUT_S = 1.0
VERDICT_DELETION_ORDER = ("false", None, "real")
EVENT_ROW_BYTES = 1000
"""The approximate size of an event's row with its index entries."""
RETRY_INTERVAL_S = 10.0
"""The delay before deletable media is summed again, after there was too little of it."""

_IS_DELETABLE = (events.c.pinned == false()) & (events.c.ongoing == false())
_EVENT_SPANS = select(events.c.id, events.c.camera, events.c.started_at, events.c.ended_at)

type EventRow = Row[*tuple[Any, ...]]


def _iterate_media(connection: Connection) -> Iterator[tuple[str, int]]:
    """Yields the id and media size in bytes of each deletable event, in deletion order."""
    jpeg_bytes = select(func.coalesce(func.sum(func.length(frames.c.jpeg)), 0))
    jpeg_bytes = jpeg_bytes.where(frames.c.event_id == events.c.id)
    query = select(events.c.id, events.c.clip_bytes + jpeg_bytes.scalar_subquery())
    query = query.where(text(HAS_MEDIA), _IS_DELETABLE).order_by(events.c.running_s)
    for verdict in VERDICT_DELETION_ORDER:
        with connection.execute(query.where(events.c.verdict == verdict)) as rows:
            yield from ((event_id, size_bytes) for event_id, size_bytes in rows)


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


class RetentionManager:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._clip_bytes: int | None = None
        self._deletable_bytes = 0
        self._retry_at_s = 0.0

    def invalidate_clip_total(self) -> None:
        """The total size of clips is cached, because summing it scans every event."""
        self._clip_bytes = None

    def add_clip_bytes(self, size_bytes: int) -> None:
        if self._clip_bytes is not None:
            self._clip_bytes += size_bytes

    def measure_used_bytes(self) -> int:
        if self._clip_bytes is None:
            with self._database.open_connection() as connection:
                self._clip_bytes = connection.scalar(select(func.sum(events.c.clip_bytes))) or 0
        return self._measure_database_bytes() + self._clip_bytes

    def measure_free_space_deficit(self, limits: RetentionConfig) -> int:
        """Returns how many bytes must be freed to reach `min_free`. It is negative if none."""
        disk = shutil.disk_usage(self._database.directory)
        min_free_bytes = max(min(limits.min_free, disk.total // 10), 3 * RESERVE_BYTES)
        # An open read transaction delays the checkpoint that returns deleted pages to the disk.
        path = self._database.path
        pending_bytes = max(0, _get_file_size(path) - self._measure_database_bytes())
        pending_bytes += max(0, _get_file_size(Path(f"{path}-wal")) - MAX_IDLE_WAL_BYTES)
        return min_free_bytes - disk.free - pending_bytes

    def measure_excess_bytes(self, limits: RetentionConfig) -> dict[str, int]:
        """Returns the bytes to free for each exceeded limit, by its configuration key."""
        excess_bytes = {
            "quota": self.measure_used_bytes() - limits.quota,
            "min_free": self.measure_free_space_deficit(limits),
        }
        return {key: size_bytes for key, size_bytes in excess_bytes.items() if size_bytes > 0}

    def enforce_size_limits(self, limits: RetentionConfig) -> bool:
        """Deletes one batch, if that can satisfy a limit. Returns whether it deleted anything."""
        excess_bytes = self.measure_excess_bytes(limits)
        if not excess_bytes:
            return False
        is_retry_due = time.monotonic() >= self._retry_at_s
        if not is_retry_due and min(excess_bytes.values()) > self._deletable_bytes:
            return False
        if "quota" in excess_bytes and self._delete_excess_rows(limits.quota):
            return True

        media_sizes: dict[str, int] = {}
        total_bytes = 0
        with self._database.open_connection() as connection:
            for event_id, size_bytes in _iterate_media(connection):
                media_sizes[event_id] = size_bytes
                total_bytes += size_bytes
                if total_bytes >= max(excess_bytes.values()):
                    break
        reachable = {key: size for key, size in excess_bytes.items() if size <= total_bytes}
        if not reachable:
            self._deletable_bytes = total_bytes
            self._retry_at_s = time.monotonic() + RETRY_INTERVAL_S
            return False

        limit_key = max(reachable, key=lambda key: reachable[key])
        remaining_bytes = reachable[limit_key]
        event_ids: list[str] = []
        for event_id, size_bytes in media_sizes.items():
            if remaining_bytes <= 0 or len(event_ids) == BATCH_SIZE:
                break
            event_ids.append(event_id)
            remaining_bytes -= size_bytes
        self._delete_media(event_ids, limit_key)
        return True

    def expire_events(self, limits: RetentionConfig, now: float) -> bool:
        """Deletes one batch of events older than `limits.days`. Returns whether more remain."""
        max_age_s = limits.days * 86_400

        def build_expiry_condition(table: Table) -> ColumnElement[bool]:
            # Both the date and the running time must agree, so a wrong clock expires nothing.
            is_old_by_date = table.c.started_at < now - max_age_s
            return is_old_by_date & (table.c.running_s < TOTAL_RUNNING_S - max_age_s)

        # A false example is kept while it suppresses stored events, so that it can be withdrawn.
        other = events.alias()
        is_in_use = exists().where(other.c.suppressed_by == events.c.id)
        if (
            self._delete_events(build_expiry_condition(events) & ~is_in_use, BATCH_SIZE, "age")
            == BATCH_SIZE
        ):
            return True
        expired_coverage = (
            select(
                coverage.c.camera, func.min(coverage.c.started_at), func.max(coverage.c.ended_at)
            )
            .where(build_expiry_condition(coverage))
            .group_by(coverage.c.camera)
        )
        with self._database.begin_transaction(LOCK_TIMEOUT_S) as connection:
            record_deletions(connection, "age", connection.execute(expired_coverage).all())
            for table in (minutes, coverage):
                connection.execute(delete(table).where(build_expiry_condition(table)))
        return False

    def _measure_database_bytes(self) -> int:
        query = text("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        with self._database.open_connection() as connection:
            return int(connection.scalar(query))

    def _delete_excess_rows(self, quota_bytes: int) -> bool:
        """Deletes events without media while event rows alone take over half of the quota."""
        with self._database.open_connection() as connection:
            event_count = connection.scalars(select(func.count()).select_from(events)).one()
        excess_count = min(event_count - quota_bytes // 2 // EVENT_ROW_BYTES, BATCH_SIZE)
        if excess_count <= 0:
            return False
        has_no_media = (events.c.frames == 0) & (events.c.clip_bytes == 0)
        return any(
            self._delete_events(has_no_media & (events.c.verdict == verdict), excess_count, "quota")
            for verdict in VERDICT_DELETION_ORDER
        )

    def _delete_media(self, event_ids: Sequence[str], limit_key: str) -> None:
        query = select(events.c.id, events.c.clip_bytes)
        query = query.where(events.c.id.in_(event_ids), _IS_DELETABLE)
        no_media = {"frames": 0, "best_frame": None, "clip": None, "clip_bytes": 0}
        with self._database.begin_transaction(LOCK_TIMEOUT_S) as connection:
            rows = connection.execute(query).all()
            event_ids = [row.id for row in rows]
            connection.execute(delete(frames).where(frames.c.event_id.in_(event_ids)))
            statement = events.update().where(events.c.id.in_(event_ids))
            connection.execute(statement.values(media_deleted_at=time.time(), **no_media))
        self._delete_clip_files(rows)
        self._release_free_pages()
        log.info(
            "retention deleted the pictures and clips of %d event(s) to satisfy `%s`: %s",
            len(event_ids),
            limit_key,
            " ".join(event_id[:8] for event_id in event_ids),
        )

    def _delete_events(
        self, condition: ColumnElement[bool], limit: int, cause: Literal["age", "quota"]
    ) -> int:
        query = _EVENT_SPANS.add_columns(events.c.clip_bytes).where(condition, _IS_DELETABLE)
        with self._database.begin_transaction(LOCK_TIMEOUT_S) as connection:
            rows = connection.execute(query.order_by(events.c.running_s).limit(limit)).all()
            if not rows:
                return 0
            # Files go first, so a crash leaves a row for the next pass and no orphaned file.
            self._delete_clip_files(rows)
            connection.execute(delete(events).where(events.c.id.in_([row.id for row in rows])))
            spans = [(row.camera, row.started_at, row.ended_at) for row in rows]
            record_deletions(connection, cause, spans)
        self._release_free_pages()
        short_ids = " ".join(row.id[:8] for row in rows)
        log.info("retention deleted %d event(s) by %s: %s", len(rows), cause, short_ids)
        return len(rows)

    def _delete_clip_files(self, rows: Sequence[EventRow]) -> None:
        for row in rows:
            (self._database.directory / get_clip_name(row.id)).unlink(missing_ok=True)
            self.add_clip_bytes(-row.clip_bytes)

    def _release_free_pages(self) -> None:
        with closing(self._database.engine.raw_connection()) as connection:
            # `execute` would free only one page: the pragma frees a page per result row fetched.
            connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")
