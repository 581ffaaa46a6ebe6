"""A claim looks its lease up while it holds the lock that all claims share."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_index("ix_jobs_lease_state", "jobs", ["lease", "state"])
