"""What one run has done so far: its operations, jobs, files and submissions."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import aliased

from mlproctor.operations import EntryType, EvaluationReply, JobState, RunState
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.evaluations import submissions as evaluations
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.schemas.worker import DIRECTORY, FileEntry
from mlproctor_controller.storage import manifests
from mlproctor_controller.storage.tables import Job, Role, Run, TreeEntry, WorkspaceVersion
from mlproctor_controller.storage.tables.exchanges import Exchange
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import snapshots
from mlproctor_controller.views import paging
from mlproctor_controller.views.paging import Page
from mlproctor_scoring.rank import Grade
from mlproctor_scoring.snapshot import Snapshot

FAILED = (JobState.FAILED, JobState.TIMED_OUT, JobState.OUT_OF_MEMORY, JobState.LOST)
_FILES_PER_PAGE = 100


@dataclass(frozen=True)
class Submission:
    evaluation: EvaluationReply
    raw_score: str | None
    grade: Grade | None
    submission_id: str | None
    platform_message: str | None


@dataclass(frozen=True)
class Change:
    path: str
    verb: str
    type: EntryType
    size: int


@dataclass(frozen=True)
class File:
    path: str
    entry: FileEntry
    job_number: int | None
    """Of the job that left it so. None for a write, and for a starter file."""


def submissions(tx: Transaction, caller: Caller, run: Run) -> tuple[list[Submission], Snapshot | None]:
    """With the board. While the run is live, its team learns no more here than its agent does."""
    disclosed = run.state is RunState.FINISHED or caller.role is not Role.TEAM
    board = tx.task_version(run).snapshot_sha256 if disclosed else None
    found = []
    for each in evaluations.of_run(tx, run):
        told = evaluations.view(tx, run, each)
        if disclosed:
            grade = snapshots.grade(tx, board, each.raw_score) if board and each.raw_score else None
            said = each.platform_message if opens_work(caller, run) else None
            found.append(Submission(told, each.raw_score, grade, each.submission_id, said))
        else:
            found.append(Submission(told, told.raw_score, None, None, None))
    return found, snapshots.parsed(tx, board) if board else None


def operations(tx: Transaction, run: Run, start: int | None) -> Page[dict[str, Any]]:
    lines = sa.select(Exchange.line).where(Exchange.run_id == run.id)
    return paging.newest(tx, lines, Exchange.number, start, 2 * paging.SIZE).map(json.loads)


def jobs(tx: Transaction, run: Run, start: int | None, size: int = paging.SIZE) -> Page[Job]:
    return paging.newest(tx, sa.select(Job).where(Job.run_id == run.id), Job.number, start, size)


def job(tx: Transaction, run: Run, number: int) -> Job:
    found = tx.session.scalar(sa.select(Job).where(Job.run_id == run.id, Job.number == number))
    if found is None:
        raise Refusal(Code.NOT_FOUND, f"the run has no job {number}")
    return found


def latest_job(tx: Transaction, run: Run, *, agent: bool = False) -> Job | None:
    """Of the hosted agent's own, or of the others: one that runs, else the next to, else the last that had its turn."""
    mine = sa.select(Job).where(Job.run_id == run.id, Job.agent == agent).limit(1)
    had_turn = Job.started_at.is_not(None) | (Job.state == JobState.LOST)
    return (
        tx.session.scalar(mine.where(Job.state == JobState.RUNNING).order_by(Job.number.desc()))
        or tx.session.scalar(mine.where(Job.state == JobState.QUEUED).order_by(Job.number))
        or tx.session.scalar(mine.where(had_turn).order_by(Job.number.desc()))
        or tx.session.scalar(mine.order_by(Job.number.desc()))
    )


def command_line(job: Job) -> str:
    """A shell's line as it was written, without a second layer of quotes. A fourth word only names the shell."""
    is_shell_line = len(job.argv) in (3, 4) and job.argv[0] in ("sh", "bash") and job.argv[1] == "-c"
    return job.argv[2] if is_shell_line else shlex.join(job.argv)


def failed_jobs(tx: Transaction, run: Run, most: int) -> Page[Job]:
    failed = sa.select(Job).where(Job.run_id == run.id, Job.state.in_(FAILED))
    return paging.newest(tx, failed, Job.number, None, most)


def _versions_of(job: Job) -> list[sa.ColumnElement[bool]]:
    """An agent also writes through operations and other jobs, so it has every version made while it ran."""
    made = WorkspaceVersion.job_id == job.id
    if job.agent and job.base_version is not None:
        made |= WorkspaceVersion.at <= job.ended_at if job.ended_at else sa.true()
    return [WorkspaceVersion.run_id == job.run_id, WorkspaceVersion.version > (job.base_version or 0), made]


def changes(tx: Transaction, made_by: Job, start: int | None) -> Page[Change]:
    """Over all its saves and its commit."""
    versions = sa.select(WorkspaceVersion.version).where(*_versions_of(made_by))
    other = aliased(TreeEntry)
    same_path = sa.exists().where(other.tree == TreeEntry.tree, other.path == TreeEntry.path)

    def rows(verb: Any, *where: Any) -> sa.Select[*tuple[Any, ...]]:
        columns = (TreeEntry.path, verb, TreeEntry.type, TreeEntry.size)
        return sa.select(*columns).where(TreeEntry.tree == made_by.run_id, *where)

    def left(entry: Any) -> Any:
        return entry.added.in_(versions) & (entry.removed.is_(None) | entry.removed.not_in(versions))

    def found(entry: Any) -> Any:
        return entry.removed.in_(versions) & entry.added.not_in(versions)

    verb = sa.case((same_path.where(found(other)), "changed"), else_="added")
    both = sa.union_all(
        rows(verb, left(TreeEntry)),
        rows(sa.literal("deleted"), found(TreeEntry), ~same_path.where(left(other))),
    ).subquery()
    page = paging.skipping(tx, sa.select(both).order_by(both.c.path), start, _FILES_PER_PAGE)
    return page.map(lambda row: Change(*row))


def opens_work(caller: Caller, run: Run) -> bool:
    """As through the API, an auditor reads a run's files and its jobs' output once they are part of its record."""
    return caller.role is not Role.AUDITOR or run.state is RunState.FINISHED


def find_for_files(tx: Transaction, caller: Caller, run_id: str) -> Run:
    run = run_lookup.find(tx, caller, run_id)
    if not opens_work(caller, run):
        raise Refusal(Code.FORBIDDEN, "an auditor reads a run's files once the run has finished")
    return run


def entry(tx: Transaction, run: Run, path: str, version: int | None = None) -> FileEntry:
    if version is not None and version > run.workspace_version:
        raise Refusal(Code.NOT_FOUND, f"the run's workspace has no version {version}")
    found = manifests.lookup(tx, run.id, [path], version).get(path) if path else DIRECTORY
    if found is None:
        raise Refusal(Code.NOT_FOUND, f"the run's workspace has no {quoted(path)}")
    return found


def version_after(tx: Transaction, job: Job) -> int | None:
    """The workspace as the job left it, or last saved it. None if it never started."""
    last = sa.select(sa.func.max(WorkspaceVersion.version)).where(*_versions_of(job))
    return tx.session.scalar(last) or job.base_version


def version_with(tx: Transaction, run: Run, path: str, sha256: str) -> int | None:
    """The first in which the path held these bytes."""
    same = (TreeEntry.tree == run.id, TreeEntry.path == path, TreeEntry.sha256 == sha256)
    return tx.session.scalar(sa.select(sa.func.min(TreeEntry.added)).where(*same))


def folder(tx: Transaction, run: Run, path: str, start: int | None, version: int | None) -> Page[File]:
    made = sa.and_(WorkspaceVersion.run_id == TreeEntry.tree, WorkspaceVersion.version == TreeEntry.added)
    query = (
        sa.select(TreeEntry, Job.number)
        .outerjoin(WorkspaceVersion, made)
        .outerjoin(Job, Job.id == WorkspaceVersion.job_id)
        .where(*manifests.in_tree(run.id, version), TreeEntry.parent == path)
    )
    return paging.skipping(tx, query.order_by(TreeEntry.path), start, _FILES_PER_PAGE).map(
        lambda row: File(row[0].path, FileEntry.model_validate(row[0], from_attributes=True), row[1])
    )


def jobs_named(tx: Transaction, run: Run, entries: Sequence[dict[str, Any]]) -> dict[str, Job]:
    """The jobs that these operations were answered with, as they stand now."""
    ids = {(entry.get("observation") or {}).get("job") for entry in entries} - {None}
    return {
        each.id: each
        for each in tx.session.scalars(sa.select(Job).where(Job.id.in_(ids)))
        if each.run_id == run.id
    }
