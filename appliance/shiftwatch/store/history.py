"""Coverage, per-minute scores, camera counters, and timestamp correction after a clock step."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, func, insert, select, update

from shiftwatch.core.records import CoverageRecord, MinuteRecord
from shiftwatch.store.event_writes import TOTAL_RUNNING_S
from shiftwatch.store.schema import cameras, coverage, events, frames, minutes, site

MIN_CLOCK_STEP_S = 1.0
"""Smaller wall clock steps are ignored."""


def save_coverage(
    connection: Connection, span: CoverageRecord, boot_id: str, booted_at: float
) -> None:
    end_columns = {"ended_at": booted_at + span.ended_s, "running_s": TOTAL_RUNNING_S}
    if not connection.execute(update(coverage).filter_by(id=span.id).values(end_columns)).rowcount:
        connection.execute(
            insert(coverage).values(
                id=span.id,
                camera=span.camera,
                state=span.state,
                detail=span.detail,
                started_at=booted_at + span.started_s,
                boot_id=boot_id,
                boot_s=span.started_s,
                **end_columns,
            )
        )


def save_minute(
    connection: Connection, minute: MinuteRecord, boot_id: str, booted_at: float
) -> None:
    connection.execute(
        insert(minutes).values(
            camera=minute.camera,
            started_at=booted_at + minute.started_s,
            score=minute.score,
            per_day=minute.per_day,
            boot_id=boot_id,
            boot_s=minute.started_s,
            running_s=TOTAL_RUNNING_S,
        )
    )


def add_running_time(connection: Connection, elapsed_s: float) -> None:
    connection.execute(update(site).values(running_s=site.c.running_s + elapsed_s))


def register_cameras(connection: Connection, names: Iterable[str]) -> None:
    """Marks these cameras, and only these, as configured."""
    connection.execute(update(cameras).values(configured=False))
    for name in names:
        statement = update(cameras).filter_by(name=name).values(configured=True)
        if not connection.execute(statement).rowcount:
            connection.execute(insert(cameras).values(name=name, configured=True))


def save_counters(
    connection: Connection, name: str, analysed_count: int, dropped_count: int
) -> None:
    counters = {"frames_analysed": analysed_count, "frames_dropped": dropped_count}
    connection.execute(update(cameras).filter_by(name=name).values(counters))


def correct_timestamps(connection: Connection, boot_id: str, booted_at: float) -> int:
    """Recomputes the Unix times of rows with `boot_id`. Returns the corrected event count."""

    def build_offset_s(table: Table) -> ColumnElement[float]:
        return booted_at + table.c.boot_s - table.c.started_at

    def build_condition(table: Table) -> ColumnElement[bool]:
        return (table.c.boot_id == boot_id) & (func.abs(build_offset_s(table)) > MIN_CLOCK_STEP_S)

    frame_offset_s = select(build_offset_s(events)).where(events.c.id == frames.c.event_id)
    connection.execute(
        update(frames)
        .where(frames.c.event_id.in_(select(events.c.id).where(build_condition(events))))
        .values(taken_at=frames.c.taken_at + frame_offset_s.scalar_subquery())
    )
    for table in (minutes, coverage, events):
        time_columns = [name for name in ("started_at", "ended_at") if name in table.c]
        corrected_times = {name: table.c[name] + build_offset_s(table) for name in time_columns}
        statement = update(table).where(build_condition(table)).values(corrected_times)
        row_count = connection.execute(statement).rowcount
    return row_count


def load_counters(connection: Connection) -> list[dict[str, Any]]:
    query = select(cameras.c.name, cameras.c.frames_analysed, cameras.c.frames_dropped)
    return [dict(row) for row in connection.execute(query.filter_by(configured=True)).mappings()]
