"""Records of deleted history, and revision numbers for verdicts and pins."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

NOW_MS = "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)"


def _add_review_revision(name: str, columns: str, is_reviewed: str) -> None:
    """A hub compares these numbers to ignore the outdated reviews of a restored gateway."""
    op.add_column("events", sa.Column(name, sa.BigInteger(), nullable=False, server_default="0"))
    op.execute(f"UPDATE events SET {name} = 1 WHERE {is_reviewed}")
    op.execute(
        f"CREATE TRIGGER events_{name} AFTER UPDATE OF {columns} ON events BEGIN "
        f"UPDATE events SET {name} = max((SELECT revision FROM site), OLD.{name} + 1, {NOW_MS}) "
        "WHERE rowid = NEW.rowid; END"
    )


def upgrade() -> None:
    op.create_table(
        "deletions",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("camera", sa.Text(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=False),
    )
    op.add_column("events", sa.Column("media_deleted_at", sa.Double()))
    _add_review_revision("verdict_revision", "verdict, verdict_label", "verdict IS NOT NULL")
    _add_review_revision("pin_revision", "pinned", "pinned")
    op.create_index(
        "events_with_media",
        "events",
        ["verdict", "running_s"],
        sqlite_where=sa.text("(frames > 0 OR clip_bytes > 0)"),
    )
    op.create_index(
        "events_with_deleted_media",
        "events",
        ["started_at", "ended_at", "camera"],
        sqlite_where=sa.text("media_deleted_at IS NOT NULL"),
    )
