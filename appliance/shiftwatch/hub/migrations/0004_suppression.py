"""Whether a review at the gateway suppressed each event."""

from alembic import op

revision = "hub0004"
down_revision = "hub0003"


def upgrade() -> None:
    op.execute(
        "ALTER TABLE events ADD suppressed boolean NOT NULL DEFAULT false, ADD suppressed_by words"
    )
    op.execute(
        "GRANT INSERT (suppressed, suppressed_by), UPDATE (suppressed, suppressed_by) "
        "ON events TO shiftwatch_gateway"
    )
