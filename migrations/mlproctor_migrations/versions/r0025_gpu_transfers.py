"""The time for which pods held a GPU to move files, and the token of each worker."""

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    for table in ("runs", "jobs"):
        op.add_column(
            table, sa.Column("gpu_transfer_seconds", sa.Double(), nullable=False, server_default="0")
        )
    op.add_column("nodes", sa.Column("token_id", sa.String(), nullable=True))
