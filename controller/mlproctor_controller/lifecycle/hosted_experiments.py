"""Working through a hosted experiment: launching each task and seed, rerunning our faults, and closing it.

Each look works everything out from the experiment's launches and runs, so any controller can take the next one.
"""

from dataclasses import dataclass, field

import sqlalchemy as sa

from mlproctor._admin.experiments import CellState
from mlproctor._admin.launches import LaunchRequest
from mlproctor._terms import MOST_CRASHES, MOST_RERUNS, QUICK_SECONDS
from mlproctor.operations import JobState, RunState
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.experiments import declarations, totals
from mlproctor_controller.experiments.declarations import Cell
from mlproctor_controller.hosting import checks
from mlproctor_controller.jobs import agent_jobs
from mlproctor_controller.lifecycle import finish, launches
from mlproctor_controller.models import budgets
from mlproctor_controller.results import compute
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.runs import workspaces
from mlproctor_controller.schemas.worker import HostedAgent
from mlproctor_controller.storage.tables import (
    Experiment,
    ExperimentState,
    HostedExperiment,
    Launch,
    Role,
    Run,
)
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.audit.entries import BLOCKED_EVALUATION

# It closes an experiment with a team's rights, and so never gives up a blocked evaluation.
_SERVICE = Caller("", Role.TEAM, "(service)", None)
_LOOK_SECONDS = 60  # for what moves no run: a withdrawn task, or a retried evaluation
_MOST_REASONS = 5


def _runs_that_are(state: RunState) -> sa.ScalarSelect[int]:
    own = (Run.experiment_id == HostedExperiment.experiment_id, Run.state == state)
    return sa.select(sa.func.count()).where(*own).correlate(HostedExperiment).scalar_subquery()


_WAITING = sa.select(sa.func.count()).where(
    Launch.experiment_id == HostedExperiment.experiment_id, launches.IS_WAITING
)
DUE = (
    sa.select(HostedExperiment.experiment_id)
    .join(Experiment)
    .where(
        HostedExperiment.due_at.is_not(None),
        (HostedExperiment.due_at <= sa.bindparam("now", type_=HostedExperiment.due_at.type))
        | (Experiment.state != ExperimentState.OPEN)
        | (HostedExperiment.running != _WAITING.scalar_subquery() + _runs_that_are(RunState.ACTIVE))
        | (HostedExperiment.settling != _runs_that_are(RunState.FINALIZING)),
    )
)


@dataclass
class Progress:
    """The dictionaries are by task and seed."""

    wanted: list[Cell] = field(default_factory=list)
    """To be launched as places come free, reruns first."""
    waiting: dict[tuple[str, int], Launch] = field(default_factory=dict)
    given_up: dict[tuple[str, int], str] = field(default_factory=dict)
    active: int = 0
    settling: int = 0
    """A verdict can take hours, so such a run leaves its place to the next agent."""
    halted: str | None = None
    """Why no more runs are begun."""

    @property
    def is_idle(self) -> bool:
        return not (self.wanted or self.waiting or self.active or self.settling)

    @property
    def stuck(self) -> str | None:
        """Why it cannot go on, once it has nothing more to do."""
        if not self.is_idle:
            return None
        reasons = [f"{task} seed {seed}: {why}" for (task, seed), why in self.given_up.items()]
        if len(reasons) > _MOST_REASONS:
            reasons[_MOST_REASONS:] = [f"and {len(reasons) - _MOST_REASONS} more"]
        return "; ".join(filter(None, [*reasons, self.halted])) or None


def progress(tx: Transaction, experiment: Experiment, row: HostedExperiment) -> Progress:
    since = sa.select(Launch).where(Launch.experiment_id == experiment.id, Launch.number > row.resumed_after)
    recent = tx.session.scalars(since.order_by(Launch.number)).all()
    last = {(launch.task_id, launch.seed): launch for launch in recent}
    begun = {launch.run_id for launch in recent}
    found = Progress(waiting={(launch.task_id, launch.seed): launch for launch in _waiting(tx, experiment)})
    cells = declarations.cells(tx, experiment)
    for cell in cells:
        key, state = (cell.version.task_id, cell.seed), cell.state(tx)
        if state is CellState.LIVE:
            is_active = cell.attempts[-1].state is RunState.ACTIVE
            found.active += is_active
            found.settling += not is_active
        elif state is CellState.DONE and _is_blocked(tx, cell.attempts[-1]):
            found.given_up[key] = (
                f"{cell.attempts[-1].id} has a blocked evaluation, which an operator must retry, or "
                "give up on by closing the experiment"
            )
        elif state in (CellState.DONE, CellState.WITHDRAWN) or key in found.waiting:
            continue
        elif key in last and (refusal := last[key].refusal):
            found.given_up[key] = refusal
        elif sum(run.id in begun for run in cell.attempts[1:]) >= MOST_RERUNS:
            found.given_up[key] = f"the infrastructure failed again in each of {MOST_RERUNS} reruns"
        else:
            found.wanted.append(cell)
    found.wanted.sort(key=lambda cell: not cell.attempts)
    ended = [run for cell in cells for run in cell.attempts if run.id in begun and run.closed_at]
    if found.wanted and (crashed := _crashes(tx, ended)):
        found.wanted = []
        found.halted = (
            f"the agent crashed at its start {MOST_CRASHES} times in a row, last in {crashed.id}, so no more runs "
            "were begun"
        )
    return found


def advance(tx: Transaction, experiment_id: str) -> None:
    run_lookup.hold_beginnings(tx)
    experiment = tx.session.get_one(Experiment, experiment_id)
    row = tx.session.get_one(HostedExperiment, experiment_id)
    if experiment.state is not ExperimentState.OPEN:
        _stop_agents(tx, experiment)
        row.due_at = None
        return
    found, agent = progress(tx, experiment, row), HostedAgent.model_validate(row.agent)
    row.running, row.settling = len(found.waiting) + found.active, found.settling
    row.due_at = tx.after(_LOOK_SECONDS)
    for cell in found.wanted[: max(0, row.parallel - row.running)]:
        request = LaunchRequest(
            task=cell.version.task_id,
            seed=cell.seed,
            experiment=experiment.id,
            hosting=checks.asked_for(agent),
        )
        launches.add(tx, row.token_id, experiment.team, cell.version, agent, request)
        row.running += 1
    if found.is_idle and not found.stuck:
        totals.close(tx, _SERVICE, experiment)
        row.due_at = None


def resume(tx: Transaction, caller: Caller, experiment: Experiment, parallel: int | None) -> None:
    """Try again whatever was given up, with this caller's rights. The caller holds beginnings."""
    row = tx.session.get(HostedExperiment, experiment.id)
    if row is None:
        raise Refusal(Code.CONFLICT, "the experiment is external; resume it with `proctor experiment run`")
    declarations.require_open(experiment)
    own = sa.select(sa.func.max(Launch.number)).where(Launch.experiment_id == experiment.id)
    row.resumed_after = tx.session.scalar(own) or 0
    row.token_id, row.parallel, row.due_at = caller.token_id, parallel or row.parallel, tx.now
    for launch in _waiting(tx, experiment):
        launch.token_id = caller.token_id


def abandon(tx: Transaction, caller: Caller, experiment: Experiment, reason: str) -> None:
    """Any experiment. If it is hosted, its agents stop at once. The caller holds beginnings."""
    if tx.session.get(HostedExperiment, experiment.id):
        _stop_agents(tx, experiment)
    declarations.abandon(tx, caller, experiment, reason)


def _waiting(tx: Transaction, experiment: Experiment) -> list[Launch]:
    waiting = sa.select(Launch).where(Launch.experiment_id == experiment.id, launches.IS_WAITING)
    return list(tx.session.scalars(waiting))


def _is_blocked(tx: Transaction, run: Run) -> bool:
    result = compute.current(tx, run)
    return result is not None and BLOCKED_EVALUATION in result.flags


def _crashes(tx: Transaction, ended: list[Run]) -> Run | None:
    """The last of the runs, if it and those that closed just before it all crashed."""
    latest = sorted(ended, key=lambda run: run.closed_at or run.deadline)[-MOST_CRASHES:]
    return latest[-1] if len(latest) == MOST_CRASHES and all(_crashed(tx, run) for run in latest) else None


def _crashed(tx: Transaction, run: Run) -> bool:
    """Most agents exit with an error at the end of their budget, and a small one is soon spent."""
    job = agent_jobs.of_run(tx, run.id)[-1]
    failed_at_once = job.state is JobState.FAILED and job.wall_seconds < QUICK_SECONDS
    return failed_at_once and not budgets.is_spent(tx, run) and not workspaces.artifact_history(tx, run)


def _stop_agents(tx: Transaction, experiment: Experiment) -> None:
    """Nothing that they do can count any more, and their model calls cost money."""
    live = sa.select(Run.id).where(Run.experiment_id == experiment.id, Run.state == RunState.ACTIVE)
    # All are locked before the log is.
    for run in [run_lookup.lock(tx, each) for each in tx.session.scalars(live.order_by(Run.position)).all()]:
        finish.cancel(tx, _SERVICE, run)
