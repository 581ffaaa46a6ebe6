"""An attempt travels to the grader as an evaluation does, so it has the same columns for the way."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for column in (
        sa.Column("platform", sa.String(), nullable=False, server_default="grader"),
        sa.Column("broker", sa.String()),
        sa.Column("unanswered", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("notes", sa.JSON(), nullable=False, server_default="{}"),
        sa.Column("intent_at", sa.DateTime(timezone=True)),
        sa.Column("uploaded_sha256", sa.String()),
        sa.Column("repairs", sa.JSON(), nullable=False, server_default="[]"),
        sa.Column("platform_message", sa.String()),
        sa.Column("settled_at", sa.DateTime(timezone=True)),
    ):
        op.add_column("attempts", column)
