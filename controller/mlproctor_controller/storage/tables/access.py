"""Who may do what: tokens, sign-ins, teams and grants."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from mlproctor._admin.tokens import Role
from mlproctor_controller.storage.tables.columns import Table


class Token(Table):
    __tablename__ = "tokens"

    id: Mapped[str] = mapped_column(primary_key=True)
    secret_sha256: Mapped[str] = mapped_column(unique=True)
    role: Mapped[Role]
    name: Mapped[str]
    scope: Mapped[list[str] | None]
    """A team's or a reviewer's tasks, a worker's pools or a run token's run. None is all of them."""
    parent_id: Mapped[str | None] = mapped_column(ForeignKey("tokens.id"), index=True)
    created_at: Mapped[datetime]
    expires_at: Mapped[datetime | None] = mapped_column(index=True)
    revoked_at: Mapped[datetime | None] = mapped_column(default=None, index=True)


class SignIn(Table):
    """A browser's session, or a one-time link to one."""

    __tablename__ = "sign_ins"

    secret_sha256: Mapped[str] = mapped_column(primary_key=True)
    token_id: Mapped[str] = mapped_column(ForeignKey("tokens.id"), index=True)
    is_link: Mapped[bool]
    expires_at: Mapped[datetime]


class Team(Table):
    __tablename__ = "teams"

    name: Mapped[str] = mapped_column(primary_key=True)
    live_runs: Mapped[int | None] = mapped_column(default=None)
    running_jobs: Mapped[int | None] = mapped_column(default=None)
    turn: Mapped[int] = mapped_column(default=0)
    """The team that was last given a slot has the highest."""


class OfficialGrant(Table):
    __tablename__ = "official_grants"

    team: Mapped[str] = mapped_column(primary_key=True)
    task_id: Mapped[str] = mapped_column(primary_key=True)
