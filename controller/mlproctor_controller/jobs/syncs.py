"""While a background job runs, a call on `/work` goes by way of that job's worker, which has the live files."""

from typing import NamedTuple

import sqlalchemy as sa

from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.jobs import leases, pods
from mlproctor_controller.jobs import state as job_state
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.schemas.live import SyncAnswer, SyncProblem, SyncReport
from mlproctor_controller.schemas.worker import SyncKind, SyncRequest
from mlproctor_controller.storage.tables import Job, Run, Sync
from mlproctor_controller.storage.transaction import Transaction

_REFUSALS = {
    SyncProblem.MISSING: (Code.NOT_FOUND, "{path} does not exist"),
    SyncProblem.IN_THE_WAY: (
        Code.BAD_REQUEST,
        "{path} is a directory, or lies below a file or a symlink, so nothing was written; give another path",
    ),
    SyncProblem.BEING_WRITTEN: (
        Code.CONFLICT,
        "{path} is still being written by a job, so no slot was used; evaluate it when it is complete",
    ),
    SyncProblem.UNSAVED: (
        Code.TOO_LARGE,
        "{path} cannot be saved while jobs are running, because of its size or its permissions; read it with a "
        "job, or wait for them to end",
    ),
    SyncProblem.FAULT: (Code.UNAVAILABLE, "the worker could not get {path} from the running jobs; try again"),
}


class Asked(NamedTuple):
    job_id: str
    number: int


def live_pods(tx: Transaction, run: Run) -> list[str | None]:
    """Where background jobs are running, the oldest's first. A worker without pods is one place, None."""
    live = (job for job in _running(tx, run) if job.background and not pods.awaits_pod(job))
    return list(dict.fromkeys(job.pod for job in live))


def _running(tx: Transaction, run: Run) -> list[Job]:
    return job_state.running(tx, run) if run.job_count and run_state.is_open(run, tx.now) else []


def ask(tx: Transaction, run: Run, request: SyncRequest, pod: str | None = None) -> Asked | None:
    """None if no job there has live files, so that the manifest is all there is."""
    job = next((job for job in _running(tx, run) if job.pod == pod and (job.background or pod)), None)
    if job is None:
        return None
    if request.kind is SyncKind.WRITE:
        job.overlapped = True
    tx.notify(run)
    tx.add(Sync(job_id=job.id, number=run.revision, request=request.model_dump(mode="json")))
    return Asked(job.id, run.revision)


def pending(tx: Transaction, job: Job, after: int) -> dict[int, SyncRequest]:
    if not (job.background or job.pod):
        return {}
    unanswered = sa.select(Sync.number, Sync.request).where(
        Sync.job_id == job.id, Sync.number > after, Sync.answer.is_(None)
    )
    return {number: SyncRequest.model_validate(request) for number, request in tx.session.execute(unanswered)}


def answer(tx: Transaction, caller: Caller, job_id: str, report: SyncReport) -> None:
    run, job = leases.held_to_change(tx, caller, job_id, report.lease)
    if sync := tx.session.get(Sync, (job.id, report.number)):
        sync.answer = report.answer.model_dump(mode="json")
        tx.notify(run)


def outcome(tx: Transaction, asked: Asked) -> tuple[bool, SyncAnswer | None]:
    """Whether there is no more to wait for, and the answer. There is none if the job ended first."""
    sync = tx.session.get(Sync, asked)
    if sync is None or sync.answer is None:
        return sync is None, None
    return True, SyncAnswer.model_validate(sync.answer)


def forget(tx: Transaction, asked: Asked) -> None:
    tx.session.execute(sa.delete(Sync).where(Sync.job_id == asked.job_id, Sync.number == asked.number))


def refusal(problem: SyncProblem, path: str) -> Refusal:
    code, message = _REFUSALS[problem]
    return Refusal(code, message.format(path=quoted(f"/work/{path}", 200)))
