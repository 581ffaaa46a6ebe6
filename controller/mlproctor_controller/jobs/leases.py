"""Jobs as a worker sees them. A claimed job is held by a lease, and never started again."""

from collections.abc import Collection
from datetime import timedelta

import sqlalchemy as sa

from mlproctor._terms import shell_name
from mlproctor.operations import EntryType, JobState, StopReason
from mlproctor.results import LossCause
from mlproctor_controller import limits
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.jobs import charges, pods
from mlproctor_controller.jobs import state as job_state
from mlproctor_controller.lost_time import heartbeat as heartbeats
from mlproctor_controller.lost_time import record as lost_time
from mlproctor_controller.lost_time import waits
from mlproctor_controller.runs import descriptions, disk_room, hosted, workspaces
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.schemas import read_only
from mlproctor_controller.schemas.worker import (
    Assignment,
    Changes,
    Commit,
    Heartbeat,
    JobCode,
    Orders,
    Output,
    orders_wait,
)
from mlproctor_controller.storage import freed
from mlproctor_controller.storage.lookups import among
from mlproctor_controller.storage.tables import Job, JobOutput, Run
from mlproctor_controller.storage.transaction import Transaction

# How long after its run has closed a job may still be saving its files.
COMMIT_GRACE = timedelta(hours=1)
# With one writer, renewals wait behind large commits, which agents can make. No lease lapses meanwhile.
ONE_WRITER_PATIENCE_SECONDS = 3600

_IS_JOB = Job.id == sa.bindparam("job")
_BOTH = sa.select(Run, Job).join(Job, Job.run_id == Run.id)
_WITH_RUN = _BOTH.where(_IS_JOB)
_LOCK = (
    sa.select(Run)
    .where(Run.id == sa.select(Job.run_id).where(_IS_JOB).scalar_subquery())
    .with_for_update()
    .execution_options(populate_existing=True)
)
_LOCK_FREE = (
    _BOTH.where(among(Job.id, "jobs"))
    .with_for_update(skip_locked=True)
    .execution_options(populate_existing=True)
)
_AFRESH = sa.select(Job).where(_IS_JOB).execution_options(populate_existing=True)
_REPLACE_OUTPUT = sa.update(JobOutput).where(JobOutput.job_id == sa.bindparam("job"))
_FIRST_OUTPUT = sa.insert(JobOutput)
_SHELL_STATE = (
    sa.select(JobOutput.shell_state)
    .join(Job)
    .where(Job.run_id == sa.bindparam("run"), Job.number < sa.bindparam("number"))
    .where(JobOutput.shell_state.is_not(None))
    .order_by(Job.number.desc())
    .limit(1)
)


def held(tx: Transaction, caller: Caller, job_id: str, lease: str) -> tuple[Run, Job]:
    run, job = found(tx, caller, job_id)
    require_lease(tx, job, lease)
    return run, job


def held_to_change(tx: Transaction, caller: Caller, job_id: str, lease: str) -> tuple[Run, Job]:
    run, job = _locked(tx, caller, job_id)
    require_lease(tx, job, lease)
    return run, job


def expect_uploads(tx: Transaction, caller: Caller, job_id: str, lease: str, hashes: list[str]) -> None:
    """Before large blobs are kept. They then stay while the job runs, even if another run has freed the same bytes."""
    _, job = held_to_change(tx, caller, job_id, lease)
    freed.hold_blobs(tx)
    job.large_uploads = sorted({*(job.large_uploads or ()), *hashes})


def heartbeat(tx: Transaction, caller: Caller, job_id: str, beat: Heartbeat) -> Orders:
    run, job = held_to_change(tx, caller, job_id, beat.lease)
    extend(tx, run, job, tx.settings.lease_seconds)
    _keep_output(tx, job, beat.output)
    if beat.busy and job.agent and (row := hosted.of(tx, run)):
        row.idle_since = None
    if beat.artifact and tx.now <= run.deadline:
        workspaces.require_stored(tx, beat.artifact)
        workspaces.record_artifact(tx, run, beat.artifact, job)
    return orders(tx, run, job)


def extend(tx: Transaction, run: Run, job: Job, seconds: float) -> None:
    """What an earlier call was promised stands, unless the clock has stepped back since."""
    seconds = max(seconds, min(seconds_left(tx, job), longest_term(tx)))
    job.due_at = min(tx.after(seconds), (run.closed_at or run.deadline) + COMMIT_GRACE)


def longest_term(tx: Transaction) -> float:
    return tx.settings.lease_seconds + orders_wait(tx.settings.lease_seconds)


def commit(tx: Transaction, caller: Caller, job_id: str, report: Commit) -> tuple[Run, Job]:
    run, job = _locked(tx, caller, job_id)
    if job.state.final and job.lease == report.lease:
        return run, job
    require_lease(tx, job, report.lease)
    job.exit_code, job.cause = report.exit_code, report.cause
    job.skipped = report.skipped[: limits.REPORTED_SKIPS + 1]
    job.wall_seconds = report.wall_seconds
    job.shared_gpu_seconds = min(report.shared_gpu_seconds, report.wall_seconds)
    job.cpu_seconds = report.cpu_seconds
    job.peak_memory_bytes = report.peak_memory_bytes
    job.concurrent_jobs = report.concurrent_jobs
    if report.runtime and job.conditions:
        job.conditions = {**job.conditions, "runtime": report.runtime.model_dump()}
    if report.runtime and job.agent and (row := hosted.of(tx, run)) and hosted.agent(row).spec.image:
        row.image_sha256 = report.runtime.sha256
    _keep_output(tx, job, report.output)
    allowed = (run.deadline - (job.started_at or tx.now)).total_seconds()
    code = disk_room.cause(tx, run, job, report.code, report.disk_room)
    changes = sparing_writes(tx, run, job, report.changes, report.writes_version)
    if report.collected:
        in_time = job.wall_seconds <= allowed + charges.KILL_GRACE_SECONDS
        workspaces.merge(tx, run, job, changes, in_time=in_time)
    job_state.end(tx, run, job, _cause(tx, run, job, code))
    waits.for_its_data(tx, run, job, report.data_seconds)
    if job.state is JobState.LOST and job.code is not JobCode.WORKER_LOST:
        _record_loss(tx, job)
    elif job.state is JobState.LOST and job.pod and job.started_at:
        # A worker that stops saves its jobs' files, so only the time that a pod took over that is lost.
        stopped_at = min(tx.now, job.started_at + timedelta(seconds=min(job.wall_seconds, allowed)))
        lost_time.add(tx, run.id, LossCause.JOB_LOST, stopped_at, tx.now)
    charges.charge(tx, run, job)
    if job.gpu and job.state is not JobState.LOST:
        pods.charge_transfer(tx, run, job, report.data_seconds + report.gpu_test_seconds)
    return run, job


def sparing_writes(tx: Transaction, run: Run, job: Job, changes: Changes, version: int | None) -> Changes:
    """The changes that undo nothing which the agent, or a job in another pod, has written since that version."""
    if version is None:
        return changes
    theirs = pods.changed_elsewhere(tx, run, job, version).put
    files = {path for path, entry in theirs.items() if entry.type is not EntryType.DIRECTORY}
    return read_only.sparing(workspaces.written_since(tx, run, version) | files, changes)[0]


def lose(tx: Transaction, run: Run, job: Job) -> None:
    """With its lease gone, the job's worker can commit nothing, should it come back."""
    job.lease = None
    closed_at = run.closed_at or run.deadline
    was_still_saving = job.due_at == closed_at + COMMIT_GRACE
    # How much there was to save is the agent's choice, so that alone is no fault of ours.
    if was_still_saving and not lost_time.had_since(tx, run, [LossCause.OUTAGE], closed_at):
        job.skipped = ["its files were not saved within an hour of the run's end"]
        job_state.end(tx, run, job, _cause(tx, run, job, JobCode.CANCELLED))
        return
    if job.pod:
        job.cause = f"the pod {job.pod} was no longer heard from, as happens when its node is lost"
    job_state.end(tx, run, job, JobCode.WORKER_LOST)
    _record_loss(tx, job)
    charges.charge_lost(tx, run, job, was_saved=False)


def has_lapsed(tx: Transaction, job: Job) -> bool:
    """After an outage or a step of the clock, a worker has a whole term to show that its job went on."""
    return seconds_left(tx, job) <= 0 and heartbeats.has_been_steady(tx, tx.settings.lease_seconds)


def found(tx: Transaction, caller: Caller, job_id: str) -> tuple[Run, Job]:
    row = tx.session.execute(_WITH_RUN, {"job": job_id}).first()
    if row is None or not caller.covers(row.Run.pool):
        raise no_such_job(job_id)
    return row.Run, row.Job


def no_such_job(job_id: str) -> Refusal:
    return Refusal(Code.NOT_FOUND, f"this token's pools have no job {quoted(job_id)}")


def lock_free(tx: Transaction, job_ids: Collection[str]) -> dict[str, tuple[Run, Job]]:
    """Lock those of the jobs, with their runs, that nobody else has locked. Nothing is waited for."""
    return {job.id: (run, job) for run, job in tx.session.execute(_LOCK_FREE, {"jobs": list(job_ids)})}


def lock(tx: Transaction, job_id: str) -> tuple[Run, Job] | None:
    """Lock a job's run, and only then read the job. None if there is none."""
    if tx.has_one_writer:
        return lock_free(tx, [job_id]).get(job_id)
    run = tx.session.scalar(_LOCK, {"job": job_id})
    return (run, tx.session.scalars(_AFRESH, {"job": job_id}).one()) if run else None


def _locked(tx: Transaction, caller: Caller, job_id: str) -> tuple[Run, Job]:
    locked = lock(tx, job_id)
    if locked is None or not caller.covers(locked[0].pool):
        raise no_such_job(job_id)
    return locked


def _record_loss(tx: Transaction, job: Job) -> None:
    lost_time.add(tx, job.run_id, LossCause.JOB_LOST, job.saved_at or job.started_at or tx.now, tx.now)


def require_lease(tx: Transaction, job: Job, lease: str) -> None:
    if job.state is not JobState.RUNNING or job.lease != lease or has_lapsed(tx, job):
        raise lost()


def lost() -> Refusal:
    return Refusal(Code.LEASE_LOST, "the lease on this job has ended; kill the job and drop its files")


def assignment(tx: Transaction, run: Run, job: Job) -> Assignment:
    return Assignment(
        job=job.id,
        run=run.id,
        workstation=run.workstation,
        argv=job.argv,
        shell_state=_shell_state(tx, job),
        seed=run.seed,
        seconds=job.seconds,
        seconds_to_deadline=(run.deadline - tx.now).total_seconds(),
        lease_seconds=min(seconds_left(tx, job), tx.settings.lease_seconds),
        autosave_seconds=tx.settings.autosave_seconds,
        background=job.background,
        agent=hosted.assignment(tx, run, run.deadline + COMMIT_GRACE) if job.agent else None,
        beside=[each.id for each in job_state.running(tx, run) if each is not job] if job.overlapped else [],
        gpu_uuid=job.gpu_uuid,
        gpu_seconds_left=run_state.gpu_seconds_left(tx, run) if job.gpu else 0,
        runtime=job.runtime,
        budget=descriptions.budget(tx, run),
        hardware=(job.conditions or {})["hardware"],
        data_sha256=tx.data_sha256(run),
        weights_sha256=run.weights_sha256,
        input_bytes=disk_room.input_bytes(tx, run) if pods.awaits_pod(job) else 0,
        workspace_version=job.base_version or 0,
        artifact_path=tx.task(run).artifact_path,
        storable_bytes=workspaces.storable_bytes(tx, run),
        storable_files=workspaces.storable_files(tx, run),
        listed_files=tx.settings.listed_files,
        patience_seconds=ONE_WRITER_PATIENCE_SECONDS if tx.has_one_writer else 0,
    )


def orders(tx: Transaction, run: Run, job: Job) -> Orders:
    stop, has_other_pod = must_stop(tx, run, job), bool(pods.others(tx, run, job))
    return Orders(stop=stop, lease_seconds=seconds_left(tx, job), has_other_pod=has_other_pod)


def must_stop(tx: Transaction, run: Run, job: Job) -> bool:
    return job.cancel_requested or not run_state.is_open(run, tx.now)


def seconds_left(tx: Transaction, job: Job) -> float:
    return ((job.due_at or tx.now) - tx.now).total_seconds()


def _shell_state(tx: Transaction, job: Job) -> str | None:
    """Only earlier jobs count, so one that had to wait does not start where a later command went."""
    if not shell_name(job.argv):
        return None
    return tx.session.scalar(_SHELL_STATE, {"run": job.run_id, "number": job.number})


def _keep_output(tx: Transaction, job: Job, output: Output | None) -> None:
    if output:
        streams = {
            "stdout": output.stdout.encode(),
            "stderr": output.stderr.encode(),
            "shell_state": output.shell_state,
        }
        connection = tx.session.connection()
        if not connection.execute(_REPLACE_OUTPUT, {"job": job.id, **streams}).rowcount:
            connection.execute(_FIRST_OUTPUT, {"job_id": job.id, **streams})


def _cause(tx: Transaction, run: Run, job: Job, code: JobCode | None) -> JobCode | None:
    """A worker is only told to stop; whether that was the deadline is known here."""
    by_deadline = not job.cancel_requested and run_state.phase(run, tx.now)[1] is StopReason.DEADLINE
    return JobCode.DEADLINE if code is JobCode.CANCELLED and by_deadline else code
