"""Frozen artifacts on their way to a verdict."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from mlproctor.operations import EvaluationState
from mlproctor_controller.storage.tables.columns import Table


class _Delivered(Table):
    """The columns with which a broker carries an artifact to its platform."""

    __abstract__ = True

    platform: Mapped[str]
    due_at: Mapped[datetime]
    """When the sweeper is next to publish it: after a pause, a lost message or a broker's lease."""
    state: Mapped[EvaluationState] = mapped_column(default=EvaluationState.PENDING)
    lease: Mapped[str | None] = mapped_column(default=None)
    broker: Mapped[str | None] = mapped_column(default=None)
    unanswered: Mapped[bool] = mapped_column(default=False)
    """It was published, and no broker has claimed it since."""
    tries: Mapped[int] = mapped_column(default=0)
    retries: Mapped[int] = mapped_column(default=0)
    """How often it was asked for again, after it was blocked."""
    notes: Mapped[dict[str, Any]] = mapped_column(default_factory=dict)
    """The adapter's own, on the steps that come before the submission."""
    intent_at: Mapped[datetime | None] = mapped_column(default=None)
    """Committed before the upload, so that a broker which finds it set looks before it sends."""
    uploaded_sha256: Mapped[str | None] = mapped_column(default=None)
    """Of what was sent in the artifact's place: a repaired or a zipped copy."""
    raw_score: Mapped[str | None] = mapped_column(default=None)
    problems: Mapped[list[str]] = mapped_column(default_factory=list)
    repairs: Mapped[list[str]] = mapped_column(default_factory=list)
    platform_message: Mapped[str | None] = mapped_column(default=None)
    settled_at: Mapped[datetime | None] = mapped_column(default=None)


class Evaluation(_Delivered, kw_only=True):
    __tablename__ = "evaluations"
    __table_args__ = (
        UniqueConstraint("run_id", "slot"),
        UniqueConstraint("run_id", "artifact_sha256"),
        Index(None, "state", "due_at"),
        Index(None, "platform", "intent_at"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"))
    slot: Mapped[int]
    automatic: Mapped[bool]
    artifact_sha256: Mapped[str] = mapped_column(index=True)
    snapshot_sha256: Mapped[str | None] = mapped_column(ForeignKey("snapshots.sha256"))
    workspace_version: Mapped[int]
    submitted_at: Mapped[datetime]
    give_up_at: Mapped[datetime]
    submission_id: Mapped[str | None] = mapped_column(default=None, index=True)

    @property
    def tag(self) -> str:
        """By which its upload is found on the platform."""
        return self.id


class EvaluationRequest(Table):
    __tablename__ = "evaluation_requests"

    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"), primary_key=True)
    request_id: Mapped[str] = mapped_column(primary_key=True)
    evaluation_id: Mapped[str] = mapped_column(ForeignKey("evaluations.id"))


class Attempt(_Delivered, kw_only=True):
    """A version of a finished run's artifact that was never submitted, and is scored afterwards."""

    __tablename__ = "attempts"
    __table_args__ = (UniqueConstraint("run_id", "artifact_sha256"), Index(None, "state", "give_up_at"))

    id: Mapped[str] = mapped_column(primary_key=True)
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"))
    step: Mapped[int]
    artifact_sha256: Mapped[str]
    position: Mapped[int] = mapped_column(default=0)
    """Of the first request for it in the log."""
    give_up_at: Mapped[datetime | None] = mapped_column(default=None)
    """None while it waits for its turn."""
    submission_id: Mapped[str | None] = mapped_column(default=None)

    @property
    def tag(self) -> str:
        """The grader scores a tag once, however often it is sent, so asking again takes a new one."""
        return f"{self.id}-{self.retries}"


Deliverable = Evaluation | Attempt
DELIVERABLES: tuple[type[Deliverable], ...] = (Evaluation, Attempt)
