"""The record of lost time. The heartbeat's row is made by the first gateway, so an upgrade is no outage."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "lost_time",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("cause", sa.String(32), nullable=False),
        sa.Column("since", sa.DateTime(timezone=True), nullable=False),
        sa.Column("until", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("id", name="pk_lost_time"),
    )
    op.create_index("ix_lost_time_run_id", "lost_time", ["run_id"])
    op.create_index("ix_lost_time_until", "lost_time", ["until"])
    op.create_table(
        "service_heartbeats",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("steady_since", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_service_heartbeats"),
    )
    op.create_index("ix_jobs_team_ended_at", "jobs", ["team", "ended_at"])
    op.add_column("runs", sa.Column("lacks_gpu", sa.Boolean(), nullable=False, server_default=sa.false()))
