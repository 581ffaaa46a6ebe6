"""Launches: requests for a hosted run, which wait with no clock until a worker has a slot.

create ──▶ waiting ──begin_run──▶ begun
              ├─────cancel──────▶ cancelled
              └─────────────────▶ refused: at its deadline, or for what has changed since it was checked

Whoever changes a launch holds beginnings, so each begins one run at most, and no slot is promised twice.

A run is begun and its agent is queued in one transaction, so nothing about it is kept in memory.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Sequence

import sqlalchemy as sa

from mlproctor import operations as ops
from mlproctor._admin import launches as admin
from mlproctor._admin.experiments import CellState
from mlproctor._admin.launches import LaunchRequest, LaunchState
from mlproctor_catalog.format.task import Task
from mlproctor_controller import limits
from mlproctor_controller.auth import tokens
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.experiments import declarations
from mlproctor_controller.hosting import checks, passed_over
from mlproctor_controller.hosting.capacity import Capacity
from mlproctor_controller.jobs import agent_jobs
from mlproctor_controller.lifecycle import begin
from mlproctor_controller.models import budgets
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.runs import quotas
from mlproctor_controller.schemas.worker import HostedAgent
from mlproctor_controller.storage.tables import Experiment, ExperimentState, Launch, Role, TaskVersion
from mlproctor_controller.storage.transaction import Transaction, new_id
from mlproctor_controller.tasks import registry

IS_WAITING = Launch.state == LaunchState.WAITING
OVERDUE = (
    sa.select(Launch.id)
    .outerjoin(Experiment)
    .where(
        IS_WAITING,
        (Launch.deadline <= sa.bindparam("now", type_=Launch.deadline.type))
        | (Experiment.state != ExperimentState.OPEN),
    )
)
_MOST_AT_ONCE = 50
_ALIKE = 8  # of a team's launches of one task, only the first few are read in each pass


def _next_of_each_kind() -> sa.Select[Launch]:
    place = sa.func.row_number().over(
        partition_by=[Launch.team, Launch.task_sha256, Launch.agent["sha256"].as_string()],
        order_by=Launch.number,
    )
    ranked = sa.select(Launch.number, place.label("place")).where(IS_WAITING).subquery()
    first = sa.select(ranked.c.number).where(ranked.c.place <= _ALIKE)
    return sa.select(Launch).where(Launch.number.in_(first)).order_by(Launch.number)


_NEXT = _next_of_each_kind()


def create(tx: Transaction, caller: Caller, request: LaunchRequest) -> Launch:
    """In an experiment, a task and seed that is waiting or live gives its launch again."""
    caller.require(Role.TEAM)
    registry.require_scope(caller, request.task)
    run_lookup.hold_beginnings(tx)
    experiment = declarations.find(tx, caller, request.experiment) if request.experiment else None
    team = experiment.team if experiment else caller.team
    if earlier := _created_before(tx, team, request):
        return earlier
    if experiment:
        begin.require_ranked(request.purpose)
        agent = declarations.require_hosted_alike(tx, experiment, request.hosting)
        cell = declarations.cell_to_begin(tx, experiment, request.task, request.seed)
        if earlier := _under_way(tx, experiment, cell):
            return earlier
        version = cell.version
    else:
        agent, version = checks.resolve(tx, caller, request.hosting), registry.current(tx, request.task)
        _require_few(tx, team)
    assert agent
    launch = add(tx, caller.token_id, team, version, agent, request)
    _require_possible(tx, caller, launch, version, experiment)
    return launch


def add(
    tx: Transaction,
    token_id: str,
    team: str,
    version: TaskVersion,
    agent: HostedAgent,
    request: LaunchRequest,
) -> Launch:
    """With no check: whatever is wrong is found when its turn comes."""
    quotas.enrol(tx, team)
    launch = Launch(
        id=new_id("launch"),
        team=team,
        token_id=token_id,
        request_id=request.request_id,
        task_sha256=version.sha256,
        task_id=version.task_id,
        seed=request.seed,
        effort=request.effort,
        experiment_id=request.experiment,
        purpose=request.purpose,
        suite_id=request.suite,
        agent=agent.model_dump(mode="json"),
        created_at=tx.now,
        deadline=tx.after(request.wait_seconds),
    )
    tx.add(launch)
    return launch


def find(tx: Transaction, caller: Caller, launch_id: str) -> Launch:
    launch = tx.session.scalar(sa.select(Launch).where(Launch.id == launch_id, *visible_to(caller)))
    if launch is None:
        raise Refusal(Code.NOT_FOUND, f"there is no launch {quoted(launch_id)} that this token can use")
    return launch


def listing(
    tx: Transaction, caller: Caller, experiment: str | None, run: str | None, before: str | None, most: int
) -> list[Launch]:
    """Newest first."""
    query = sa.select(Launch).where(*visible_to(caller)).order_by(Launch.number.desc()).limit(most)
    if experiment:
        query = query.where(Launch.experiment_id == experiment)
    if run:
        query = query.where(Launch.run_id == run)
    if before:
        query = query.where(Launch.number < find(tx, caller, before).number)
    return list(tx.session.scalars(query))


def cancel(tx: Transaction, caller: Caller, launch_id: str) -> Launch:
    run_lookup.hold_beginnings(tx)
    launch = find(tx, caller, launch_id)
    if launch.state is LaunchState.WAITING:
        launch.state, launch.refusal = LaunchState.CANCELLED, f"it was cancelled by {caller.name}"
    return launch


def views(tx: Transaction, launches: Sequence[Launch]) -> list[admin.Launch]:
    reasons = waiting_for(tx, launches)
    return [
        admin.Launch(
            id=launch.id,
            state=launch.state,
            team=launch.team,
            task=launch.task_id,
            seed=launch.seed,
            experiment=launch.experiment_id,
            hosting=checks.asked_for(_agent(launch)),
            agent_sha256=launch.agent["sha256"],
            created_at=launch.created_at,
            deadline=launch.deadline,
            waiting_for=reasons.get(launch),
            run=launch.run_id,
            jobs=[job.id for job in agent_jobs.of_run(tx, launch.run_id)] if launch.run_id else [],
            refusal=launch.refusal,
        )
        for launch in launches
    ]


def waiting_for(tx: Transaction, launches: Sequence[Launch]) -> dict[Launch, str]:
    """For those of them that are waiting."""
    if not (waiting := [launch for launch in launches if launch.state is LaunchState.WAITING]):
        return {}
    capacity = Capacity(tx)
    return {
        each: capacity.waiting_for(each.team, _task(tx, each), _agent(each))
        or passed_over.waiting_for(tx, each)
        for each in waiting
    }


def ready(tx: Transaction) -> tuple[list[str], dict[str, str]]:
    """Those that could begin now, in order, and the reasons to note for those that could not.

    As with jobs, the team with the fewest workstations goes first.
    """
    by_team: dict[str, deque[Launch]] = defaultdict(deque)
    for launch in tx.session.scalars(_NEXT):
        by_team[launch.team].append(launch)
    if not by_team:
        return [], {}
    capacity, chosen, reasons = Capacity(tx), list[str](), dict[str, str]()
    teams = sorted((capacity.workstations[name], quotas.find(tx, name).turn, name) for name in by_team)
    last_turn = max(turn for _, turn, _ in teams)
    while teams and len(chosen) < _MOST_AT_ONCE:
        _, turn, name = heapq.heappop(teams)
        launch = by_team[name].popleft()
        task, agent = _task(tx, launch), _agent(launch)
        if reason := capacity.waiting_for(name, task, agent):
            if passed_over.is_news(tx, launch, reason):
                reasons[launch.id] = reason
        elif capacity.take(name, task, agent):
            chosen.append(launch.id)
            turn = last_turn + len(chosen)
        if by_team[name]:
            heapq.heappush(teams, (capacity.workstations[name], turn, name))
    return chosen, reasons


def begin_run(tx: Transaction, launch_id: str) -> None:
    """Begin its run and queue its agent, unless another controller has, or has taken the slot."""
    launch = _still_waiting(tx, launch_id)
    if launch is None:
        return
    agent = _agent(launch)
    try:
        worker = Capacity(tx).find(launch.team, _task(tx, launch), agent)
        caller = tokens.acting_later(tx, launch.token_id)
        model = checks.model_of(tx, caller, agent)
        run = begin.begin_hosted(tx, caller, _as_begin(launch), agent, worker)
    except Refusal as refusal:
        if refusal.code is not Code.NO_CAPACITY:
            launch.state, launch.refusal = LaunchState.REFUSED, f"it could not begin: {refusal}"
        elif passed_over.is_news(tx, launch, reason := f"room ({refusal})"):
            passed_over.note(tx, launch_id, reason)
        return
    if model:
        budgets.open(tx, run, model, agent.limits)
    launch.state, launch.run_id = LaunchState.BEGUN, run.id


def drop_if_overdue(tx: Transaction, launch_id: str) -> None:
    _still_waiting(tx, launch_id)


def _still_waiting(tx: Transaction, launch_id: str) -> Launch | None:
    """Takes the lock, and ends a launch that may wait no longer."""
    run_lookup.hold_beginnings(tx)
    launch = tx.session.scalars(sa.select(Launch).where(Launch.id == launch_id)).one()
    if launch.state is not LaunchState.WAITING:
        return None
    experiment = tx.session.get(Experiment, launch.experiment_id) if launch.experiment_id else None
    if experiment and experiment.state is not ExperimentState.OPEN:
        launch.state, launch.refusal = LaunchState.CANCELLED, f"its experiment was {experiment.state}"
    elif launch.deadline <= tx.now:
        launch.refusal = f"it timed out waiting for {waiting_for(tx, [launch])[launch]}"
        launch.state = LaunchState.REFUSED
    return launch if launch.state is LaunchState.WAITING else None


def _require_possible(
    tx: Transaction, caller: Caller, launch: Launch, version: TaskVersion, experiment: Experiment | None
) -> None:
    request = begin.as_declared(experiment, _as_begin(launch)) if experiment else _as_begin(launch)
    checks.model_of(tx, caller, _agent(launch))
    try:
        begin.require_possible(tx, caller, request, version, launch.team)
    except Refusal as refusal:
        if refusal.code is not Code.NO_CAPACITY:
            raise
    if fault := checks.worker_fault(tx, tx.definition(version), _agent(launch)):
        raise Refusal(Code.PLATFORM_UNAVAILABLE, f"no clock was started: {fault}")


def _created_before(tx: Transaction, team: str, request: LaunchRequest) -> Launch | None:
    if request.request_id is None:
        return None
    same = sa.select(Launch).where(Launch.team == team, Launch.request_id == request.request_id)
    launch = tx.session.scalar(same)
    asked = (request.task, request.seed, request.experiment, request.purpose, request.suite)
    if launch and (
        (launch.task_id, launch.seed, launch.experiment_id, launch.purpose, launch.suite_id) != asked
        or checks.asked_for(_agent(launch)) != request.hosting
    ):
        raise Refusal(Code.CONFLICT, "this request_id was already used for a different launch; use a new one")
    return launch


def _under_way(tx: Transaction, experiment: Experiment, cell: declarations.Cell) -> Launch | None:
    if cell.state(tx) is CellState.LIVE:
        return tx.session.scalar(sa.select(Launch).where(Launch.run_id == cell.attempts[-1].id))
    same = (
        Launch.experiment_id == experiment.id,
        Launch.task_id == cell.version.task_id,
        Launch.seed == cell.seed,
    )
    return tx.session.scalar(sa.select(Launch).where(*same, IS_WAITING))


def _require_few(tx: Transaction, team: str) -> None:
    own = sa.select(sa.func.count()).where(IS_WAITING, Launch.team == team, Launch.experiment_id.is_(None))
    if tx.session.scalars(own).one() >= limits.WAITING_LAUNCHES:
        raise Refusal(
            Code.NO_CAPACITY,
            f"the team has {limits.WAITING_LAUNCHES} launches waiting; wait for some to begin, or cancel them",
        )


def visible_to(caller: Caller) -> list[sa.ColumnElement[bool]]:
    own = [Launch.team == caller.name] if caller.role is Role.TEAM else []
    return own + ([] if caller.scope is None else [Launch.task_id.in_(caller.scope)])


def _as_begin(launch: Launch) -> ops.Begin:
    agent = _agent(launch)
    return ops.Begin(
        task=launch.task_id,
        seed=launch.seed,
        model=agent.model,
        effort=launch.effort,
        experiment=launch.experiment_id,
        purpose=launch.purpose,
        suite=launch.suite_id,
        agent_id=agent.spec.id,
        agent_sha256=agent.sha256,
        agent_files_sha256=agent.manifest_sha256,
    )


def _agent(launch: Launch) -> HostedAgent:
    return HostedAgent.model_validate(launch.agent)


def _task(tx: Transaction, launch: Launch) -> Task:
    return tx.definition(tx.session.get_one(TaskVersion, launch.task_sha256))
