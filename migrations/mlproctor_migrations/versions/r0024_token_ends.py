"""The tokens that have just been revoked, or have just expired, can be found without reading the others."""

from alembic import op

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    op.create_index("ix_tokens_expires_at", "tokens", ["expires_at"])
    op.create_index("ix_tokens_revoked_at", "tokens", ["revoked_at"])
