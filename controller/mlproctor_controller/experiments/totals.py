"""An experiment's totals: logged when it closes, and again whenever an amendment changes them."""

from collections.abc import Iterable

import sqlalchemy as sa

from mlproctor._admin.experiments import CellState
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.experiments import declarations
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.results import compute
from mlproctor_controller.storage.tables import (
    Amendment,
    Experiment,
    ExperimentState,
    ExperimentTask,
    Role,
    TaskVersion,
)
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.audit.entries import (
    BLOCKED_EVALUATION,
    HOSTED,
    CountedRun,
    Kind,
    Resulted,
    Totalled,
    Totals,
)
from mlproctor_scoring.audit.experiment_log import ExperimentLog
from mlproctor_scoring.canonical import canonical_sha256
from mlproctor_scoring.spec import Track


def experiment_log(
    tx: Transaction, experiment: Experiment, results: Iterable[Resulted | None] | None = None
) -> ExperimentLog:
    """`results` has each run's, in the order in which they were begun, if the caller has read them already."""
    declared = declarations.declared(tx, experiment)
    versions = [tx.session.get_one(TaskVersion, task.task_sha256) for task in declared.tasks]
    if results is None:
        results = (compute.current(tx, run) for run in declarations.all_runs(tx, experiment))
    return ExperimentLog(
        declared=declared,
        results=[result for result in results if result],
        withdrawn=frozenset(version.task_id for version in versions if version.withdrawn),
        snapshots={version.task_id: version.snapshot_sha256 for version in versions},
    )


def history(tx: Transaction, experiment: Experiment) -> dict[int, Totalled]:
    """The closing and then each amendment, by index."""
    found: dict[int, Totalled] = {}
    position = experiment.totals_position
    while position is not None:
        found[position] = log_entries.read(tx, Totalled, position)
        position = found[position].previous
    return dict(reversed(found.items()))


def close(tx: Transaction, caller: Caller, experiment: Experiment) -> None:
    """A run that was never started counts as zero."""
    if experiment.state is ExperimentState.CLOSED:
        return
    declarations.require_open(experiment)
    unresolved = [
        f"{cell.attempts[-1].id} ({cell.version.task_id}, seed {cell.seed}) {reason}"
        for cell in declarations.cells(tx, experiment)
        if (reason := _why_unresolved(tx, caller, cell))
    ]
    if unresolved:
        more = f"; and {len(unresolved) - 10} more" if len(unresolved) > 10 else ""
        raise Refusal(
            Code.CONFLICT, f"the experiment has unresolved runs: {'; '.join(unresolved[:10])}{more}"
        )
    experiment.state = ExperimentState.CLOSED
    experiment.ended_at = tx.now
    record(tx, caller, experiment)


def _why_unresolved(tx: Transaction, caller: Caller, cell: declarations.Cell) -> str | None:
    """Closing ends all retries, so only an operator may close over a blocked evaluation, and so give it up."""
    state = cell.state(tx)
    if state is CellState.DONE and caller.role is not Role.OPERATOR:
        result = compute.current(tx, cell.attempts[-1])
        if result and BLOCKED_EVALUATION in result.flags:
            return "has a blocked evaluation, which an operator must retry, or give up on by closing the experiment"
    return {CellState.LIVE: "is not finished", CellState.NEEDS_RERUN: "needs a rerun or a retry"}.get(state)


def record(tx: Transaction, caller: Caller, experiment: Experiment) -> None:
    previous = experiment.totals_position
    causes = (
        sa.select(Amendment.position)
        .join(ExperimentTask, ExperimentTask.task_sha256 == Amendment.task_sha256)
        .where(
            ExperimentTask.experiment_id == experiment.id,
            Amendment.position > (previous or experiment.position),
        )
    )
    counted = experiment_log(tx, experiment)
    entry = Totalled(
        at=log_entries.timestamp(tx.now),
        kind=Kind.EXPERIMENT_CLOSED if previous is None else Kind.EXPERIMENT_AMENDED,
        experiment=experiment.id,
        by=caller.name,
        declaration=experiment.position,
        previous=previous,
        causes=sorted(set(tx.session.scalars(causes))),
        runs=counted_runs(tx, experiment),
        other_experiments=other_experiments(tx, experiment),
        totals=counted.totals(),
    )
    experiment.totals_position = log_entries.record(tx, entry)
    experiment.division, experiment.overall = place(counted, entry.totals)


def place(counted: ExperimentLog, totals: Totals) -> tuple[str, float | None]:
    """Its division of the leaderboard, and the score that it is sorted by there. Unranked ones stand apart.

    Divisions are stored, so a change to this needs a migration.
    """
    declared = counted.declared
    unisolated = any("unisolated" in result.flags for result in counted.standing().values())
    overall = None if unisolated or counted.mixes_modes() or totals.overall is None else float(totals.overall)
    roster = sorted([task.task_sha256, counted.snapshots[task.id] or ""] for task in counted.tasks())
    runtimes = [] if declared.runtimes is None else [_runtimes(counted, declared.runtimes)]
    mode = [HOSTED] * (counted.agent_mode() == HOSTED)
    terms = canonical_sha256([roster, sorted(declared.seeds), *runtimes, *counted.weights(), *mode])
    standing = "apart" if overall is None else "ranked"
    # In falling order: the official track first, and in a protocol the ranked ones with the most tasks.
    parts = (
        declared.track == Track.OFFICIAL,
        declared.protocol_sha256[:16],
        standing,
        f"{len(roster):05}",
        terms[:24],
    )
    return "{:d}.{}.{}.{}.{}".format(*parts), overall


def _runtimes(counted: ExperimentLog, offered: dict[str, list[str]]) -> dict[str, list[str]]:
    """By task, those that its jobs ran in.

    For a kind of job that never ran, those on offer stand in. So an agent picks no division by using no GPU, or no job.
    """
    used: dict[str, set[str]] = {task.id: set() for task in counted.tasks()}
    for result in counted.standing().values():
        used.get(result.task, set()).update(runtime.sha256 for runtime in result.runtimes)
    found = {}
    for task, met in used.items():
        for_gpus = set((counted.declared.gpu_runtimes or {}).get(task, ()))
        found[task] = sorted((met - for_gpus or set(offered[task]) - for_gpus) | (met & for_gpus or for_gpus))
    return found


def other_experiments(tx: Transaction, experiment: Experiment) -> int:
    """How many others the team had declared by the closing, which is now if there has been none."""
    others = sa.select(sa.func.count()).where(
        Experiment.team == experiment.team, Experiment.id != experiment.id
    )
    if closed := list(history(tx, experiment)):
        others = others.where(Experiment.position < closed[0])
    return tx.session.scalars(others).one()


def counted_runs(tx: Transaction, experiment: Experiment) -> list[CountedRun]:
    return [
        CountedRun.model_validate(
            {
                "run": run.id,
                "task": run.task_id,
                "seed": run.seed,
                "experiment_attempt": run.experiment_attempt,
                "begin": run.position,
                "result": run.result_position,
            }
        )
        for run in declarations.all_runs(tx, experiment)
    ]
