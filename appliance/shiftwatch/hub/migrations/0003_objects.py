"""Each event's object classes, tracks, embedding, zones and rule."""

from pathlib import Path

from alembic import op

revision = "hub0003"
down_revision = "hub0002"


def upgrade() -> None:
    script = Path(__file__).with_suffix(".sql").read_text()
    op.get_bind().exec_driver_sql(script, execution_options={"no_parameters": True})
