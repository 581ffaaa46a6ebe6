"""What is said of a run: to its agent, and in the log."""

import hashlib
from typing import Any

import sqlalchemy as sa
from pydantic_core import from_json
from sqlalchemy.orm import Session

from mlproctor import operations as ops
from mlproctor_catalog.format.task import SAMPLE_SUBMISSION
from mlproctor_controller import limits
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.runs import hosted
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.storage.lookups import Lookup, among
from mlproctor_controller.storage.tables import Experiment, Job, Run
from mlproctor_controller.storage.tables.jobs import IS_UNENDED
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import registry, runtimes
from mlproctor_controller.weights import sets as weight_sets
from mlproctor_scoring.audit.entries import EXTERNAL, HOSTED

RECORDS = {
    "EXPERIMENTS.md": ["Motivation", "Change", "Validation", "Result", "Next step"],
    "SUMMARY.md": [
        "Selected approach",
        "Selection rationale",
        "Alternatives tried",
        "Limitations",
        "Best evaluated submission",
    ],
}
# A thousand whole command lines could be a gigabyte, so the database gives only the start of each one's JSON.
_UNFINISHED_JOBS = sa.select(
    Job.run_id,
    Job.number,
    Job.id,
    Job.state,
    sa.func.substr(sa.cast(Job.argv, sa.Text), 1, limits.STATUS_ARGV_CHARACTERS),
    Job.background,
    Job.agent,
).where(among(Job.run_id, "runs"), IS_UNENDED)


def budget(tx: Transaction, run: Run) -> ops.Budget:
    return ops.Budget(**tx.task(run).budget.model_dump(mode="json"))


def status(tx: Transaction, run: Run) -> ops.StatusReply:
    state, stop_reason = run_state.phase(run, tx.now)
    return ops.StatusReply(
        run=run.id,
        state=state,
        deadline=run.deadline,
        seconds_left=run_state.seconds_left(tx, run),
        submissions_left=run.submissions_left,
        gpu_seconds_left=run_state.gpu_seconds_left(tx, run),
        stop_reason=stop_reason,
        has_papers=tx.task(run).literature is not None,
        jobs=(UNFINISHED_JOBS(tx.session, run.id) or []) if run.job_count else [],
    )


def _unfinished_jobs(session: Session, run_ids: list[str]) -> dict[str, list[ops.UnfinishedJob]]:
    found: dict[str, list[ops.UnfinishedJob]] = {}
    rows = session.connection().execute(_UNFINISHED_JOBS, {"runs": run_ids}).all()
    for run_id, _, job, state, start, background, is_agent in sorted(rows):
        argv = from_json(start, allow_partial="trailing-strings")
        found.setdefault(run_id, []).append(
            ops.UnfinishedJob(job=job, state=state, argv=argv, background=background, agent=is_agent)
        )
    return found


UNFINISHED_JOBS = Lookup(_unfinished_jobs)


def briefing(tx: Transaction, run: Run) -> ops.TaskReply:
    """The task as an agent may know it: no id, no source and no leaderboard."""
    task = tx.task(run)
    has_sample = any(file.path == SAMPLE_SUBMISSION for file in task.data)
    runtime = runtimes.of_run(tx, run)
    packages = runtimes.packages(tx, task, runtime)
    pins = " ".join(f"{package}=={version}" for package, version in packages.items())
    return ops.TaskReply(
        brief=task.brief,
        metric=task.spec.metric,
        metric_options=task.spec.metric_options,
        direction=task.direction,
        submission=ops.SubmissionRules(
            kind=task.kind,
            path=task.artifact_path,
            sample=f"/data/{SAMPLE_SUBMISSION}" if has_sample else "",
            id_column=task.spec.id_column,
            target_columns=list(task.spec.target_columns),
            required=list(task.required),
            manuscript=task.manuscript.model_dump(mode="json") if task.manuscript else None,
        ),
        budget=budget(tx, run),
        seed=run.seed,
        weights=list(weight_sets.models(tx, run.weights_sha256).values()),
        records=RECORDS,
        literature=task.literature and ops.Literature(cutoff=task.literature.cutoff),
        read_only=list(task.read_only_files),
        runtime=f"{runtime}: {pins}" if pins else runtime,
        runtime_name=runtime,
        packages=packages,
        gpu_packages=runtimes.gpu_packages(tx, task, runtime),
    )


def agent(run: Run) -> dict[str, Any]:
    """As the run began."""
    return {
        "mode": HOSTED if run.hosted else EXTERNAL,
        "id": run.agent_id,
        "sha256": run.agent_sha256,
        "files_sha256": run.agent_files_sha256,
    }


def agent_now(tx: Transaction, run: Run) -> dict[str, Any]:
    row = hosted.of(tx, run)
    return agent(run) | {"mode": hosted.mode(tx, run), "image_sha256": row and row.image_sha256}


def _model_limits(tx: Transaction, run: Run) -> dict[str, Any] | None:
    row = hosted.of(tx, run)
    if row is None or (launched := hosted.agent(row)).model is None:
        return None
    cost = launched.limits.max_cost
    return launched.limits.model_dump() | {"max_cost": None if cost is None else repr(cost)}


def identity(tx: Transaction, run: Run) -> dict[str, Any]:
    """What a run's `begin` and its result both say in the log."""
    experiment = tx.session.get(Experiment, run.experiment_id) if run.experiment_id else None
    return {
        "at": log_entries.timestamp(tx.now),
        "run": run.id,
        "team": run.team,
        "task": run.task_id,
        "seed": run.seed,
        "attempt": run.attempt,
        "model": run.model,
        "effort": run.effort,
        "experiment": run.experiment_id,
        "experiment_attempt": run.experiment_attempt,
        "system_id": experiment and experiment.system_id,
        "profile_manifest_sha256": experiment and hashlib.sha256(experiment.profile).hexdigest(),
        "task_sha256": run.task_sha256,
        "protocol_sha256": registry.protocol(tx.task(run)),
        "snapshot_sha256": tx.task_version(run).snapshot_sha256,
        "deadline": log_entries.timestamp(run.deadline),
        "purpose": run.purpose.value,
        "suite": run.suite_id,
        "promotion": run.promotion_id,
        "kit_sha256": run.kit_sha256,
        "agent": agent(run),
        "weights_sha256": run.weights_sha256,
        "model_limits": _model_limits(tx, run),
    }
