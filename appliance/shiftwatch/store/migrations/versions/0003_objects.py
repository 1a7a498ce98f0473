"""Each event's object classes, tracks, embedding, zones and rule."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

GROUP_COLUMNS = ("kind", "verdict", "pinned")


def upgrade() -> None:
    op.add_column("events", sa.Column("objects", sa.Text(), nullable=False, server_default=""))
    op.add_column("events", sa.Column("embedding", sa.LargeBinary()))
    op.add_column("events", sa.Column("tracks", sa.Text()))
    op.add_column("events", sa.Column("zones", sa.Text()))
    op.add_column("events", sa.Column("rule", sa.Text()))
    for name, columns in {
        "events_newest": ("camera", "label", *GROUP_COLUMNS, "started_at", "id", "score"),
        "events_rarest": ("label", "camera", *GROUP_COLUMNS, "score", "id", "started_at"),
    }.items():
        op.drop_index(name, "events")
        op.create_index(name, "events", [*columns, "objects", "zones", "rule"])
