"""Jobs, and the nodes that run them."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy import ForeignKey, Index, Text, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from mlproctor.operations import JobState
from mlproctor_controller.schemas.worker import JobCode
from mlproctor_controller.storage.tables.columns import Table


class Node(Table):
    __tablename__ = "nodes"

    name: Mapped[str] = mapped_column(primary_key=True)
    report: Mapped[dict[str, Any]]
    seen_at: Mapped[datetime]
    draining: Mapped[bool] = mapped_column(default=False)
    token_id: Mapped[str | None] = mapped_column(default=None)
    """With which it last reported. The leases that a dispatcher has handed to pods work only while this does."""


class Job(Table):
    __tablename__ = "jobs"
    __table_args__ = (
        UniqueConstraint("run_id", "number"),
        UniqueConstraint("run_id", "request_id"),
        Index(None, "run_id", "state", "number"),
        Index(None, "lease", "state"),
        Index(None, "state", "due_at"),
        Index(None, "state", "node", "run_id"),
        Index(None, "state", "team", "queue", "due_at"),
        Index(None, "team", "ended_at"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id"))
    number: Mapped[int]
    request_id: Mapped[str | None]
    argv: Mapped[list[str]]
    seconds: Mapped[float]
    gpu: Mapped[bool]
    gpu_memory_mib: Mapped[int]
    team: Mapped[str]
    queue: Mapped[str]
    created_at: Mapped[datetime]
    runtime: Mapped[str | None] = mapped_column(default=None)
    """The name that its task gives, or null for a worker's usual one."""
    background: Mapped[bool] = mapped_column(default=False)
    agent: Mapped[bool] = mapped_column(default=False)
    """It is its run's hosted agent, and so a background job too."""
    overlapped: Mapped[bool] = mapped_column(default=False)
    """Another job, or a write, could change `/work` while it ran."""
    state: Mapped[JobState] = mapped_column(default=JobState.QUEUED)
    due_at: Mapped[datetime | None] = mapped_column(default=None)
    """Queued and free to start: since when it has been. Running: when its lease ends."""
    lease: Mapped[str | None] = mapped_column(default=None)
    node: Mapped[str | None] = mapped_column(default=None)
    pod: Mapped[str | None] = mapped_column(Text, default=None)
    """On Kubernetes, the one pod that may run it, once one has taken it."""
    gpu_uuid: Mapped[str | None] = mapped_column(default=None)
    base_version: Mapped[int | None] = mapped_column(default=None)
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    started_at: Mapped[datetime | None] = mapped_column(default=None)
    saved_at: Mapped[datetime | None] = mapped_column(default=None)
    """When all that it had written was last saved while it ran."""
    ended_at: Mapped[datetime | None] = mapped_column(default=None)
    code: Mapped[JobCode | None] = mapped_column(default=None)
    cause: Mapped[str | None] = mapped_column(Text, default=None)
    """What its worker knows beyond the code."""
    exit_code: Mapped[int | None] = mapped_column(default=None)
    large_uploads: Mapped[list[str] | None] = mapped_column(default=None)
    """Their hashes. While the job runs these blobs stay, even if another run has freed the same bytes."""
    skipped: Mapped[list[str]] = mapped_column(default_factory=list)
    wall_seconds: Mapped[float] = mapped_column(default=0)
    cpu_seconds: Mapped[float] = mapped_column(default=0)
    shared_gpu_seconds: Mapped[float] = mapped_column(default=0)
    """The part of `wall_seconds` for which an earlier job held its GPU too, and was charged."""
    gpu_transfer_seconds: Mapped[float] = mapped_column(default=0)
    """What it was charged besides, since its pod held the GPU while it fetched and saved `/work`."""
    peak_memory_bytes: Mapped[int] = mapped_column(default=0)
    concurrent_jobs: Mapped[int] = mapped_column(default=0)
    conditions: Mapped[dict[str, Any] | None] = mapped_column(default=None)
    """The hardware, sandbox, runtime and unenforced limits that it had."""


IS_UNENDED = Job.state.in_([sa.literal(state, Job.state.type) for state in JobState if not state.final])


class Sync(Table):
    """A call that waits for a background job's worker to bring `/work` and the manifest together."""

    __tablename__ = "syncs"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    request: Mapped[dict[str, Any]]
    answer: Mapped[dict[str, Any] | None] = mapped_column(default=None)


class JobOutput(Table):
    """UTF-8 in binary columns, since output can hold NUL."""

    __tablename__ = "job_outputs"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    stdout: Mapped[bytes]
    stderr: Mapped[bytes]
    shell_state: Mapped[str | None] = mapped_column(default=None)
    """The folder and variables that a job of the `shell` tool left, which only a worker reads."""
