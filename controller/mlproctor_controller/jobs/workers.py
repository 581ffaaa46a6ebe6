"""The workers that have reported themselves."""

from collections import Counter
from collections.abc import Callable

import sqlalchemy as sa

from mlproctor._admin.pools import NodeState, NodeView
from mlproctor.operations import JobState, RunState
from mlproctor_catalog.format.protocol import TIER_BUDGETS
from mlproctor_catalog.format.task import Task
from mlproctor_controller import limits
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.jobs import leases, pods, tiers
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.schemas.worker import KUBERNETES, SILENCE_SECONDS, NodeOrders, NodeReport
from mlproctor_controller.storage.lookups import among
from mlproctor_controller.storage.tables import Job, Node, Run
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import runtimes
from mlproctor_scoring.spec import Tier

_LISTED_SECONDS = 86_400
# A dispatcher reports every second. One that stands by must take over well within a lease.
_DISPATCHER_SILENCE_SECONDS = 10
_STATES = sa.select(Run.id, Run.state, Run.node).where(among(Run.id, "runs"))


def report(tx: Transaction, caller: Caller, news: NodeReport) -> NodeOrders:
    for pool in news.pools:
        _require_fit(tx, caller, news, pool)
    described = news.model_dump(exclude={"checkouts"})
    # Locked, so that no claim which began before this report can start a job after it.
    node = tx.session.get(Node, news.name, with_for_update=True)
    if node is None:
        tx.add(node := Node(name=news.name, report=described, seen_at=tx.now))
    elif node.report["boot"] != news.boot:
        was_replaced = news.boot == node.report.get("replaced_boot")
        if news.sandbox == node.report["sandbox"] == KUBERNETES:
            if (was_replaced or not news.takes_jobs) and _is_dispatching(tx, node):
                return NodeOrders(gone_runs=[], stand_by=True)
        elif was_replaced:
            raise name_taken(news.name)
        else:
            _lose_jobs(tx, caller, news.name)
        described["replaced_boot"] = node.report["boot"]
    node.report, node.seen_at, node.token_id = node.report | described, tx.now, caller.token_id
    # Asked for the finished ones, SQLite would go through every run that has ever finished.
    states = tx.session.execute(_STATES, {"runs": news.checkouts})
    gone = [run for run, state, holder in states if state is RunState.FINISHED or holder != news.name]
    jobs = pods.running_on(tx, caller, news.name) if news.sandbox == KUBERNETES else []
    return NodeOrders(gone_runs=gone, jobs=jobs)


def _is_dispatching(tx: Transaction, node: Node) -> bool:
    """Two dispatchers overlap in an upgrade. The newer serves, unless it is unwell or has gone."""
    is_heard = node.seen_at > tx.after(-_DISPATCHER_SILENCE_SECONDS)
    return is_heard and NodeReport.model_validate(node.report).takes_jobs


def name_taken(name: str) -> Refusal:
    return Refusal(
        Code.CONFLICT, f"a newer worker has the name {name}; give each its own PROCTOR_WORKER_NAME"
    )


def serving(tx: Transaction) -> list[NodeReport]:
    return [node for node in _heard(tx) if node.takes_runs]


def _heard(tx: Transaction) -> list[NodeReport]:
    """Those that have reported lately, and are not drained."""
    heard = sa.select(Node.report).where(Node.seen_at > tx.after(-SILENCE_SECONDS), ~Node.draining)
    return list(map(NodeReport.model_validate, tx.session.scalars(heard)))


class NoWorker(Refusal):
    def __init__(self, pool: str, *, may_return: bool) -> None:
        super().__init__(
            Code.NO_CAPACITY,
            f"no worker is serving the {pool} pool, so no clock was started; try later. The operator can see why in "
            "`proctor workers list`",
        )
        self.may_return = may_return
        """One was heard from just now, so it may only be restarting, or be briefly unwell."""


def require_worker(tx: Transaction, pool: str, workers: list[NodeReport]) -> None:
    if not (tx.settings.begin_without_workers or any(pool in node.pools for node in workers)):
        raise NoWorker(pool, may_return=any(pool in node.pools for node in _heard(tx)))


def runtime_fault(tx: Transaction, task: Task, workers: Callable[[], list[NodeReport]]) -> str | None:
    """What keeps the task's jobs from a runtime that opens its files, with the remedy."""
    name = runtimes.named(runtimes.for_task(tx, task))
    if name and not any(task.tier in node.pools and node.runtime_called(name) for node in workers()):
        return f"no worker of the {task.tier} pool has its runtime {quoted(name)}; {runtimes.how_to_provide(name)}"
    return runtimes.unreadable(tx, task)


def require_runtime(tx: Transaction, task: Task) -> None:
    """For `begin`. Waiting would not help, so this is not refused as a lack of capacity."""
    if fault := runtime_fault(tx, task, lambda: serving(tx)):
        raise Refusal(
            Code.PLATFORM_UNAVAILABLE,
            f"the task cannot run until the operator acts, so no clock was started: {fault}",
        )


def listing(tx: Transaction) -> list[NodeView]:
    recent = sa.select(Node).where(Node.seen_at > tx.after(-_LISTED_SECONDS)).order_by(Node.name)
    running = running_jobs(tx)
    return [_view(tx, node, running[node.name]) for node in tx.session.scalars(recent).all()]


def all_unwell(tx: Transaction, pool: str) -> bool:
    """The pool's workers are turning jobs away, for a full disk or a broken engine, and none is serving."""
    states = {node.state for node in listing(tx) if pool in node.pools}
    return NodeState.UNWELL in states and NodeState.SERVING not in states


def drain(tx: Transaction, caller: Caller, name: str, *, draining: bool) -> NodeView:
    """It outlasts the worker's restarts."""
    node = tx.session.get(Node, name)
    if node is None:
        raise Refusal(Code.NOT_FOUND, f"there is no worker {quoted(name)}; `proctor workers list` shows them")
    if node.draining != draining:
        node.draining = draining
        log_entries.intervention(
            tx, caller.name, "drain_worker" if draining else "resume_worker", worker=name
        )
    return _view(tx, node, running_jobs(tx)[name])


def running_jobs(tx: Transaction) -> Counter[str | None]:
    """By the name of their worker. A run's jobs share a slot, and count once."""
    slots = sa.func.count(Job.run_id.distinct())
    counted = sa.select(Job.node, slots).where(Job.state == JobState.RUNNING).group_by(Job.node)
    return Counter(dict(tx.session.execute(counted).all()))


def _view(tx: Transaction, node: Node, running: int) -> NodeView:
    state = NodeState.SERVING
    if node.seen_at <= tx.after(-SILENCE_SECONDS):
        state = NodeState.SILENT
    elif node.report["trouble"]:
        state = NodeState.UNWELL
    elif node.draining or node.report["leaving"]:
        state = NodeState.DRAINING if running else NodeState.DRAINED
    return NodeView.model_validate(
        node.report | {"state": state, "running_jobs": running, "seen_at": node.seen_at}
    )


def _require_fit(tx: Transaction, caller: Caller, news: NodeReport, pool: str) -> None:
    if pool not in tuple(Tier) or not caller.covers(pool):
        raise Refusal(Code.FORBIDDEN, f"this token cannot serve a pool called {quoted(pool)}")
    tier = TIER_BUDGETS[Tier(pool)]
    fits = tiers.fits_pool(news.hardware.cores, news.hardware.memory_bytes, pool)
    disk = ""
    if news.sandbox == KUBERNETES and news.disk_room and news.disk_room < tier.disk_mib * limits.MIB:
        fits, disk = False, f", with {tier.disk_mib} MiB of disk"
    if not (fits or tx.settings.allow_small_nodes):
        raise Refusal(
            Code.FORBIDDEN,
            f"the {pool} pool needs {tier.cores} cores and {tier.memory_mib} MiB{disk}, and {news.name} has less; "
            "use a larger machine, or set PROCTOR_ALLOW_SMALL_NODES",
        )


def _lose_jobs(tx: Transaction, caller: Caller, node: str) -> None:
    """A restarted worker's jobs died with it, so their agents need not wait for the leases to end."""
    running = (
        sa.select(Job).join(Run).where(Job.state == JobState.RUNNING, Job.node == node).order_by(Run.position)
    )
    for job in tx.session.scalars(running).all():
        run = run_lookup.lock(tx, job.run_id)
        tx.session.refresh(job)
        if job.state is JobState.RUNNING and caller.covers(run.pool):
            leases.lose(tx, run, job)
