"""Where another hosted agent could start at once. This only reads, and is exact for a caller who holds beginnings.

A hosted run has its slot from its beginning to its close, whether or not its agent's job has started.
"""

import contextlib
from collections import Counter
from dataclasses import dataclass

import sqlalchemy as sa

from mlproctor.operations import JobState, RunState
from mlproctor_catalog.format.task import Task
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.jobs import placement, tiers, workers
from mlproctor_controller.runs import disk_room, hosted, quotas
from mlproctor_controller.schemas.worker import HostedAgent, NodeReport
from mlproctor_controller.storage.tables import Job, Run
from mlproctor_controller.storage.tables.jobs import IS_UNENDED
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import runtimes

_RUNNING = sa.select(Job.run_id, Job.team, Job.node).where(Job.state == JobState.RUNNING).distinct()
_HOLDING = sa.select(Job.run_id).where(IS_UNENDED, Job.agent, Job.gpu)


@dataclass
class _Worker:
    report: NodeReport
    free_slots: int
    free_gpus: int
    agents: int = 0
    held_gpus: int = 0
    lends_gpu: bool = False
    """An agent on it will want a GPU for its jobs, so one must not be held."""

    def has_gpu_for(self, *, holds: bool) -> bool:
        unheld = len(self.report.gpus) - self.held_gpus
        return self.free_gpus > 0 and unheld > self.lends_gpu if holds else unheld > 0

    def host(self, *, holds_gpu: bool, uses_gpu: bool) -> None:
        self.agents += 1
        self.held_gpus += holds_gpu
        self.lends_gpu |= uses_gpu and not holds_gpu


class Capacity:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        in_use = placement.devices_in_use(tx)
        self._workers = {
            node.name: _Worker(node, node.slots, sum(gpu.uuid not in in_use for gpu in node.gpus))
            for node in workers.serving(tx)
        }
        self.workstations = Counter[str]()
        """By team."""
        self._team_runs, self._pool_runs = Counter[str](), Counter[str]()
        self._external_pools: set[str] = set()
        self._count(set(in_use.values()))

    def find(self, team: str, task: Task, agent: HostedAgent) -> str:
        """A worker's name. The refusal says what there is to wait for."""
        self._require_quota(team, task)
        holds = hosted.holds_gpu(task, agent)
        with_gpu = holds or self._uses_gpu(task)
        fitting = [
            each for each in self._workers.values() if self._fits(each.report, task, agent, with_gpu=with_gpu)
        ]
        if not fitting:
            raise _waits(f"a worker of the {task.tier} pool that can run the task and the agent")
        free = [each for each in fitting if each.free_slots > 0]
        if not free:
            raise _waits(f"a free worker slot in the {task.tier} pool")
        pools = {pool for each in free for pool in each.report.pools}
        kept = set(filter(self._is_last_slot, pools))
        if not (free := [each for each in free if kept.isdisjoint(each.report.pools)]):
            raise _waits(
                f"a free worker slot in the {task.tier} pool (the last one is kept for external runs)"
            )
        if not (free := [each for each in free if not with_gpu or each.has_gpu_for(holds=holds)]):
            raise _waits(f"a GPU in the {task.tier} pool that no other agent holds or needs")
        try:
            disk_room.promise(self._tx, team, ())
        except Refusal:
            raise _waits(
                "room on the service's disk, which this team's runs have helped to fill (the operator can use "
                "`proctor runs prune`)"
            ) from None
        return min(free, key=lambda each: (bool(each.report.gpus), -each.free_slots)).report.name

    def waiting_for(self, team: str, task: Task, agent: HostedAgent) -> str | None:
        try:
            self.find(team, task, agent)
        except Refusal as refusal:
            return str(refusal)
        return None

    def take(self, team: str, task: Task, agent: HostedAgent) -> bool:
        """Count a run as begun, if it could be."""
        with contextlib.suppress(Refusal):
            worker, holds = self._workers[self.find(team, task, agent)], hosted.holds_gpu(task, agent)
            worker.host(holds_gpu=holds, uses_gpu=self._uses_gpu(task))
            worker.free_slots -= 1
            worker.free_gpus -= holds
            self.workstations[team] += 1
            self._team_runs[team] += 1
            self._pool_runs[task.tier] += 1
            return True
        return False

    def slots_and_agents(self, pool: str) -> tuple[int, int]:
        serving = [each for each in self._workers.values() if pool in each.report.pools]
        return sum(each.report.slots for each in serving), sum(each.agents for each in serving)

    def _count(self, on_gpus: set[str]) -> None:
        tx, running = self._tx, set()
        for run_id, team, node in tx.session.execute(_RUNNING):
            running.add(run_id)
            self.workstations[team] += 1
            if worker := self._workers.get(node or ""):
                worker.free_slots -= 1
        holding = set(tx.session.scalars(_HOLDING))
        live = sa.select(Run).where(Run.state == RunState.ACTIVE, Run.deadline > tx.now)
        # Those whose worker has gone come last, and take what room is left.
        for run in sorted(tx.session.scalars(live), key=lambda run: run.node not in self._workers):
            self._team_runs[run.team] += 1
            self._pool_runs[run.pool] += 1
            if not run.hosted:
                self._external_pools.add(run.pool)
                continue
            self.workstations[run.team] += run.id not in running
            home = self._workers.get(run.node or "")
            if worker := home or (None if run.id in running else self._next_home(run)):
                holds = run.id in holding
                worker.host(holds_gpu=holds, uses_gpu=tx.task(run).budget.gpu_seconds > run.gpu_seconds)
                worker.free_slots -= run.id not in running
                worker.free_gpus -= holds and run.id not in on_gpus

    def _next_home(self, run: Run) -> _Worker | None:
        free = (each for each in self._workers.values() if each.free_slots > 0)
        return next((each for each in free if hosted.suits(self._tx, run, each.report)), None)

    def _require_quota(self, team: str, task: Task) -> None:
        quota = quotas.quota(self._tx, team)
        if quota.live_runs and self._team_runs[team] >= quota.live_runs:
            raise _waits(f"room in the team's quota of {quota.live_runs} live runs")
        if quota.running_jobs and self.workstations[team] >= quota.running_jobs:
            raise _waits(f"room in the team's quota of {quota.running_jobs} running jobs")
        if self._pool_runs[task.tier] >= (most := self._tx.settings.pool_live_runs):
            raise _waits(f"room in the {task.tier} pool's limit of {most} live runs")

    def _fits(self, node: NodeReport, task: Task, agent: HostedAgent, *, with_gpu: bool) -> bool:
        tx = self._tx
        return hosted.can_host(node, task, runtimes.for_task(tx, task), agent, with_gpu=with_gpu) and (
            tx.settings.allow_small_nodes or not tiers.shortfall(tx, task, [node])
        )

    def _uses_gpu(self, task: Task) -> bool:
        """Where small machines are allowed, a pool with no GPU runs a task without its GPU time."""
        runtime, reports = runtimes.for_task(self._tx, task), [each.report for each in self._workers.values()]
        return bool(task.budget.gpu_seconds and tiers.largest_gpu_mib(reports, task.tier, runtime))

    def _is_last_slot(self, pool: str) -> bool:
        """Agents keep their slots for hours, while an external run's clock goes on."""
        slots, agents = self.slots_and_agents(pool)
        return slots <= agents + 1 and (slots > 1 or pool in self._external_pools)


def require_slot_for_external_run(tx: Transaction, pool: str) -> None:
    if tx.session.scalar(sa.select(sa.exists().where(Run.state == RunState.ACTIVE, Run.hosted))):
        slots, agents = Capacity(tx).slots_and_agents(pool)
        if 0 < slots <= agents:
            raise Refusal(
                Code.NO_CAPACITY,
                f"hosted agents hold every worker slot of the {pool} pool, so no clock was started; try later",
            )


def _waits(what: str) -> Refusal:
    return Refusal(Code.NO_CAPACITY, what)
