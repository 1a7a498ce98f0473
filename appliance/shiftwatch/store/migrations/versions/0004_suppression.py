"""Suppression by reviews, similarity search, and viewers who are limited to some cameras."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    suppressed: sa.Column[bool] = sa.Column(
        "suppressed", sa.Boolean(), nullable=False, server_default=sa.false()
    )
    op.add_column("events", suppressed)
    op.add_column("events", sa.Column("suppressed_by", sa.Text()))
    op.add_column("events", sa.Column("clip_offset_s", sa.Double()))
    for table in ("users", "tokens"):
        op.add_column(table, sa.Column("cameras", sa.Text()))
    is_example = "kind = 'anomaly' AND verdict IS NOT NULL AND embedding IS NOT NULL"
    for name, columns, condition in (
        ("events_examples", ["camera", "started_at"], is_example),
        ("events_suppressed", ["suppressed_by", "id"], "suppressed_by IS NOT NULL"),
        ("events_by_class", ["verdict_label", "id"], "verdict_label IS NOT NULL"),
        ("events_embeddings", ["camera", "id", "embedding"], "embedding IS NOT NULL"),
    ):
        op.create_index(name, "events", columns, sqlite_where=sa.text(condition))
