"""Declared experiments."""

from datetime import datetime

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from mlproctor._admin.experiments import ExperimentState
from mlproctor_controller.storage.tables.columns import Table


class Experiment(Table):
    __tablename__ = "experiments"
    __table_args__ = (
        Index(None, "division", "overall", "position", "released", "team"),
        Index(None, "team", "position"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    team: Mapped[str]
    system_id: Mapped[str] = mapped_column(index=True)
    profile: Mapped[bytes]
    position: Mapped[int] = mapped_column(unique=True)
    """Of its declaration in the log."""
    state: Mapped[ExperimentState] = mapped_column(default=ExperimentState.OPEN)
    totals_position: Mapped[int | None] = mapped_column(default=None)
    ended_at: Mapped[datetime | None] = mapped_column(default=None)
    reason: Mapped[str | None] = mapped_column(default=None)
    released: Mapped[bool] = mapped_column(default=False)
    division: Mapped[str | None] = mapped_column(default=None)
    """Once it is closed: the same for all that can be ranked against each other."""
    overall: Mapped[float | None] = mapped_column(default=None)
    """Only to sort by, and null unless it is ranked. The figure that is shown is read from the log."""


class ExperimentTask(Table):
    __tablename__ = "experiment_tasks"

    experiment_id: Mapped[str] = mapped_column(ForeignKey("experiments.id"), primary_key=True)
    task_sha256: Mapped[str] = mapped_column(ForeignKey("task_versions.sha256"), primary_key=True, index=True)
