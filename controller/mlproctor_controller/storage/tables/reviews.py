"""Manuscripts under review. What a review or an intervention says is kept only in the log; these rows index it."""

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from mlproctor_controller.storage.tables.columns import Table


class Manuscript(Table):
    __tablename__ = "manuscripts"

    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    """Random, so that it says nothing of the order of runs."""
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"), unique=True)
    artifact_sha256: Mapped[str]
    position: Mapped[int]


class ManuscriptReview(Table):
    __tablename__ = "manuscript_reviews"
    __table_args__ = (UniqueConstraint("number", "kind", "reviewer"),)

    position: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    number: Mapped[int] = mapped_column(ForeignKey("manuscripts.number"))
    kind: Mapped[str]
    reviewer: Mapped[str]
    """The name of a person's token, or of a model."""


class ManuscriptDecision(Table):
    __tablename__ = "manuscript_decisions"

    position: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    number: Mapped[int] = mapped_column(ForeignKey("manuscripts.number"), index=True)


class HumanIntervention(Table):
    __tablename__ = "human_interventions"

    position: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"), index=True)
