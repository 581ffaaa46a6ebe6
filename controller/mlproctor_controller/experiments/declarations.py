"""Experiments: declared before any run, so that no run can be dropped or repeated unseen."""

import json
from collections import Counter
from dataclasses import dataclass, field

import sqlalchemy as sa

from mlproctor._admin.experiments import DEFAULT_PARALLEL, CellState, Declaration, Plan
from mlproctor._admin.hosting import Hosting
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.experiments import plans
from mlproctor_controller.hosting import checks
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.results import compute
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.schemas.worker import HostedAgent
from mlproctor_controller.storage.tables import (
    Experiment,
    ExperimentState,
    ExperimentTask,
    HostedExperiment,
    Role,
    Run,
    TaskVersion,
)
from mlproctor_controller.storage.transaction import Transaction, new_id
from mlproctor_controller.tasks import registry, retired, runtimes
from mlproctor_scoring.aggregate import RunStatus
from mlproctor_scoring.audit.entries import Declared, DeclaredHosting, DeclaredTask, Kind
from mlproctor_scoring.canonical import canonical_json, canonical_sha256


@dataclass
class Cell:
    """One task and seed, with its runs in order."""

    version: TaskVersion
    seed: int
    attempts: list[Run] = field(default_factory=list)

    def state(self, tx: Transaction) -> CellState:
        result = compute.current(tx, self.attempts[-1]) if self.attempts else None
        if self.attempts and result is None:
            return CellState.LIVE
        if self.version.withdrawn:
            return CellState.WITHDRAWN
        if result is None:
            return CellState.NOT_STARTED
        return CellState.NEEDS_RERUN if result.status is RunStatus.INFRA_FAILURE else CellState.DONE

    def require_unresolved(self, tx: Transaction) -> None:
        state = self.state(tx)
        if state is CellState.WITHDRAWN:
            raise Refusal(
                Code.CONFLICT, f"the task {quoted(self.version.task_id)} was withdrawn, and no longer counts"
            )
        if state is CellState.DONE:
            raise Refusal(
                Code.CONFLICT,
                f"this task and seed already has a result, in {self.attempts[-1].id}; only an infra_failure "
                "can be rerun",
            )


def declare(tx: Transaction, caller: Caller, declaration: Declaration) -> Experiment:
    run_lookup.hold_beginnings(tx)
    if earlier := _declared_before(tx, caller, declaration):
        return earlier
    versions, faults = plans.roster_of(tx, caller, declaration)
    agent, hosting_faults = plans.agent_of(tx, caller, declaration, versions)
    if faults := faults + hosting_faults:
        raise Refusal(Code.BAD_REQUEST, "the experiment cannot be declared: " + "; ".join(faults[:10]))
    roster = [tx.definition(version) for version in versions]
    entry = Declared(
        at=log_entries.timestamp(tx.now),
        experiment=declaration.id or new_id("exp"),
        team=caller.team,
        system_id=declaration.system,
        profile_manifest_sha256=canonical_sha256(declaration.profile),
        protocol_sha256=plans.protocol_of(roster),
        track=roster[0].track,
        tasks=[
            DeclaredTask(
                id=task.id,
                tier=task.tier,
                track=task.track,
                test_set_id=task.test_set_id,
                task_sha256=version.sha256,
                snapshot_sha256=version.snapshot_sha256,
                protocol_sha256=registry.protocol(task),
            )
            for version, task in zip(versions, roster, strict=True)
        ],
        seeds=declaration.seeds,
        runtimes={task.id: runtimes.hashes(tx, task) for task in roster},
        gpu_runtimes={task.id: found for task in roster if (found := runtimes.gpu_hashes(tx, task))},
        hosting=agent and logged_hosting(agent),
        earlier_experiments=tx.session.scalars(
            sa.select(sa.func.count()).where(Experiment.team == caller.team)
        ).one(),
    )
    experiment = Experiment(
        id=entry.experiment,
        team=entry.team,
        system_id=entry.system_id,
        profile=canonical_json(declaration.profile),
        position=log_entries.record(tx, entry),
    )
    tx.add(experiment)
    tx.session.add_all(
        ExperimentTask(experiment_id=experiment.id, task_sha256=each.sha256) for each in versions
    )
    if agent:
        tx.add(
            HostedExperiment(
                experiment_id=experiment.id,
                agent=agent.model_dump(mode="json"),
                parallel=declaration.parallel or DEFAULT_PARALLEL,
                token_id=caller.token_id,
                due_at=tx.now,
            )
        )
    return experiment


def logged_hosting(agent: HostedAgent) -> DeclaredHosting:
    limits = agent.limits
    return DeclaredHosting(
        agent_id=agent.spec.id,
        agent_sha256=agent.sha256,
        model=agent.model,
        max_cost=None if limits.max_cost is None else repr(limits.max_cost),
        max_tokens=limits.max_tokens,
        max_steps=limits.max_steps,
    )


def hosted_agent(tx: Transaction, experiment: Experiment) -> HostedAgent | None:
    """What each of its runs gets, if it is hosted."""
    row = tx.session.get(HostedExperiment, experiment.id)
    return HostedAgent.model_validate(row.agent) if row else None


def require_hosted_alike(
    tx: Transaction, experiment: Experiment, hosting: Hosting | None
) -> HostedAgent | None:
    """An experiment's runs are all hosted, with the same version of the agent, model and limits, or none is."""
    agent = hosted_agent(tx, experiment)
    if hosting == (agent and checks.asked_for(agent)):
        return agent
    if agent is None:
        fault = "is external, so it takes no hosted run; use `begin`, or declare another with `hosting`"
    elif hosting is None:
        fault = "is hosted, so the service begins its runs itself; follow it with `proctor experiment show`"
    else:
        fault = "was declared with another agent, model or limits; give the same ones, or declare another"
    raise Refusal(Code.CONFLICT, f"the experiment {fault}")


def declared(tx: Transaction, experiment: Experiment) -> Declared:
    """The log is where a declaration is kept, so there is no other copy that could be changed."""
    return log_entries.read(tx, Declared, experiment.position)


def find(tx: Transaction, caller: Caller, experiment_id: str, *, lock: bool = False) -> Experiment:
    if lock:
        run_lookup.hold_beginnings(tx)
    experiment = tx.session.get(Experiment, experiment_id)
    if experiment is None or not _sees(tx, caller, experiment):
        raise Refusal(
            Code.NOT_FOUND,
            f"there is no experiment {quoted(experiment_id)} that this token can use; see `proctor experiment list`",
        )
    return experiment


def visible_to(caller: Caller) -> list[sa.ColumnElement[bool]]:
    """For a team, an auditor or an operator."""
    own = [Experiment.team == caller.name] if caller.role is Role.TEAM else []
    if caller.scope is not None:
        beyond = sa.select(ExperimentTask.experiment_id).join(TaskVersion)
        own.append(Experiment.id.not_in(beyond.where(TaskVersion.task_id.not_in(caller.scope))))
    return own


def listing(tx: Transaction, caller: Caller, before: str | None, most: int) -> list[Experiment]:
    """Newest first, whatever became of them."""
    query = sa.select(Experiment).where(*visible_to(caller)).order_by(Experiment.position.desc()).limit(most)
    if before:
        query = query.where(Experiment.position < find(tx, caller, before).position)
    return list(tx.session.scalars(query))


def cells(tx: Transaction, experiment: Experiment) -> list[Cell]:
    entry = declared(tx, experiment)
    grid = {
        (task.id, seed): Cell(tx.session.get_one(TaskVersion, task.task_sha256), seed)
        for task in entry.tasks
        for seed in entry.seeds
    }
    for run in all_runs(tx, experiment):
        grid[run.task_id, run.seed].attempts.append(run)
    return list(grid.values())


def all_runs(tx: Transaction, experiment: Experiment) -> list[Run]:
    """In the order in which they were begun."""
    return list(
        tx.session.scalars(sa.select(Run).where(Run.experiment_id == experiment.id).order_by(Run.position))
    )


def first_with_agent(tx: Transaction, experiment: Experiment) -> Run | None:
    """The run whose agent is the experiment's."""
    named = sa.select(Run).where(Run.experiment_id == experiment.id, Run.agent_sha256.is_not(None))
    return tx.session.scalar(named.order_by(Run.position).limit(1))


def require_same_agent(tx: Transaction, experiment: Experiment, sha256: str | None) -> None:
    """A run that names no agent may join, and the report then counts it apart."""
    first = first_with_agent(tx, experiment) if sha256 else None
    if first and first.agent_sha256 != sha256:
        raise Refusal(
            Code.CONFLICT,
            f"the experiment was begun with another agent or other options, in {first.id}; give the same ones, or "
            "declare another experiment",
        )


def cell_to_begin(tx: Transaction, experiment: Experiment, task_id: str, seed: int) -> Cell:
    """The cell, if it is live or may have a run: its first, or one after an `infra_failure`."""
    require_open(experiment)
    entry = declared(tx, experiment)
    task = next((task for task in entry.tasks if task.id == task_id), None)
    if task is None or seed not in entry.seeds:
        raise Refusal(
            Code.CONFLICT, f"the experiment did not declare the task {quoted(task_id)} with seed {seed}"
        )
    same = sa.select(Run).where(Run.experiment_id == experiment.id, Run.task_id == task_id, Run.seed == seed)
    attempts = list(tx.session.scalars(same.order_by(Run.position)))
    cell = Cell(tx.session.get_one(TaskVersion, task.task_sha256), seed, attempts)
    cell.require_unresolved(tx)
    return cell


def require_retryable(tx: Transaction, run: Run) -> None:
    """A retry would give a second result to a task and seed that a rerun has taken over."""
    if run.experiment_id or run.promotion_id:
        later = sa.select(Run.id).where(
            Run.experiment_id == run.experiment_id,
            Run.promotion_id == run.promotion_id,
            Run.kit_sha256 == run.kit_sha256,
            Run.task_id == run.task_id,
            Run.seed == run.seed,
            Run.position > run.position,
        )
        if rerun := tx.session.scalar(later.limit(1)):
            raise Refusal(Code.CONFLICT, f"the run was rerun as {rerun}, and that is the one that counts")
    if (
        run.experiment_id
        and tx.session.get_one(Experiment, run.experiment_id).state is ExperimentState.CLOSED
    ):
        raise Refusal(Code.CONFLICT, "the run's experiment is closed")


def remaining_plan(tx: Transaction, caller: Caller, experiment: Experiment) -> Plan:
    to_begin = (CellState.NOT_STARTED, CellState.NEEDS_RERUN)
    wanted = Counter(cell.version for cell in cells(tx, experiment) if cell.state(tx) in to_begin)
    blockers = [] if experiment.state is ExperimentState.OPEN else [f"the experiment is {experiment.state}"]
    for version in wanted:
        if caller.role is Role.TEAM and not registry.is_open_to(tx, experiment.team, tx.definition(version)):
            blockers.append(f"{quoted(version.task_id)}: {registry.NEEDS_GRANT}")
        if fault := retired.why_unranked(tx, version):
            blockers.append(fault)
    if agent := hosted_agent(tx, experiment):
        blockers += plans.worker_faults(tx, list(wanted), agent)
    return plans.plan(tx, wanted, declared(tx, experiment).protocol_sha256, blockers, agent)


def abandon(tx: Transaction, caller: Caller, experiment: Experiment, reason: str) -> None:
    """It takes no more runs and is never ranked, but stays listed with all that it had."""
    if experiment.state is ExperimentState.ABANDONED:
        return
    require_open(experiment)
    experiment.state = ExperimentState.ABANDONED
    experiment.ended_at = tx.now
    experiment.reason = reason
    log_entries.append(tx, Kind.EXPERIMENT_ABANDONED, experiment=experiment.id, by=caller.name, reason=reason)


def require_open(experiment: Experiment) -> None:
    if experiment.state is not ExperimentState.OPEN:
        raise Refusal(Code.CONFLICT, f"the experiment is {experiment.state}; declare another")


def _sees(tx: Transaction, caller: Caller, experiment: Experiment) -> bool:
    if caller.role is not Role.TEAM:
        return caller.role in (Role.OPERATOR, Role.AUDITOR)
    return experiment.team == caller.name and all(
        caller.covers(task.id) for task in declared(tx, experiment).tasks
    )


def _declared_before(tx: Transaction, caller: Caller, declaration: Declaration) -> Experiment | None:
    """Repeating a declaration under its id is safe."""
    earlier = tx.session.get(Experiment, declaration.id) if declaration.id else None
    if earlier is None:
        return None
    entry = declared(tx, earlier)
    was = (
        entry.team,
        entry.system_id,
        [task.id for task in entry.tasks],
        entry.seeds,
        json.loads(earlier.profile),
    )
    asked = (caller.team, declaration.system, declaration.tasks, declaration.seeds, declaration.profile)
    same = was == asked and declaration.protocol_sha256 in (None, entry.protocol_sha256)
    same = same and _hosts_the_same(tx, caller, earlier, declaration.hosting)
    if not same or not _sees(tx, caller, earlier):
        raise Refusal(Code.CONFLICT, f"the id {earlier.id} is taken by another declaration; choose another")
    return earlier


def _hosts_the_same(tx: Transaction, caller: Caller, earlier: Experiment, hosting: Hosting | None) -> bool:
    """An agent that has been changed since is another system, though its name is the same."""
    agent = hosted_agent(tx, earlier)
    if agent is None or hosting is None:
        return agent is None and hosting is None
    return hosting == checks.asked_for(agent) and checks.resolve(tx, caller, hosting).sha256 == agent.sha256
