"""Jobs as a worker sees them. A claimed job is held by a lease, and never started again."""

import hmac
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from mlproctor._terms import shell_name
from mlproctor.operations import Area, EntryType, JobState, StopReason
from mlproctor.results import LossCause
from mlproctor_controller import limits
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.jobs import pods
from mlproctor_controller.jobs import state as job_state
from mlproctor_controller.lost_time import heartbeat as heartbeats
from mlproctor_controller.lost_time import record as lost_time
from mlproctor_controller.lost_time import waits
from mlproctor_controller.runs import descriptions, disk_room, hosted, workspaces
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.schemas import read_only
from mlproctor_controller.schemas.worker import (
    Artifact,
    Assignment,
    Changes,
    Commit,
    FetchRequest,
    Heartbeat,
    JobCode,
    ManifestRequest,
    Orders,
    Output,
    orders_wait,
)
from mlproctor_controller.storage import freed, manifests
from mlproctor_controller.storage.lookups import among
from mlproctor_controller.storage.tables import Job, JobOutput, Node, Role, Run, Token
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import registry

# How long killing a job may take before it counts as having run past a limit.
KILL_GRACE_SECONDS = 10
# How long after its run has closed a job may still be saving its files.
COMMIT_GRACE = timedelta(hours=1)
# An upgrade that changes the pool's token revokes the old one before any dispatcher has the new one.
ROTATION_GRACE = timedelta(minutes=15)
# With one writer, renewals wait behind large commits, which agents can make. No lease lapses meanwhile.
ONE_WRITER_PATIENCE_SECONDS = 3600

_IS_JOB = Job.id == sa.bindparam("job")
_BOTH = sa.select(Run, Job).join(Job, Job.run_id == Run.id)
_WITH_RUN = _BOTH.where(_IS_JOB)
_RUN_OF = (
    sa.select(Run)
    .where(Run.id == sa.select(Job.run_id).where(_IS_JOB).scalar_subquery())
    .execution_options(populate_existing=True)
)
_LOCK = _RUN_OF.with_for_update()
_LOCK_FREE = (
    _BOTH.where(among(Job.id, "jobs"))
    .with_for_update(skip_locked=True)
    .execution_options(populate_existing=True)
)
_AFRESH = sa.select(Job).where(_IS_JOB).execution_options(populate_existing=True)
_SECRETS = (
    sa.select(Job.id, Job.lease, Token.name, Token.expires_at, Token.revoked_at)
    .outerjoin(Node, Node.name == Job.node)
    .outerjoin(Token, Token.id == Node.token_id)
    .where(among(Job.id, "jobs"))
)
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


class Secret(NamedTuple):
    """A job's lease, and the name and the ends of the token with which its dispatcher last reported."""

    lease: str | None
    token_name: str | None
    expires_at: datetime | None
    revoked_at: datetime | None


def by_job(tx: Transaction, job_ids: Collection[str]) -> dict[str, Secret]:
    rows = tx.session.connection().execute(_SECRETS, {"jobs": list(job_ids)})
    return {job: Secret._make(rest) for job, *rest in rows.all()}


def holder(tx: Transaction, job_id: str, secret: Secret | None, shown: str) -> Caller:
    """A pod, which has no token. A job that has ended keeps its lease, so that its commit can be repeated."""
    if not (secret and secret.lease and hmac.compare_digest(secret.lease.encode(), shown.encode())):
        raise _lost()
    is_revoked = secret.revoked_at and not _was_just_replaced(tx, secret.token_name, secret.revoked_at)
    if is_revoked or (secret.expires_at and secret.expires_at <= tx.now):
        # The pod tries again until its lease lapses, so a dispatcher with a new token can still save the job.
        raise Refusal(Code.UNAVAILABLE, "the token of this job's dispatcher was revoked or has expired")
    return Caller(job_id, Role.WORKER, job_id, None, is_lease=True)


def _was_just_replaced(tx: Transaction, token_name: str | None, revoked_at: datetime) -> bool:
    successors = sa.select(Token.id).where(
        Token.role == Role.WORKER,
        Token.name == token_name,
        Token.created_at >= revoked_at,
        Token.revoked_at.is_(None),
    )
    return tx.now < revoked_at + ROTATION_GRACE and tx.session.scalar(successors.limit(1)) is not None


def held(tx: Transaction, caller: Caller, job_id: str, lease: str) -> tuple[Run, Job]:
    run, job = found(tx, caller, job_id)
    require_lease(tx, job, lease)
    return run, job


def held_to_change(tx: Transaction, caller: Caller, job_id: str, lease: str) -> tuple[Run, Job]:
    run, job = _locked(tx, caller, job_id)
    require_lease(tx, job, lease)
    return run, job


def manifest(tx: Transaction, caller: Caller, job_id: str, request: ManifestRequest) -> Changes:
    run, job = held(tx, caller, job_id, request.lease)
    return manifests.difference(
        tx, workspaces.tree(tx, run, request.area), request.since, _version(job, request)
    )


def files(tx: Transaction, caller: Caller, job_id: str, request: FetchRequest) -> list[Artifact]:
    """A worker asks by path, so it can read only what its job may."""
    run, job = held(tx, caller, job_id, request.lease)
    entries = manifests.lookup(
        tx, workspaces.tree(tx, run, request.area), request.paths, _version(job, request)
    )
    contents = []
    for path in request.paths:
        entry = entries.get(path)
        if entry is None or entry.sha256 is None:
            raise Refusal(Code.NOT_FOUND, f"{quoted(path)} is not one of the job's files")
        contents.append(Artifact(sha256=entry.sha256, size=entry.size))
    return contents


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
        workspaces.merge(tx, run, job, changes, in_time=job.wall_seconds <= allowed + KILL_GRACE_SECONDS)
    job_state.end(tx, run, job, _cause(tx, run, job, code))
    waits.for_its_data(tx, run, job, report.data_seconds)
    if job.state is JobState.LOST and job.code is not JobCode.WORKER_LOST:  # one that stops saves the files
        _record_loss(tx, job)
    elif job.state is JobState.LOST and job.pod and job.started_at:  # but the time that took is lost
        stopped_at = min(tx.now, job.started_at + timedelta(seconds=min(job.wall_seconds, allowed)))
        lost_time.add(tx, run.id, LossCause.JOB_LOST, stopped_at, tx.now)
    _charge(tx, run, job)
    if job.gpu and job.state is not JobState.LOST:
        pods.charge_transfer(tx, run, job, report.data_seconds)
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
    # Its worker renewed the lease to the last, and how much there was to save is the agent's choice.
    if job.due_at == closed_at + COMMIT_GRACE and not lost_time.had_since(
        tx, run, [LossCause.OUTAGE], closed_at
    ):
        job.skipped = ["its files were not saved within an hour of the run's end"]
        job_state.end(tx, run, job, _cause(tx, run, job, JobCode.CANCELLED))
        return
    if job.pod:
        job.cause = f"the pod {job.pod} was no longer heard from, as happens when its node is lost"
    job_state.end(tx, run, job, JobCode.WORKER_LOST)
    _record_loss(tx, job)
    _charge_kept_work(tx, run, job, _seconds_saved(job))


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
        raise _lost()


def _lost() -> Refusal:
    return Refusal(Code.LEASE_LOST, "the lease on this job has ended; kill the job and drop its files")


def _version(job: Job, request: ManifestRequest | FetchRequest) -> int:
    return (request.version or job.base_version or 0) if request.area is Area.WORK else registry.DATA_VERSION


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


def _charge(tx: Transaction, run: Run, job: Job) -> None:
    """Count GPU time, and note any excess that the worker did not prevent. A lost job costs nothing."""
    if job.state is JobState.LOST:
        was_saved = job.code is JobCode.WORKER_LOST
        _charge_kept_work(tx, run, job, job.wall_seconds if was_saved else _seconds_saved(job))
        return
    budget = tx.task(run).budget
    if job.gpu:
        run.gpu_seconds += job.wall_seconds - job.shared_gpu_seconds
        if run.gpu_seconds > budget.gpu_seconds + KILL_GRACE_SECONDS:
            run.overrun = "gpu"
    unheld = "memory" in (job.conditions or {}).get("unenforced", ())
    if (
        unheld
        and job.code is not JobCode.MEMORY_LIMIT
        and job.peak_memory_bytes > budget.memory_mib * limits.MIB
    ):
        run.overrun = "memory"


def _charge_kept_work(tx: Transaction, run: Run, job: Job, seconds: float) -> None:
    """An agent that holds a GPU starts again on its saved files, so it pays for the time that went into them."""
    if job.agent and job.gpu:
        run.gpu_seconds += max(0.0, min(seconds, tx.task(run).budget.gpu_seconds - run.gpu_seconds))


def _seconds_saved(job: Job) -> float:
    return (job.saved_at - job.started_at).total_seconds() if job.saved_at and job.started_at else 0.0
