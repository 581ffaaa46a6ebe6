"""A finished run's large files can be freed. Those of the runs that exist already are freed only on request."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("runs", sa.Column("retention", sa.String(32), nullable=False, server_default="manual"))
    op.add_column("jobs", sa.Column("large_uploads", sa.JSON()))
    op.create_table(
        "freed_files",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("sha256", sa.String(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("pending", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_freed_files_run_id"),
        sa.PrimaryKeyConstraint("run_id", "sha256", name="pk_freed_files"),
    )
    op.create_index("ix_freed_files_sha256", "freed_files", ["sha256"])
    op.create_index("ix_freed_files_pending", "freed_files", ["pending"])
    large = sa.text("size > 16777216")
    for column in ("sha256", "tree"):
        op.create_index(
            f"ix_tree_entries_large_{column}",
            "tree_entries",
            [column],
            sqlite_where=large,
            postgresql_where=large,
        )
    op.execute("INSERT INTO counters (name, value) VALUES ('blobs', 0) ON CONFLICT DO NOTHING")
