"""A run counts the versions of its files, since sealing it holds them all in memory."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("runs", sa.Column("stored_files", sa.BigInteger(), nullable=False, server_default="0"))
    op.execute("UPDATE runs SET stored_files = (SELECT count(*) FROM tree_entries WHERE tree = runs.id)")
