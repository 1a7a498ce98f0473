"""Events, frames, coverage, the score history, cameras, baselines, logins and the outbox."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _number_changes(table: str) -> None:
    """For store/changes.py. A later migration that rebuilds the table must make these again.

    Numbers keep up with the time in milliseconds, so that they still grow after an old copy of
    the file has been put back.
    """
    op.create_index(f"{table}_by_revision", table, ["revision"])
    now_ms = "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)"
    for change, when in ("INSERT", "1"), ("UPDATE", "NEW.revision IS OLD.revision"):
        op.execute(
            f"CREATE TRIGGER {table}_{change.lower()} AFTER {change} ON {table} WHEN {when} BEGIN "
            f"UPDATE site SET revision = max(revision + 1, {now_ms}); "
            f"UPDATE {table} SET revision = (SELECT revision FROM site) WHERE rowid = NEW.rowid; "
            "END"
        )


def upgrade() -> None:
    op.create_table(
        "baselines",
        sa.Column("camera", sa.Text(), nullable=False),
        sa.Column("weights", sa.Text(), nullable=False),
        sa.Column("revision", sa.Text(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("camera", "weights"),
    )
    op.create_table(
        "cameras",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("configured", sa.Boolean(), nullable=False),
        sa.Column("frames_analysed", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("frames_dropped", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("overrides", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "coverage",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("camera", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=False),
        sa.Column("boot_id", sa.Text(), nullable=False),
        sa.Column("boot_s", sa.Double(), nullable=False),
        sa.Column("running_s", sa.Double(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("coverage_by_camera", "coverage", ["camera", "ended_at"], unique=False)
    op.create_table(
        "events",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("site", sa.Text(), nullable=False),
        sa.Column("camera", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("place", sa.Text(), nullable=True),
        sa.Column("score", sa.Double(), nullable=False),
        sa.Column("per_day", sa.Double(), nullable=True),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=False),
        sa.Column("ongoing", sa.Boolean(), nullable=False),
        sa.Column("frames", sa.Integer(), nullable=False),
        sa.Column("best_frame", sa.Integer(), nullable=True),
        sa.Column("clip", sa.Text(), nullable=True),
        sa.Column("verdict", sa.Text(), nullable=True),
        sa.Column("verdict_label", sa.Text(), nullable=True),
        sa.Column("pinned", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("file", sa.Text(), nullable=True),
        sa.Column("fingerprint", sa.Text(), nullable=True),
        sa.Column("start_s", sa.Double(), nullable=True),
        sa.Column("end_s", sa.Double(), nullable=True),
        sa.Column("boot_id", sa.Text(), nullable=True),
        sa.Column("boot_s", sa.Double(), nullable=True),
        sa.Column("running_s", sa.Double(), nullable=False),
        sa.Column("clip_bytes", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("arrival", sa.BigInteger(), nullable=True),
        sa.Column("revision", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("events_by_age", "events", ["running_s"], unique=False)
    op.create_index("events_by_boot", "events", ["boot_id"], unique=False)
    op.create_index("events_by_arrival", "events", ["arrival"])
    review = ["kind", "verdict", "pinned"]
    op.create_index(
        "events_newest", "events", ["camera", "label", *review, "started_at", "id", "score"]
    )
    op.create_index(
        "events_rarest", "events", ["label", "camera", *review, "score", "id", "started_at"]
    )
    op.create_index(
        "events_long",
        "events",
        ["ended_at", "started_at"],
        sqlite_where=sa.text("ended_at - started_at > 600"),
    )
    op.create_index(
        "events_by_file",
        "events",
        ["fingerprint"],
        unique=False,
        sqlite_where=sa.text("fingerprint IS NOT NULL"),
    )
    op.create_index("events_by_time", "events", ["started_at", "id"], unique=False)
    op.create_index(
        "events_ongoing", "events", ["id"], unique=False, sqlite_where=sa.text("ongoing = 1")
    )
    op.create_table(
        "minutes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("camera", sa.Text(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("score", sa.Double(), nullable=False),
        sa.Column("per_day", sa.Double(), nullable=False),
        sa.Column("boot_id", sa.Text(), nullable=False),
        sa.Column("boot_s", sa.Double(), nullable=False),
        sa.Column("running_s", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("minutes_by_time", "minutes", ["started_at"], unique=False)
    op.create_table(
        "site",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("running_s", sa.Double(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "frames",
        sa.Column("event_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("taken_at", sa.Double(), nullable=False),
        sa.Column("score", sa.Double(), nullable=False),
        sa.Column("regularity", sa.Double(), nullable=False),
        sa.Column("p_anomaly", sa.Double(), nullable=False),
        sa.Column("region_left", sa.Double(), nullable=False),
        sa.Column("region_top", sa.Double(), nullable=False),
        sa.Column("region_right", sa.Double(), nullable=False),
        sa.Column("region_bottom", sa.Double(), nullable=False),
        sa.Column("jpeg", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["event_id"], ["events.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("event_id", "number"),
    )
    op.create_table(
        "users",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("password_hash", sa.Text(), nullable=False),
    )
    op.create_table(
        "tokens",
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=True),
    )
    op.create_table(
        "outbox",
        sa.Column("receiver", sa.Text(), primary_key=True),
        sa.Column("number", sa.BigInteger(), primary_key=True),
        sa.Column("event_id", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=True),
    )
    op.execute(sa.text("INSERT INTO site VALUES (:id, 0, 0)").bindparams(id=uuid.uuid4().hex))
    _number_changes("events")
    _number_changes("coverage")
