"""Finds damage in a data directory, without modifying it."""

from collections.abc import Iterator
from pathlib import Path

import av
from sqlalchemy import func, select

from shiftwatch.core.data_directory import CLIPS_DIRECTORY
from shiftwatch.store.database import Database
from shiftwatch.store.schema import events, frames


def find_database_problems(database: Database) -> list[str]:
    frame_count = select(func.count()).where(frames.c.event_id == events.c.id).scalar_subquery()
    with database.open_connection() as connection:
        messages = list(connection.exec_driver_sql("PRAGMA integrity_check(20)").scalars())
        if messages != ["ok"]:
            return messages
        orphan_rows = connection.exec_driver_sql("PRAGMA foreign_key_check").all()
        event_ids = connection.scalars(select(events.c.id).where(events.c.frames != frame_count))
        problems = [f"a row of {row[0]} refers to a missing row" for row in orphan_rows]
        return problems + [f"event {event_id} has lost frames" for event_id in event_ids]


def _check_clip(path: Path, expected_bytes: int) -> str | None:
    try:
        if path.stat().st_size < expected_bytes:
            return "is shorter than it was written"
        with av.open(f"file:{path}", "r", "mp4") as container:
            next(container.decode(video=0))
    except FileNotFoundError:
        return "is missing"
    except av.FFmpegError, StopIteration, IndexError:
        return "does not play"
    return None


def find_clip_problems(database: Database) -> Iterator[str]:
    # Files are listed before rows, because the daemon commits a row before it creates the file.
    paths_by_id = {path.stem: path for path in (database.directory / CLIPS_DIRECTORY).glob("*")}
    with database.open_connection() as connection:
        rows = connection.execute(select(events.c.id, events.c.clip, events.c.clip_bytes)).all()
    for event_id, clip_name, clip_bytes in rows:
        paths_by_id.pop(event_id, None)
        if clip_name and (problem := _check_clip(database.directory / clip_name, clip_bytes)):
            yield f"{clip_name} {problem}"
    for path in paths_by_id.values():
        if path.exists():
            yield f"{CLIPS_DIRECTORY}/{path.name} belongs to no event"
