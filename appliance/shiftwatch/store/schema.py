"""The tables, as docs/database.md describes them. Every `*_at` is Unix time in seconds."""

import time

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    bindparam,
    column,
    false,
    func,
    select,
    table,
    text,
)

metadata = MetaData()

LONG_EVENT_S = 600
IS_LONG_EVENT = f"ended_at - started_at > {LONG_EVENT_S}"
HAS_MEDIA = "(frames > 0 OR clip_bytes > 0)"
IS_EXAMPLE = "kind = 'anomaly' AND verdict IS NOT NULL AND embedding IS NOT NULL"
_COVERED_COLUMNS = ("objects", "zones", "rule")
_GROUP_COLUMNS = ("kind", "verdict", "pinned")


def _build_sequence_default(table_name: str, column_name: str) -> ColumnElement[int]:
    """Returns a value above the column's maximum and at least the Unix time in milliseconds, so
    that the sequence still increases after the newest row is deleted.
    """
    now_ms = bindparam("now_ms", callable_=lambda: int(time.time() * 1000), type_=BigInteger)
    numbers = table(table_name, column(column_name, BigInteger)).c[column_name]
    next_number = select(func.max(numbers) + 1).where(numbers >= now_ms)
    return func.coalesce(next_number.scalar_subquery(), now_ms)


site = Table(
    "site",
    metadata,
    Column("id", Text, primary_key=True),
    Column("running_s", Double, nullable=False),
    Column("revision", BigInteger, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("id", Text, primary_key=True),
    Column("site", Text, nullable=False),
    Column("camera", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("label", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("place", Text),
    Column("score", Double, nullable=False),
    Column("per_day", Double),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double, nullable=False),
    Column("ongoing", Boolean, nullable=False),
    Column("frames", Integer, nullable=False),
    Column("best_frame", Integer),
    Column("clip", Text),
    Column("verdict", Text),
    Column("verdict_label", Text),
    Column("pinned", Boolean, nullable=False, server_default=false()),
    Column("file", Text),
    Column("fingerprint", Text),
    Column("start_s", Double),
    Column("end_s", Double),
    Column("boot_id", Text),
    Column("boot_s", Double),
    Column("running_s", Double, nullable=False),
    Column("clip_bytes", BigInteger, nullable=False, server_default=text("0")),
    Column("arrival", BigInteger, default=_build_sequence_default("events", "arrival")),
    Column("revision", BigInteger),
    # salvage.py relies on this order matching the file's, so add new columns at the end.
    Column("media_deleted_at", Double),
    Column("verdict_revision", BigInteger, nullable=False, server_default="0"),
    Column("pin_revision", BigInteger, nullable=False, server_default="0"),
    Column("objects", Text, nullable=False, server_default=""),
    Column("embedding", LargeBinary),
    Column("tracks", Text),
    Column("zones", Text),
    Column("rule", Text),
    Column("suppressed", Boolean, nullable=False, server_default=false()),
    Column("suppressed_by", Text),
    Column("clip_offset_s", Double),
    Index("events_examples", "camera", "started_at", sqlite_where=text(IS_EXAMPLE)),
    Index(
        "events_suppressed", "suppressed_by", "id", sqlite_where=text("suppressed_by IS NOT NULL")
    ),
    Index("events_by_class", "verdict_label", "id", sqlite_where=text("verdict_label IS NOT NULL")),
    # Covers the scan for similar events, which would otherwise read every track.
    Index(
        "events_embeddings", "camera", "id", "embedding", sqlite_where=text("embedding IS NOT NULL")
    ),
    Index("events_with_media", "verdict", "running_s", sqlite_where=text(HAS_MEDIA)),
    Index(
        "events_with_deleted_media",
        "started_at",
        "ended_at",
        "camera",
        sqlite_where=text("media_deleted_at IS NOT NULL"),
    ),
    Index("events_by_arrival", "arrival"),
    Index("events_by_revision", "revision"),
    Index("events_by_time", "started_at", "id"),
    # store/search.py explains how these three indexes serve any filter.
    Index(
        "events_newest",
        "camera",
        "label",
        *_GROUP_COLUMNS,
        "started_at",
        "id",
        "score",
        *_COVERED_COLUMNS,
    ),
    Index(
        "events_rarest",
        "label",
        "camera",
        *_GROUP_COLUMNS,
        "score",
        "id",
        "started_at",
        *_COVERED_COLUMNS,
    ),
    Index("events_long", "ended_at", "started_at", sqlite_where=text(IS_LONG_EVENT)),
    Index("events_by_age", "running_s"),
    Index("events_by_boot", "boot_id"),
    Index("events_by_file", "fingerprint", sqlite_where=text("fingerprint IS NOT NULL")),
    Index("events_ongoing", "id", sqlite_where=text("ongoing = 1")),
)

frames = Table(
    "frames",
    metadata,
    Column("event_id", ForeignKey("events.id", ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("taken_at", Double, nullable=False),
    Column("score", Double, nullable=False),
    Column("regularity", Double, nullable=False),
    Column("p_anomaly", Double, nullable=False),
    *(
        Column(f"region_{side}", Double, nullable=False)
        for side in ("left", "top", "right", "bottom")
    ),
    Column("jpeg", LargeBinary, nullable=False),
)

coverage = Table(
    "coverage",
    metadata,
    Column("id", Text, primary_key=True),
    Column("camera", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("detail", Text),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double, nullable=False),
    Column("boot_id", Text, nullable=False),
    Column("boot_s", Double, nullable=False),
    Column("running_s", Double, nullable=False),
    Column("revision", BigInteger),
    Index("coverage_by_camera", "camera", "ended_at"),
    Index("coverage_by_revision", "revision"),
)

deletions = Table(
    "deletions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("camera", Text, nullable=False),
    Column("cause", Text, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double, nullable=False),
)

minutes = Table(
    "minutes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("camera", Text, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("score", Double, nullable=False),
    Column("per_day", Double, nullable=False),
    Column("boot_id", Text, nullable=False),
    Column("boot_s", Double, nullable=False),
    Column("running_s", Double, nullable=False),
    Index("minutes_by_time", "started_at"),
)

cameras = Table(
    "cameras",
    metadata,
    Column("name", Text, primary_key=True),
    Column("configured", Boolean, nullable=False),
    Column("frames_analysed", BigInteger, nullable=False, server_default=text("0")),
    Column("frames_dropped", BigInteger, nullable=False, server_default=text("0")),
    Column("overrides", JSON),
)

baselines = Table(
    "baselines",
    metadata,
    Column("camera", Text, primary_key=True),
    Column("weights", Text, primary_key=True),
    Column("revision", Text, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("password_hash", Text, nullable=False),
    Column("cameras", Text),
)

tokens = Table(
    "tokens",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
    Column("cameras", Text),
)

outbox = Table(
    "outbox",
    metadata,
    Column("receiver", Text, primary_key=True),
    Column(
        "number", BigInteger, primary_key=True, default=_build_sequence_default("outbox", "number")
    ),
    Column("event_id", Text, nullable=False),
    Column("body", Text),
)
