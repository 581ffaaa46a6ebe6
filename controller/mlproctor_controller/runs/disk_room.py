"""A disk may be smaller than a run's quota. Work is stopped before it is full, and this says whose fault that is.

A run is promised the room that there was when it began. If its team has had a good part of that, or may be holding it
in a running job, the shortage is the team's own, and the result is flagged. Otherwise something else took the room.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

import sqlalchemy as sa

from mlproctor.operations import JobState
from mlproctor_controller import limits
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.schemas.worker import DiskRoom, JobCode, NodeReport
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import ArtifactVersion, FreedFile, Job, Run, TaskVersion, TreeEntry
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.weights import sets as weight_sets

BRIEF = timedelta(seconds=15)
"""No job can keep a disk full for longer: it is stopped, and its files are dropped."""
_GOOD_PART = 4  # a live file is on the disk twice, and records take room too


def promise(tx: Transaction, team: str, workers: Iterable[NodeReport]) -> int:
    """For `begin`: the least room on the disks that a run may use."""
    rooms = [node.disk_room for node in workers if node.disk_room is not None]
    if disk := tx.blobs.disk():
        rooms.append(disk.bytes.room)
        # Otherwise a team could fill the disk in one run, and have the next one fail as if by our fault.
        if disk.bytes.room < disk.bytes.reserve and _kept_by(tx, team) >= disk.bytes.least:
            raise Refusal(
                Code.NO_CAPACITY,
                "the service's disk is nearly full, and this team's runs hold part of it, so no clock was started; "
                "the operator can make room, as with `proctor runs prune`",
            )
    return min(rooms, default=0)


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
    fills = disk.bytes.would_fill(more) or disk.inodes.would_fill(1)
    with controller.read() as tx:
        run = tx.session.get_one(Run, run_id)
        if artifact and not fills and _drafted(tx, Run.id == run.id) + size <= disk.bytes.sliver:
            return  # whatever else the run and its team have stored
        used_inodes = lacks_inodes and _files(tx, run) >= disk.inodes.least
        is_little = not (used_inodes or (lacks_bytes and _stored(tx, run) + size >= disk.bytes.least))
        if is_little and not fills:
            return
        is_own = used_inodes or _is_own(tx, run, size, disk.bytes.least, suspects(run, tx.now))
    if is_own:
        if not run.short_of_disk:
            with controller.write() as tx:
                if (run := run_lookup.lock(tx, run_id)).closed_at is None:
                    run.short_of_disk = True
        raise Refusal(
            Code.TOO_LARGE,
            "the run has used up the room on the service's disk, which is less than its quota; write fewer or "
            "smaller files",
        )
    if not is_little:
        raise Refusal(Code.STORAGE_FULL, "the service's own disk is full; nothing changed; tell the operator")


def cause(tx: Transaction, run: Run, job: Job, code: JobCode | None, room: DiskRoom | None) -> JobCode | None:
    """Whose fault it is that a job ran short of disk. To be asked before the job's changes are merged."""
    quota = tx.task(run).budget.disk_mib * limits.MIB
    if job.pod and code is JobCode.DISK_LIMIT and 0 < run.disk_room < quota:
        run.short_of_disk = True  # Its pod's disk stood for the quota.
    if room is None or code not in (JobCode.DISK_LIMIT, JobCode.NODE_DISK_FULL):
        return code
    started = job.started_at or tx.now
    since = max(started, started + timedelta(seconds=job.wall_seconds) - BRIEF)
    neighbours = suspects(run, since, Job.node == job.node, Job.id != job.id)
    used_inodes = room.least_files is not None and room.files + _files(tx, run) >= room.least_files
    is_ours = (
        room.stayed_full
        or (room.store_was_full and tx.blobs.disk() is None)
        or (room.lacked_data and input_bytes(tx, run) >= run.disk_room)
        or not (used_inodes or _is_own(tx, run, room.bytes, room.least_bytes, neighbours))
    )
    run.short_of_disk |= not is_ours
    return JobCode.NODE_DISK_FULL if is_ours else JobCode.DISK_LIMIT


def suspects(run: Run, since: datetime, *which: sa.ColumnElement[bool]) -> sa.CompoundSelect[str]:
    """The runs of the team's jobs that have been running since then. One that was lost to the disk did not fill it."""
    jobs = sa.select(Job.run_id).where(Job.team == run.team, Job.started_at.is_not(None), *which)
    ended = jobs.where(Job.ended_at >= since, Job.state != JobState.LOST)
    return sa.union(jobs.where(Job.state == JobState.RUNNING), ended)


def _is_own(tx: Transaction, run: Run, taken: int, least: int, running: sa.CompoundSelect[str]) -> bool:
    """A team that has had less than `least` has met a full disk, and has not filled it."""
    inputs = _inputs(tx, run)
    versions = sa.select(TaskVersion.data_sha256).join(Run, Run.task_sha256 == TaskVersion.sha256)
    other_data = set(tx.session.scalars(versions.where(*_beside(run), Run.job_count > 0))) - inputs
    # Nobody knows what a running job holds, except that it is no more than its run was promised.
    in_jobs = _total(tx, sa.select(sa.func.max(Run.disk_room)).where(Run.id.in_(running)))
    stored = _stored(tx, run) + tx.blobs.incoming_bytes() if tx.blobs.disk() else run.workspace_bytes
    had = taken + stored + in_jobs + _data(tx, other_data)
    return had >= max(least, (run.disk_room - _data(tx, inputs)) // _GOOD_PART)


def _beside(run: Run) -> tuple[sa.ColumnElement[bool], ...]:
    """The team's runs that were open at some time since this one began. Finishing one gives no room back."""
    return Run.team == run.team, sa.or_(Run.closed_at.is_(None), Run.closed_at >= run.begun_at - BRIEF)


def _stored(tx: Transaction, run: Run) -> int:
    files = _total(tx, sa.select(sa.func.sum(Run.stored_bytes)).where(*_beside(run)))
    return files + _drafted(tx, *_beside(run))


def _files(tx: Transaction, run: Run) -> int:
    return _total(tx, sa.select(sa.func.sum(Run.stored_files)).where(*_beside(run)))


def _drafted(tx: Transaction, *runs: sa.ColumnElement[bool]) -> int:
    """Every version of the artifact. Drafts are in no workspace."""
    return _total(tx, sa.select(sa.func.sum(ArtifactVersion.size)).join(Run).where(*runs))


def _kept_by(tx: Transaction, team: str) -> int:
    stored = _total(tx, sa.select(sa.func.sum(Run.stored_bytes)).where(Run.team == team))
    freed = _total(tx, sa.select(sa.func.sum(FreedFile.size)).join(Run).where(Run.team == team))
    return stored + _drafted(tx, Run.team == team) - freed


def input_bytes(tx: Transaction, run: Run) -> int:
    return _data(tx, _inputs(tx, run))


def _inputs(tx: Transaction, run: Run) -> set[str]:
    """The trees that its worker must hold, whatever the agent does."""
    return {tx.data_sha256(run), *([weight_sets.tree(run.weights_sha256)] if run.weights_sha256 else [])}


def _data(tx: Transaction, hashes: Iterable[str]) -> int:
    return _total(tx, sa.select(sa.func.sum(TreeEntry.size)).where(TreeEntry.tree.in_(list(hashes))))


def _total(tx: Transaction, query: sa.Select[int]) -> int:
    return int(tx.session.scalar(query) or 0)
