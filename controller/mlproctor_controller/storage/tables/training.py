"""Suites, kits and promotions. What was declared or decided is kept in the log; these rows index it."""

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from mlproctor_controller.storage.tables.columns import Table
from mlproctor_scoring.audit.promotion import Split


class Suite(Table):
    __tablename__ = "suites"

    id: Mapped[str] = mapped_column(primary_key=True)
    team: Mapped[str] = mapped_column(index=True)
    position: Mapped[int] = mapped_column(unique=True)
    """Of its declaration in the log."""


class SuiteTask(Table):
    __tablename__ = "suite_tasks"

    suite_id: Mapped[str] = mapped_column(ForeignKey("suites.id"), primary_key=True)
    task_id: Mapped[str] = mapped_column(primary_key=True)
    split: Mapped[Split]


class StoredKit(Table):
    __tablename__ = "kits"

    team: Mapped[str] = mapped_column(primary_key=True)
    sha256: Mapped[str] = mapped_column(primary_key=True)
    document: Mapped[bytes]
    position: Mapped[int] = mapped_column(unique=True)


class Promotion(Table):
    __tablename__ = "promotions"
    __table_args__ = (UniqueConstraint("team", "suite_id", "champion", "challenger"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    team: Mapped[str]
    suite_id: Mapped[str] = mapped_column(ForeignKey("suites.id"))
    champion: Mapped[str]
    challenger: Mapped[str]
    position: Mapped[int] = mapped_column(unique=True)
    decision_position: Mapped[int | None] = mapped_column(default=None)
