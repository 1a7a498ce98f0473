"""Review revisions and deletion records, and the owner's removal from the gateways' roles."""

from pathlib import Path

from alembic import op

revision = "hub0002"
down_revision = "hub0001"


def upgrade() -> None:
    script = Path(__file__).with_suffix(".sql").read_text()
    op.get_bind().exec_driver_sql(script, execution_options={"no_parameters": True})
