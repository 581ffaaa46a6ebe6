"""Runs, and the index of their results."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from mlproctor.operations import Purpose, RunState, StopReason
from mlproctor_controller.storage.tables.columns import Table
from mlproctor_scoring.aggregate import RunStatus
from mlproctor_scoring.spec import Tier


class Retention(StrEnum):
    AUTOMATIC = "automatic"
    MANUAL = "manual"
    """The run began under a release that freed nothing, so only an operator's request frees its files."""
    PRUNED = "pruned"


class Run(Table):
    __tablename__ = "runs"
    __table_args__ = (
        UniqueConstraint("team", "request_id"),
        UniqueConstraint("team", "task_id", "attempt"),
        UniqueConstraint("experiment_id", "task_id", "seed", "experiment_attempt"),
        Index(None, "state", "deadline"),
        # Each lists its runs newest first, without sorting them.
        *(Index(None, column, "position") for column in ("team", "task_id", "task_sha256", "model")),
        *(Index(None, column, "position") for column in ("workspace_sha256", "agent_id", "status")),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    team: Mapped[str]
    request_id: Mapped[str | None]
    task_id: Mapped[str]
    task_sha256: Mapped[str] = mapped_column(ForeignKey("task_versions.sha256"))
    pool: Mapped[Tier]
    model: Mapped[str | None]
    effort: Mapped[str | None]
    seed: Mapped[int]
    attempt: Mapped[int]
    experiment_id: Mapped[str | None] = mapped_column(ForeignKey("experiments.id"))
    experiment_attempt: Mapped[int | None]
    begun_at: Mapped[datetime]
    deadline: Mapped[datetime]
    submissions_left: Mapped[int]
    position: Mapped[int] = mapped_column(default=0, unique=True)
    """Of its `begin` in the log."""
    purpose: Mapped[Purpose] = mapped_column(default=Purpose.EXAMINATION)
    suite_id: Mapped[str | None] = mapped_column(ForeignKey("suites.id"), default=None)
    promotion_id: Mapped[str | None] = mapped_column(ForeignKey("promotions.id"), default=None, index=True)
    kit_sha256: Mapped[str | None] = mapped_column(default=None)
    """In a promotion, the champion's or the challenger's."""
    agent_id: Mapped[str | None] = mapped_column(default=None)
    agent_sha256: Mapped[str | None] = mapped_column(default=None)
    agent_files_sha256: Mapped[str | None] = mapped_column(default=None)
    hosted: Mapped[bool] = mapped_column(default=False)
    """The service runs its agent. `runs/hosted.py` says whether its result may say so."""
    weights_sha256: Mapped[str | None] = mapped_column(default=None)
    state: Mapped[RunState] = mapped_column(default=RunState.ACTIVE)
    stop_reason: Mapped[StopReason | None] = mapped_column(default=None)
    closed_at: Mapped[datetime | None] = mapped_column(default=None)
    revision: Mapped[int] = mapped_column(default=0)
    """Goes up with every change that a long-poll may be waiting for."""
    workspace_version: Mapped[int] = mapped_column(default=0)
    workspace_bytes: Mapped[int] = mapped_column(default=0)
    workspace_files: Mapped[int] = mapped_column(default=0)
    stored_bytes: Mapped[int] = mapped_column(default=0)
    stored_files: Mapped[int] = mapped_column(default=0)
    autosaved_bytes: Mapped[int] = mapped_column(default=0)
    autosaved_files: Mapped[int] = mapped_column(default=0)
    """The parts of those two that nobody asked for, and that the limits on history leave out."""
    retention: Mapped[Retention] = mapped_column(default=Retention.AUTOMATIC)
    node: Mapped[str | None] = mapped_column(default=None)
    """The worker that holds its workstation."""
    workstation: Mapped[int] = mapped_column(default=0)
    """Goes up each time that the run moves to another worker."""
    job_count: Mapped[int] = mapped_column(default=0)
    gpu_seconds: Mapped[float] = mapped_column(default=0)
    gpu_transfer_seconds: Mapped[float] = mapped_column(default=0)
    """How long its pods have held a GPU to fetch and save `/work`. What passes an allowance is in `gpu_seconds`."""
    lacks_gpu: Mapped[bool] = mapped_column(default=False)
    """Its budget has GPU time, and its pool had no GPU when it began."""
    largest_gpu_mib: Mapped[int] = mapped_column(default=0)
    """The memory of the largest GPU that its jobs could have had when it began."""
    runtime: Mapped[str | None] = mapped_column(default=None)
    """Chosen when it began, so that a change of its tier's does not reach it. Null for a run of 0.1.0."""
    disk_room: Mapped[int] = mapped_column(default=0)
    """The least that was free above the reserve, on the disks that it may use, when it began."""
    short_of_disk: Mapped[bool] = mapped_column(default=False)
    """A disk ran short before its quota did, and that was not counted as our fault."""
    overrun: Mapped[str | None] = mapped_column(default=None)
    final_submission_done: Mapped[bool] = mapped_column(default=False)
    workspace_sha256: Mapped[str | None] = mapped_column(default=None)
    trajectory_sha256: Mapped[str | None] = mapped_column(default=None, index=True)
    result_position: Mapped[int | None] = mapped_column(default=None)
    """Of the result that stands. The result itself is kept only in the log."""
    status: Mapped[RunStatus | None] = mapped_column(default=None)
    """A copy of that result's, by which runs are listed."""
    released: Mapped[bool] = mapped_column(default=False)


class RunResult(Table):
    """An index of the log's results, superseded ones too."""

    __tablename__ = "run_results"
    __table_args__ = (Index(None, "snapshot_sha256", "position"),)

    position: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"), index=True)
    snapshot_sha256: Mapped[str | None] = mapped_column(ForeignKey("snapshots.sha256"))
    at: Mapped[datetime] = mapped_column(index=True)
