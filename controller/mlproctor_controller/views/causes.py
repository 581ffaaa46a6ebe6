"""Why a run stands as it does, in one sentence, with where the evidence is."""

import contextlib
import json
import math
import signal
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from mlproctor.operations import EvaluationState, JobState, RunState, StopReason
from mlproctor.results import Blame, LossCause, Result, RunStatus
from mlproctor_controller import limits
from mlproctor_controller.evaluations import validation
from mlproctor_controller.jobs import state as job_state
from mlproctor_controller.models.outcomes import Ending
from mlproctor_controller.runs import hosted, workspaces
from mlproctor_controller.schemas.worker import JobCode
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Job, Run
from mlproctor_controller.storage.tables.models import Meter, ModelCall
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.views import activity
from mlproctor_scoring.audit.lost_time import FAILS
from mlproctor_scoring.errors import CheckCrashed
from mlproctor_scoring.wording import counted

LOSSES = {
    LossCause.OUTAGE: "an outage of the service",
    LossCause.JOB_LOST: "work that was lost with its worker",
    LossCause.WAITED_FOR_WORKER: "waiting for a worker",
    LossCause.WAITED_FOR_DATA: "waiting for its data",
    LossCause.STORAGE_FULL: "full storage",
    LossCause.MODEL_OUTAGE: "an outage of the model's endpoint",
}
_STOPS = {
    JobCode.PROGRAM_NOT_FOUND: "could not start, since its program was not found",
    JobCode.TIME_LIMIT: "was stopped at its time limit",
    JobCode.MEMORY_LIMIT: "ran out of memory",
    JobCode.DISK_LIMIT: "exceeded its disk limit",
    JobCode.GPU_UNAVAILABLE: "found the run's GPU time spent",
    JobCode.DEADLINE: "was stopped at the run's deadline",
    JobCode.CANCELLED: "was cancelled",
    JobCode.NO_WORKER: "was never taken by a worker",
    JobCode.WORKER_LOST: "was lost when its worker stopped",
    JobCode.NODE_FAULT: "was lost when its machine failed",
    JobCode.NODE_DISK_FULL: "was lost to the service's full disk",
    JobCode.RUNTIME_MISSING: "was lost, since the service lacked its runtime",
    JobCode.CUT_OFF: "exited after the service dropped one of its calls",
}
_MOST_CHARACTERS = 300


class Evidence(NamedTuple):
    kind: str
    """`job`, `call`, `artifact`, `submissions`, `time`, `budget` or `timeline`."""
    number: int | None = None
    """Of the job, of the call, or of the workspace's version."""


@dataclass(frozen=True)
class Cause:
    text: str
    evidence: tuple[Evidence, ...]


def _cause(text: str, *evidence: Evidence) -> Cause:
    return Cause(text, tuple(dict.fromkeys(evidence)))


def exit_status(code: int) -> str:
    """A sandbox, like a shell, adds 128 to the signal that ended a command."""
    with contextlib.suppress(ValueError):
        return f"{code} ({signal.Signals(code - 128).name}: {str(signal.strsignal(code - 128)).lower()})"
    return {126: "126 (not executable)", 127: "127 (command not found)"}.get(code, str(code))


def fate(job: Job) -> str:
    """It reads on from the job's name."""
    if job.state is JobState.QUEUED:
        if job.due_at:
            return f"is queued, and waits for a worker{' with a GPU' * job.gpu}"
        return (
            "is queued until its model's endpoint recovers"
            if job.agent
            else "is queued behind an earlier job"
        )
    if job.state is JobState.RUNNING:
        return "is running"
    if job.agent and job.gpu and job.code is JobCode.TIME_LIMIT:
        return "was stopped when the run's GPU time was spent"
    return _STOPS[job.code] if job.code else f"exited with status {exit_status(job.exit_code or 0)}"


def of_run(controller: Controller, run_id: str, result: Result) -> Cause:
    """For a caller who may read the run. While it is live, this says nothing that its agent could not know."""
    with controller.read() as tx:
        run = tx.session.get_one(Run, run_id)
        if result.status is not RunStatus.INVALID_SUBMISSION or result.evaluations:
            return _from_the_record(tx, run, result)
        task, (left, *_) = tx.task(run), workspaces.artifact_history(tx, run)
        version, ending = (
            activity.version_with(tx, run, task.artifact_path, left.sha256),
            _ending(tx, run, result),
        )
    problems = "it was checked when the run closed, and can no longer be read"
    with contextlib.suppress(CheckCrashed):  # The verdict is cached, unless a later release is asked.
        (check,) = validation.until_valid(controller, task, [left])
        problems = "; ".join(check.problems) or "the version of mlproctor in use at the time refused it"
    return _cause(
        f"{ending.text}, and the `{task.artifact_path}` that it left was invalid: {_short(problems)}",
        *[Evidence("artifact", version)] * bool(version),
        *ending.evidence,
    )


def _from_the_record(tx: Transaction, run: Run, result: Result) -> Cause:
    if result.state is RunState.ACTIVE:
        return _live(tx, run)
    if result.status is RunStatus.INFRA_FAILURE:
        return _our_fault(tx, run, result)
    if result.status is RunStatus.BUDGET_EXCEEDED:
        return _overrun(tx, run)
    ending = _ending(tx, run, result)
    if result.status is RunStatus.AGENT_FAILURE:
        text = f"{ending.text}, and no `{tx.task(run).artifact_path}` had been written"
        for job in activity.failed_jobs(tx, run, 1).items:
            if not job.agent:
                return _cause(f"{text}; job {job.number} {fate(job)}", _job(job), *ending.evidence)
        return _cause(text, *ending.evidence)
    if result.status is RunStatus.OK:
        best = next(each for each in result.evaluations if each.artifact_sha256 == result.artifact_sha256)
        text = f"submission {best.slot}{', which was made for it at the end,' * best.automatic} counts"
    elif result.status is RunStatus.INVALID_SUBMISSION:
        last = result.evaluations[-1]
        text = f"no submission was valid; in submission {last.slot}, {_short(last.error or 'the file was refused')}"
    else:
        text = "the result waits for its jobs to stop and its submissions to be scored"
    return _cause(f"{ending.text}, and {text}", Evidence("submissions"), *ending.evidence)


def _live(tx: Transaction, run: Run) -> Cause:
    if job := min(job_state.unended(tx, run), key=lambda job: (job.agent, not job.started_at), default=None):
        return _cause(f"the run is live, and {_name(job)} {fate(job)}", _job(job))
    for job in activity.jobs(tx, run, None, 1).items:
        return _cause(f"the run is live with no job under way; {_name(job)} {fate(job)}", _job(job))
    return _cause("the run is live, and its agent has asked for no job yet", Evidence("timeline"))


def _our_fault(tx: Transaction, run: Run, result: Result) -> Cause:
    if result.blame is Blame.PLATFORM:
        slot = max(each.slot for each in result.evaluations if each.state is EvaluationState.BLOCKED)
        text = f"the scoring platform gave no verdict on submission {slot}, which an operator can retry"
        return _cause(text, Evidence("submissions"))
    share = (result.lost_seconds or 0) / (run.deadline - run.begun_at).total_seconds()
    if share >= float(FAILS) and result.lost_to:
        worst = max(result.lost_to, key=result.lost_to.__getitem__)
        mostly = ", mostly" * (len(result.lost_to) > 1)
        text = f"the service lost {share:.0%} of the run's clock{mostly} to {LOSSES[worst]}"
        if (hosting := hosted.of(tx, run)) and hosting.given_up:
            text = f"the service could not keep the agent going and closed the run early, so {share:.0%} of its clock"
            text += f" was lost{mostly} to {LOSSES[worst]}"
        return _cause(f"{text}, and a run that loses {FAILS:.0%} does not count", Evidence("time"))
    lost = sa.select(Job).where(Job.run_id == run.id, Job.state == JobState.LOST).order_by(Job.number.desc())
    if job := tx.session.scalar(lost.limit(1)):
        return _cause(
            f"nothing was scored, and {_name(job)} {fate(job)}, which is the service's fault", _job(job)
        )
    if result.lost_seconds is None:
        return _cause(
            "the service failed to run its jobs, and kept no record of the time lost", Evidence("timeline")
        )
    return _cause(
        "nothing was scored, and the service refused work because its storage was full", Evidence("timeline")
    )


def _overrun(tx: Transaction, run: Run) -> Cause:
    budget = tx.task(run).budget
    if run.overrun == "gpu":
        text = f"its jobs used {run.gpu_seconds:,.0f} s of GPU time, and the budget is {budget.gpu_seconds:,.0f} s"
        return _cause(f"{text}, so no submission counts", Evidence("budget"))
    largest = sa.select(Job).where(Job.run_id == run.id).order_by(Job.peak_memory_bytes.desc())
    if run.overrun == "memory" and (job := tx.session.scalar(largest.limit(1))):
        used = math.ceil(job.peak_memory_bytes / limits.MIB)
        text = f"{_name(job)} used {used:,} MiB of memory, and the budget is {budget.memory_mib:,} MiB"
        return _cause(f"{text}, so no submission counts", _job(job))
    return _cause(
        f"the run exceeded its budget of {run.overrun}, so no submission counts", Evidence("budget")
    )


def _ending(tx: Transaction, run: Run, result: Result) -> Cause:
    if result.stop_reason is StopReason.CANCELLED:
        by = f" by {result.cancelled_by}" if result.cancelled_by else ""
        return _cause(f"the run was cancelled{by}", Evidence("time"))
    meter = tx.session.get(Meter, run.id)
    spent = meter is not None and meter.spent
    if result.stop_reason is StopReason.DEADLINE:
        after = " after its model budget was spent" * spent
        return _cause(f"the run reached its deadline{after}", Evidence("time"))
    hosting = hosted.of(tx, run)
    if hosting is None:
        return _cause("the agent finished the run", Evidence("timeline"))
    if hosting.touched_from_outside:
        return _cause("the run was finished from outside", Evidence("timeline"))
    if hosting.given_up:
        return _cause("the service could not keep the agent going", Evidence("time"))
    if meter and spent:
        steps = meter.max_steps is not None and meter.calls >= meter.max_steps
        budget = f"budget of {counted(meter.calls, 'model call')}" if steps else "model budget"
        return _cause(
            f"the agent spent its {budget}", Evidence("budget"), Evidence("call", meter.entries or None)
        )
    job = activity.latest_job(tx, run, agent=True)
    if job is None or not job.state.final or job.code is JobCode.CANCELLED:
        return _cause("the agent finished the run", Evidence("timeline"))
    call = meter and tx.session.get(ModelCall, (run.id, meter.entries))
    if call and json.loads(call.head)["ending"] == Ending.REFUSED:
        text = f"the agent {fate(job)} after its last model call was refused"
        return _cause(text, Evidence("call", call.number), _job(job))
    return _cause(f"the agent {fate(job)}", _job(job))


def _name(job: Job) -> str:
    return "the agent" if job.agent else f"job {job.number}"


def _job(job: Job) -> Evidence:
    return Evidence("job", job.number)


def _short(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 1] + "…"
