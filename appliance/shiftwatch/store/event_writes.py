"""Writes events, their frames and their clips. See docs/storage.md."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from sqlalchemy import Connection, func, insert, select, update

from shiftwatch.core.data_directory import CLIPS_DIRECTORY, sync_directory
from shiftwatch.core.records import EventRecord, FrameRecord, TrackRecord
from shiftwatch.store.schema import events, frames, site
from shiftwatch.store.suppression import build_suppression_columns, load_examples

TOTAL_RUNNING_S = select(site.c.running_s).scalar_subquery()
"""The total time that daemons have run on this database. Wall clock steps do not affect it."""


def _serialize_tracks(tracks: Sequence[TrackRecord]) -> str | None:
    items = [
        {"track_id": track.track_id, "class": track.object_class, "points": track.points}
        for track in tracks
    ]
    return json.dumps(items, separators=(",", ":")) if items else None


def save_event(
    connection: Connection,
    event: EventRecord,
    new_frames: Sequence[FrameRecord],
    epoch_at: float,
    origin: Mapping[str, object],
) -> bool:
    """Returns whether the event is new.

    `epoch_at` is the Unix time of the stream clock's zero. `origin` holds the columns
    that identify the site and the boot or file.
    """
    columns: dict[str, object] = {
        "label": event.label,
        "reason": event.reason,
        "place": event.place,
        "score": event.score,
        "per_day": event.per_day,
        "ended_at": epoch_at + event.ended_s,
        "ongoing": event.ongoing,
        "objects": " ".join(event.objects),
        "zones": json.dumps(event.zones, ensure_ascii=False) if event.zones else None,
        "rule": event.rule,
        "clip_offset_s": event.clip_offset_s,
        "embedding": event.descriptors[0].pack_values() if event.descriptors else None,
        "tracks": _serialize_tracks(event.tracks),
    }
    was_suppressed = connection.scalar(select(events.c.suppressed).filter_by(id=event.id))
    is_new = was_suppressed is None
    # An event that was not suppressed from its start has already alerted.
    if event.kind == "anomaly" and (is_new or was_suppressed):
        examples = load_examples(connection, event.camera)
        example_id = examples.find_suppressor(event.label, event.score, event.descriptors)
        columns |= build_suppression_columns(example_id)
    if not is_new:
        connection.execute(update(events).filter_by(id=event.id).values(columns))
    else:
        connection.execute(
            insert(events).values(
                id=event.id,
                camera=event.camera,
                kind=event.kind,
                started_at=epoch_at + event.started_s,
                frames=0,
                running_s=TOTAL_RUNNING_S,
                **columns,
                **origin,
            )
        )
    if new_frames:
        region_columns = ("region_left", "region_top", "region_right", "region_bottom")
        rows = [
            {
                "event_id": event.id,
                "number": frame.number,
                "taken_at": epoch_at + frame.arrival_s,
                "score": frame.score,
                "regularity": frame.regularity,
                "p_anomaly": frame.p_anomaly,
                "jpeg": frame.jpeg,
                **dict(zip(region_columns, frame.region, strict=True)),
            }
            for frame in new_frames
        ]
        connection.execute(insert(frames), rows)
        update_frame_counts(connection, [event.id])
    return is_new


def update_frame_counts(connection: Connection, event_ids: Collection[str]) -> None:
    """Derives `frames` and `best_frame` from the stored rows, because some may be missing."""
    numbers = select(frames.c.number).where(frames.c.event_id == events.c.id)
    best_frame = numbers.order_by(frames.c.score.desc(), frames.c.number).limit(1)
    frame_count = numbers.with_only_columns(func.count())
    connection.execute(
        update(events)
        .where(events.c.id.in_(event_ids))
        .values(frames=frame_count.scalar_subquery(), best_frame=best_frame.scalar_subquery())
    )


def get_clip_name(event_id: str) -> str:
    """Returns the clip's path relative to the data directory."""
    return f"{CLIPS_DIRECTORY}/{event_id}.mp4"


def _save_clip_size(connection: Connection, event_id: str, size_bytes: int) -> None:
    columns = {"clip": get_clip_name(event_id), "clip_bytes": size_bytes}
    connection.execute(update(events).filter_by(id=event_id).values(columns))


def adopt_existing_clip(connection: Connection, data_directory: Path, event_id: str) -> None:
    """If an ongoing event's row was lost and inserted again, its clip continues at the end."""
    path = data_directory / get_clip_name(event_id)
    if path.is_file() and (size_bytes := path.stat().st_size):
        _save_clip_size(connection, event_id, size_bytes)


def append_clip(connection: Connection, data_directory: Path, event_id: str, data: bytes) -> None:
    """Writes `data` at offset `clip_bytes`, so a retry is idempotent.

    The row must be committed before the call. The file is synced before `clip_bytes` is updated.
    """
    offset = connection.scalar(select(events.c.clip_bytes).filter_by(id=event_id))
    if offset is None:
        return
    path = data_directory / get_clip_name(event_id)
    path.parent.mkdir(0o700, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY if offset else os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        written_bytes = 0
        while written_bytes < len(data):
            written_bytes += os.pwrite(descriptor, data[written_bytes:], offset + written_bytes)
        os.fsync(descriptor)
    except OSError:
        os.ftruncate(descriptor, offset)
        raise
    finally:
        os.close(descriptor)
    if not offset:
        sync_directory(path.parent)
    _save_clip_size(connection, event_id, offset + len(data))
