"""The hub's first schema.

Gateways are upgraded after their hub, so no later migration may break an older `hub/copier.py`.
"""

from pathlib import Path

from alembic import op

revision = "hub0001"
down_revision = None


def upgrade() -> None:
    script = Path(__file__).with_suffix(".sql").read_text()
    op.get_bind().exec_driver_sql(script, execution_options={"no_parameters": True})
