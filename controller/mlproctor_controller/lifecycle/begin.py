"""The rules that stand before a run's clock starts."""

import json
from datetime import timedelta

import sqlalchemy as sa
import structlog

from mlproctor import operations as ops
from mlproctor._admin.experiments import CellState
from mlproctor_catalog.format.task import Task
from mlproctor_controller.auth import tokens
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.experiments import declarations
from mlproctor_controller.hosting import capacity
from mlproctor_controller.jobs import agent_jobs, tiers, workers
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.papers import collections as paper_collections
from mlproctor_controller.papers import search as paper_search
from mlproctor_controller.runs import descriptions, disk_room, quotas, workspaces
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.schemas.worker import Artifact, HostedAgent
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Experiment, HostedRun, Role, Run, TaskVersion
from mlproctor_controller.storage.tables.training import Promotion
from mlproctor_controller.storage.transaction import Transaction, new_id
from mlproctor_controller.tasks import registry, retired, runtimes
from mlproctor_controller.training import promotions, suites
from mlproctor_controller.weights import sets as weight_sets
from mlproctor_scoring.audit.entries import Begun

logger = structlog.get_logger()

# An agent may still read its files and verdicts for this long after its deadline.
RUN_TOKEN_GRACE = timedelta(days=7)


def index_papers(controller: Controller, caller: Caller, task_id: str) -> None:
    """Before `begin` and outside its locks, so that neither the time nor a failure is the run's."""
    caller.require(Role.TEAM)
    registry.require_scope(caller, task_id)
    with controller.read() as tx:
        version = tx.session.scalar(
            sa.select(TaskVersion).where(TaskVersion.task_id == task_id, TaskVersion.current)
        )
        literature = tx.definition(version).literature if version else None
        paper_collections.require_stored(tx, literature)
    try:
        if literature:
            paper_search.prepare(controller.blobs, literature)
    except OSError as error:
        logger.error("could not index papers", task=task_id, cause=repr(error))
        raise Refusal(
            Code.PLATFORM_UNAVAILABLE,
            "the task's papers cannot be indexed, so no clock was started; the service's log has the cause",
        ) from None


def begin(tx: Transaction, caller: Caller, request: ops.Begin) -> ops.BeginReply:
    caller.require(Role.TEAM)
    registry.require_scope(caller, request.task)
    run_lookup.hold_beginnings(tx)
    if request.experiment is None:
        run = _begun_before(tx, caller.team, request)
        run = run or _start(tx, caller, request, registry.current(tx, request.task), caller.team, None)
    else:
        require_ranked(request.purpose)
        experiment = declarations.find(tx, caller, request.experiment)
        declarations.require_hosted_alike(tx, experiment, None)
        run = _begun_before(tx, experiment.team, request) or _join(tx, caller, request, experiment)
    return with_token(tx, caller, run)


def begin_hosted(tx: Transaction, caller: Caller, request: ops.Begin, agent: HostedAgent, worker: str) -> Run:
    """The caller holds beginnings, and has found a free slot on that worker. A refusal comes before any change."""
    if request.experiment is None:
        run = _start(tx, caller, request, registry.current(tx, request.task), caller.team, None, agent=agent)
    else:
        experiment = declarations.find(tx, caller, request.experiment)
        cell = declarations.cell_to_begin(tx, experiment, request.task, request.seed)
        if cell.state(tx) is CellState.LIVE:
            raise Refusal(Code.CONFLICT, f"this task and seed has a live run, {cell.attempts[-1].id}")
        request = as_declared(experiment, request)
        run = _start(tx, caller, request, cell.version, experiment.team, len(cell.attempts) + 1, agent=agent)
    run.node = worker
    agent_jobs.enqueue(tx, run, agent)
    return run


def begin_in_promotion(
    tx: Transaction, caller: Caller, promotion_id: str, wanted: promotions.Trial
) -> ops.BeginReply:
    """As in an experiment, a live run is given again, and only an `infra_failure` is ever repeated."""
    promotion = promotions.find(tx, caller, promotion_id, lock=True)
    cell = promotions.cell_to_begin(tx, promotion, wanted)
    if cell.state(tx) is CellState.LIVE:
        return with_token(tx, caller, cell.attempts[-1])
    entry = promotions.declared(tx, promotion)
    request = ops.Begin(
        task=wanted.task,
        seed=wanted.seed,
        model=entry.model,
        effort=entry.effort,
        purpose=ops.Purpose.PROMOTION,
        suite=entry.suite,
        agent_sha256=entry.agent_sha256,
    )
    run = _start(tx, caller, request, cell.version, promotion.team, None, promotion, entry.kit(wanted.side))
    return with_token(tx, caller, run)


def with_token(tx: Transaction, caller: Caller, run: Run) -> ops.BeginReply:
    if run.hosted:
        raise Refusal(
            Code.FORBIDDEN,
            "the run is hosted, so only its agent has a token of its own; read it with your team's token",
        )
    _, secret = tokens.issue(
        tx,
        Role.RUN,
        run.id,
        scope=[run.id],
        expires_at=max(run.deadline, tx.now) + RUN_TOKEN_GRACE,
        parent_id=caller.token_id,
    )
    return ops.BeginReply(run=run.id, token=secret, deadline=run.deadline)


def require_ranked(purpose: ops.Purpose) -> None:
    if purpose is not ops.Purpose.EXAMINATION:
        raise Refusal(
            Code.BAD_REQUEST,
            f"a {purpose} run is never ranked, so it cannot join an experiment; leave out the purpose or the "
            "experiment",
        )


def require_possible(
    tx: Transaction, caller: Caller, request: ops.Begin, version: TaskVersion, team: str
) -> None:
    """All that stands before a run, except room for it. What waiting may mend is checked last."""
    task = tx.definition(version)
    registry.require_access(tx, caller, task)
    if request.experiment or request.purpose is ops.Purpose.PROMOTION:
        retired.require_unretired(tx, version)
    suites.require_allowed(tx, team, version, request.purpose, request.suite)
    _require_platform(tx, caller, task)
    paper_collections.require_stored(tx, task.literature)
    workers.require_runtime(tx, task)
    _require_hardware(tx, task)


def _begun_before(tx: Transaction, team: str, request: ops.Begin) -> Run | None:
    if request.request_id is None:
        return None
    run = tx.session.scalar(sa.select(Run).where(Run.team == team, Run.request_id == request.request_id))
    asked = (request.task, request.seed, request.experiment, request.purpose, request.suite)
    if run and (run.task_id, run.seed, run.experiment_id, run.purpose, run.suite_id) != asked:
        raise Refusal(
            Code.CONFLICT,
            "this request_id already began a run with another task, seed or experiment, or for another purpose "
            "or suite; use a new one",
        )
    return run


def _join(tx: Transaction, caller: Caller, request: ops.Begin, experiment: Experiment) -> Run:
    """A task and seed that is live gives its run again, which is how an experiment is resumed."""
    cell = declarations.cell_to_begin(tx, experiment, request.task, request.seed)
    declarations.require_same_agent(tx, experiment, request.agent_sha256)
    if cell.state(tx) is CellState.LIVE:
        return cell.attempts[-1]
    request = as_declared(experiment, request)
    return _start(tx, caller, request, cell.version, experiment.team, len(cell.attempts) + 1)


def as_declared(experiment: Experiment, request: ops.Begin) -> ops.Begin:
    profile = json.loads(experiment.profile)
    declared = {name: profile[name] for name in ("model", "effort") if name in profile}
    for name, value in declared.items():
        if getattr(request, name) not in (None, value):
            raise Refusal(
                Code.CONFLICT,
                f"the experiment declared the {name} {quoted(value)}; leave it out, or give the same one",
            )
    return request.model_copy(update=declared)


def _start(
    tx: Transaction,
    caller: Caller,
    request: ops.Begin,
    version: TaskVersion,
    team: str,
    experiment_attempt: int | None,
    promotion: Promotion | None = None,
    kit_sha256: str | None = None,
    agent: HostedAgent | None = None,
) -> Run:
    task = tx.definition(version)
    require_possible(tx, caller, request, version, team)
    _require_capacity(tx, task)
    if agent is None:
        capacity.require_slot_for_external_run(tx, task.tier)
    quotas.require_room(tx, team)
    serving, runtime = workers.serving(tx), runtimes.for_task(tx, task)
    workers.require_worker(tx, task.tier, serving)
    largest_gpu_mib = tiers.largest_gpu_mib(serving, task.tier, runtime)
    room = disk_room.promise(tx, team, (node for node in serving if task.tier in node.pools))
    earlier = sa.select(sa.func.max(Run.attempt)).where(Run.team == team, Run.task_id == task.id)
    run = Run(
        id=new_id("run"),
        team=team,
        request_id=request.request_id,
        disk_room=room,
        task_id=task.id,
        task_sha256=version.sha256,
        pool=task.tier,
        model=request.model,
        effort=request.effort,
        seed=request.seed,
        attempt=(tx.session.scalar(earlier) or 0) + 1,
        experiment_id=request.experiment,
        experiment_attempt=experiment_attempt,
        begun_at=tx.now,
        deadline=tx.after(task.budget.wall_seconds),
        submissions_left=task.budget.submissions,
        purpose=request.purpose,
        suite_id=request.suite,
        promotion_id=promotion.id if promotion else None,
        kit_sha256=kit_sha256,
        weights_sha256=weight_sets.for_new_run(tx, request.experiment, promotion.id if promotion else None),
        agent_id=request.agent_id,
        agent_sha256=request.agent_sha256,
        agent_files_sha256=request.agent_files_sha256,
        lacks_gpu=task.budget.gpu_seconds > 0 and not largest_gpu_mib,
        largest_gpu_mib=largest_gpu_mib,
        runtime=runtime,
        hosted=agent is not None,
    )
    if agent:
        tx.add(HostedRun(run_id=run.id, agent=agent.model_dump(mode="json"), due_at=tx.now))
    run.position = log_entries.record(tx, Begun(**descriptions.identity(tx, run)))
    tx.add(run)
    tx.log_after_commit("run begun", run=run.id, team=team, task=task.id)
    workspaces.start(tx, run, registry.manifest(task.starter))
    given = next((file for file in task.starter if file.path == task.artifact_path), None)
    if given and not task.needs_sample:  # Admission has graded a judged task's starter, but not a table's.
        workspaces.record_artifact(tx, run, Artifact(sha256=given.sha256, size=given.size), None)
    return run


def _require_platform(tx: Transaction, caller: Caller, task: Task) -> None:
    """An agent may hold a team's token, and is not told where a task comes from."""
    if fault := registry.platform_fault(tx, task):
        if caller.role is not Role.OPERATOR:
            fault = "the service has no token for the platform that scores the task; tell the operator"
        raise Refusal(Code.PLATFORM_UNAVAILABLE, f"no clock was started: {fault}")


def _require_hardware(tx: Transaction, task: Task) -> None:
    if tx.settings.allow_small_nodes or not tiers.shortfall(tx, task, workers.serving(tx)):
        return
    if lack := tiers.shortfall(tx, task, tiers.recent_workers(tx, task.tier)):
        raise Refusal(
            Code.PLATFORM_UNAVAILABLE,
            f"{lack}, so no clock was started; the operator can see why in `proctor workers list`, add a "
            "worker, or set PROCTOR_ALLOW_SMALL_NODES",
        )
    raise Refusal(
        Code.NO_CAPACITY,
        f"the workers of the {task.tier} pool that can run the task are drained, unwell or not responding, "
        "so no clock was started; try later",
    )


def _require_capacity(tx: Transaction, task: Task) -> None:
    if run_lookup.live_in(tx, task.tier) >= tx.settings.pool_live_runs:
        raise Refusal(
            Code.NO_CAPACITY,
            f"the {task.tier} pool is at its limit of {tx.settings.pool_live_runs} live runs, so no clock was "
            "started; finish a run or try later",
        )
