"""A run records the agent that its harness named."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for name in ("agent_id", "agent_sha256", "agent_files_sha256"):
        op.add_column("runs", sa.Column(name, sa.String()))
