"""A disk may be smaller than a run's quota. The run is stopped before it is full, and that limit is its own."""

import sqlalchemy as sa

from mlproctor.operations import RunState
from mlproctor_controller import limits
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.schemas.worker import DiskRoom, JobCode
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import ArtifactVersion, Job, Run, TreeEntry
from mlproctor_controller.storage.transaction import Transaction

_SHORT_OF_DISK = "short_of_disk"
"""In the conditions of a job that met such a limit."""


def require(controller: Controller, run_id: str, size: int, more: int, *, artifact: bool) -> None:
    """Before `more` bytes are stored, of an upload of `size`. The artifact and small files are refused last."""
    disk = controller.blobs.disk()
    if disk is None:
        return
    essential = artifact or size <= limits.SMALL_UPLOAD_BYTES
    lacks_inodes = disk.inodes.is_short_of(1, essential=essential)
    lacks_bytes = disk.bytes.is_short_of(more, essential=essential)
    if not (lacks_inodes or lacks_bytes):
        return
    with controller.read() as tx:
        run = tx.session.get_one(Run, run_id)
        # A team that has had little is not why the disk is short.
        files = sa.select(sa.func.sum(Run.stored_files)).where(
            Run.team == run.team, Run.state != RunState.FINISHED
        )
        used_inodes = lacks_inodes and int(tx.session.scalar(files) or 0) >= disk.inodes.least
        if not (used_inodes or (lacks_bytes and _stored_by_team(tx, run) + size >= disk.bytes.least)):
            return
    raise Refusal(
        Code.TOO_LARGE,
        "the service's disk has less room than the run's quota, and it is used up; write fewer or smaller files",
    )


def cause(tx: Transaction, run: Run, job: Job, code: JobCode | None, room: DiskRoom | None) -> JobCode | None:
    """Whose fault it is that a job ran short of disk. Its worker knows only what the job itself wrote.

    To be asked before the job's changes are merged.
    """
    if room is None or code not in (JobCode.DISK_LIMIT, JobCode.NODE_DISK_FULL):
        return code
    used_it_up = code is JobCode.DISK_LIMIT or _written_meanwhile(tx, run, job) > room.bytes // 2
    if not used_it_up or _stored_by_team(tx, run) + room.bytes < room.least_bytes:
        return JobCode.NODE_DISK_FULL
    job.conditions = {**(job.conditions or {}), _SHORT_OF_DISK: True}
    return JobCode.DISK_LIMIT


def was_short(tx: Transaction, run: Run) -> bool:
    stopped = sa.select(Job.conditions).where(Job.run_id == run.id, Job.code == JobCode.DISK_LIMIT)
    return any(_SHORT_OF_DISK in (conditions or {}) for conditions in tx.session.scalars(stopped))


def _stored_by_team(tx: Transaction, run: Run) -> int:
    """In its unfinished runs. Drafts of an artifact are in no workspace."""
    live = (Run.team == run.team, Run.state != RunState.FINISHED)
    files = sa.select(sa.func.sum(Run.stored_bytes)).where(*live)
    drafts = sa.select(sa.func.sum(ArtifactVersion.size)).where(ArtifactVersion.run_id == Run.id, *live)
    return sum(int(tx.session.scalar(query) or 0) for query in (files, drafts))


def _written_meanwhile(tx: Transaction, run: Run, job: Job) -> int:
    since = (TreeEntry.tree == run.id, TreeEntry.added > (job.base_version or 0))
    files = sa.select(sa.func.sum(TreeEntry.size)).where(*since)
    drafts = sa.select(sa.func.sum(ArtifactVersion.size)).where(
        ArtifactVersion.run_id == run.id, ArtifactVersion.job_id == job.id
    )
    return sum(int(tx.session.scalar(query) or 0) for query in (files, drafts))
