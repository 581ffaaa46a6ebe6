"""Which waiting job goes to which worker. This only reads: `scheduling.claim` checks each choice again, under locks.

A run's workstation takes a slot, and a place in its team's quota, while any of its jobs runs. The run's other jobs
then go to that worker alone, and need neither. An idle run's next job goes back there if it can. A hosted agent's
job goes before all others, since its run was begun on the promise of a slot.
"""

import functools
import heapq
import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import aliased

from mlproctor._admin.pools import Gpu
from mlproctor.operations import JobState
from mlproctor_controller.runs import hosted
from mlproctor_controller.schemas.worker import SILENCE_SECONDS, NodeReport
from mlproctor_controller.storage.lookups import among
from mlproctor_controller.storage.tables import Job, Node, Run, Team
from mlproctor_controller.storage.transaction import Transaction

RESERVED_SECONDS = 1
"""How long a job is kept for the worker that suits it best, which may be asking at another gateway, or dead.
A gateway cannot see the polls that others hold, so it goes by the clock. This is less than a wait that is lost time."""
_ALIKE = 64  # of a team's jobs that need the same, only the first few are read


class Waiting(NamedTuple):
    id: str
    run_id: str
    team: str
    pool: str
    gpu: bool
    gpu_memory_mib: int
    runtime: str | None
    due_at: datetime
    agent: bool
    home: str | None
    """The worker that holds its run's workstation."""
    bound_to: str | None
    """The worker on which its run has a running job."""


def _waiting() -> sa.Select[*tuple[Any, ...]]:
    def of_run(
        column: sa.SQLColumnExpression[Any], run_id: sa.SQLColumnExpression[str]
    ) -> sa.ScalarSelect[Any]:
        """Not a join, for which PostgreSQL may read every run if it remembers a long queue."""
        return sa.select(column).where(Run.id == run_id).scalar_subquery()

    sibling = aliased(Job)
    bound_to = sa.select(sibling.node).where(sibling.run_id == Job.run_id, sibling.state == JobState.RUNNING)
    offered = (
        sa.select(
            *(Job.id, Job.run_id, Job.team, Job.queue, Job.gpu, Job.gpu_memory_mib, Job.runtime, Job.due_at),
            *(Job.agent, Job.number, bound_to.limit(1).scalar_subquery().label("bound_to")),
        )
        .where(Job.state == JobState.QUEUED, Job.due_at.is_not(None))
        .where(of_run(Run.deadline, Job.run_id) > sa.bindparam("now"))
        .subquery()
    )
    job = offered.c
    needs = [job.team, job.queue, job.gpu_memory_mib, job.runtime, job.agent]
    place = sa.func.row_number().over(
        partition_by=[*needs, sa.case((job.bound_to.is_not(None), job.run_id))],
        order_by=[job.due_at, job.number],
    )
    first = sa.select(offered, place.label("place")).subquery().c
    columns = {**first, "pool": of_run(Run.pool, first.run_id), "home": of_run(Run.node, first.run_id)}
    return (
        sa.select(*(columns[name] for name in Waiting._fields))
        .where(first.place <= _ALIKE)
        .order_by(first.agent.desc(), first.due_at, first.number)
    )


_RUNNING = Job.state == JobState.RUNNING
_RUNS = sa.func.count(Job.run_id.distinct())
_WAITING = _waiting()
_WORKERS = sa.select(
    Node.name,
    sa.cast(Node.report, sa.Text),
    Node.draining,
    Node.seen_at > sa.bindparam("heard_since"),
    sa.select(_RUNS).where(_RUNNING, Job.node == Node.name).scalar_subquery(),
)
_NAMED_WORKERS = _WORKERS.where(among(Node.name, "names"))
_LIVE_WORKERS = _WORKERS.where((Node.seen_at > sa.bindparam("heard_since")) | among(Node.name, "names"))
_DEVICES = sa.select(Job.gpu_uuid, Job.run_id).where(_RUNNING, Job.gpu)
# Counting a large team's runs is slow. For a team that waits alone, only a quota makes them matter.
_TEAMS = sa.select(
    Team.name,
    Team.turn,
    Team.running_jobs,
    sa.case(
        (
            sa.or_(sa.bindparam("count", type_=sa.Boolean), Team.running_jobs.is_not(None)),
            sa.select(_RUNS).where(_RUNNING, Job.team == Team.name).scalar_subquery(),
        ),
        else_=0,
    ),
).where(among(Team.name, "names"))

parsed_report = functools.lru_cache(maxsize=4096)(NodeReport.model_validate_json)


def waiting(tx: Transaction) -> list[Waiting]:
    return list(map(Waiting._make, tx.session.connection().execute(_WAITING, {"now": tx.now})))


def deal(tx: Transaction, asking: Collection[str], jobs: list[Waiting]) -> dict[str, str]:
    """The id of one of these jobs for each of these workers that can have one now."""
    return _Round(tx, asking, jobs).play() if jobs else {}


def devices_in_use(tx: Transaction) -> dict[str | None, str]:
    """The run that has each, by UUID. Two workers on one machine may report the same device."""
    return dict(tx.session.connection().execute(_DEVICES).all())


def device_for(run_id: str, memory_mib: int, node: NodeReport, in_use: dict[str | None, str]) -> Gpu | None:
    """A run has one device at a time: the one that it is using, or else the smallest free one that is large enough."""
    user = run_id if run_id in in_use.values() else None
    fitting = (gpu for gpu in node.gpus if in_use.get(gpu.uuid) == user and gpu.memory_mib >= memory_mib)
    return min(fitting, key=lambda gpu: gpu.memory_mib, default=None)


def has_runtime(job: Job | Waiting, pool: str, workers: Iterable[NodeReport]) -> bool:
    """Whether any of them that is meant for the job has its runtime. If none has, the job is ended as lost."""
    return any(
        pool in node.pools and (node.gpus or not job.gpu) and node.runtime_called(job.runtime)
        for node in workers
    )


@dataclass(eq=False)
class _Worker:
    report: NodeReport
    is_serving: bool
    free_slots: int


@dataclass(order=True)
class _Team:
    """They sort by whose turn it is: the one with the fewest workstations, and then the one served longest ago."""

    has_no_agent_next: bool
    running: int
    turn: int
    name: str
    quota: float = field(compare=False)
    jobs: deque[Waiting] = field(compare=False)
    was_at_quota: bool | None = field(default=None, compare=False)


class _Round:
    """Deals the waiting jobs out in turn. A job that is kept for a worker which is not asking uses up its room too."""

    def __init__(self, tx: Transaction, asking: Collection[str], waiting: list[Waiting]) -> None:
        self._tx, self._asking, self._waiting = tx, asking, waiting
        self._matched: dict[str, str] = {}
        self._expected = Counter(job.home for job in waiting if not job.bound_to)
        # Most jobs go where their run is, so the other workers are read only if one does not.
        self._homes = self._read(_NAMED_WORKERS, {job.bound_to or job.home or "" for job in waiting})

    def play(self) -> dict[str, str]:
        idle: dict[str, deque[Waiting]] = defaultdict(deque)
        for job in self._waiting:
            if job.bound_to is None:
                idle[job.team].append(job)
            elif (worker := self._homes.get(job.bound_to)) and self._can_join(job, worker.report):
                self._give(job, worker.report)
        if idle:
            self._take_turns(idle)
        return self._matched

    def _can_join(self, job: Waiting, node: NodeReport) -> bool:
        return node.takes_jobs and self._can_run(job, node)

    def _take_turns(self, jobs: dict[str, deque[Waiting]]) -> None:
        default = self._tx.settings.team_running_jobs or math.inf
        teams = sorted(
            _Team(not jobs[name][0].agent, running, turn, name, quota or default, jobs[name])
            for name, turn, quota, running in self._tx.session.connection().execute(
                _TEAMS, {"names": list(jobs), "count": len(jobs) > 1 or default < math.inf}
            )
        )
        turn, placed = max(team.turn for team in teams), set()
        while teams and len(self._matched) < len(self._asking):
            team = heapq.heappop(teams)
            if not team.jobs or team.running >= team.quota:
                continue
            job = team.jobs.popleft()
            if job.run_id not in placed and (worker := self._worker_for(job, team)):
                self._give(job, worker.report)
                placed.add(job.run_id)
                worker.free_slots -= 1
                turn += 1
                team.running, team.turn = team.running + 1, turn
            self._expected[job.home] -= 1
            team.has_no_agent_next = not (team.jobs and team.jobs[0].agent)
            heapq.heappush(teams, team)

    def _give(self, job: Waiting, node: NodeReport) -> None:
        if job.gpu and (device := device_for(job.run_id, job.gpu_memory_mib, node, self._devices)):
            self._devices[device.uuid] = job.run_id
        if node.name in self._asking:
            self._matched.setdefault(node.name, job.id)

    def _worker_for(self, job: Waiting, team: _Team) -> _Worker | None:
        home = self._homes.get(job.home or "")
        is_fit = home and self._has_room(job, home) and home.report.runtime_called(job.runtime)
        if is_fit and (job.home in self._asking or self._is_reserved(job, team)):
            return home
        able = [worker for worker in self._with_free_slots if self._has_room(job, worker)]
        if able and has_runtime(job, job.pool, (worker.report for worker in self._serving)):
            able = [worker for worker in able if worker.report.runtime_called(job.runtime)]
        here = [worker for worker in able if worker.report.name in self._asking]
        if not here:
            return None
        with_gpu = [worker for worker in able if worker.report.gpus]
        wants_gpu = bool(with_gpu) and self._has_gpu_time(job)
        if wants_gpu and not any(worker.report.gpus for worker in here) and self._is_reserved(job, team):
            return with_gpu[0]
        return min(
            here,
            key=lambda worker: (
                bool(worker.report.gpus) is not wants_gpu,
                worker.free_slots <= self._expected[worker.report.name],
                worker.report.name in self._matched,
                -worker.free_slots,
            ),
        )

    def _has_room(self, job: Waiting, worker: _Worker) -> bool:
        return (
            worker.is_serving
            and worker.free_slots > 0
            and job.pool in worker.report.pools
            and self._can_run(job, worker.report)
        )

    def _can_run(self, job: Waiting, node: NodeReport) -> bool:
        return self._has_device(job, node) and (
            not job.agent or hosted.suits(self._tx, self._tx.session.get_one(Run, job.run_id), node)
        )

    def _has_device(self, job: Waiting, node: NodeReport) -> bool:
        return not job.gpu or bool(
            node.gpus and device_for(job.run_id, job.gpu_memory_mib, node, self._devices)
        )

    def _has_gpu_time(self, job: Waiting) -> bool:
        run = self._tx.session.get_one(Run, job.run_id)
        return job.gpu or run.gpu_seconds < self._tx.task(run).budget.gpu_seconds

    def _is_reserved(self, job: Waiting, team: _Team) -> bool:
        """For a moment after it could first have started."""
        if abs((self._tx.now - job.due_at).total_seconds()) < RESERVED_SECONDS:  # the clock may step back
            return True
        if team.was_at_quota is None:
            team.was_at_quota = team.quota < math.inf and self._recent_runs(team) >= team.quota
        return team.was_at_quota

    def _recent_runs(self, team: _Team) -> int:
        runs = sa.select(Job.run_id).where(Job.team == team.name)
        just_ended = Job.ended_at.between(self._tx.after(-RESERVED_SECONDS), self._tx.now)
        recent = sa.union(runs.where(_RUNNING), runs.where(just_ended, Job.started_at.is_not(None)))
        return len(self._tx.session.execute(recent).all())

    @functools.cached_property
    def _devices(self) -> dict[str | None, str]:
        return devices_in_use(self._tx)

    @functools.cached_property
    def _serving(self) -> list[_Worker]:
        everyone = self._read(_LIVE_WORKERS, self._asking) | self._homes
        return [worker for worker in everyone.values() if worker.is_serving]

    @functools.cached_property
    def _with_free_slots(self) -> list[_Worker]:
        return [worker for worker in self._serving if worker.free_slots > 0]

    def _read(self, query: sa.Select[*tuple[Any, ...]], names: Collection[str]) -> dict[str, _Worker]:
        wanted = {"names": list(names), "heard_since": self._tx.after(-SILENCE_SECONDS)}
        found = {}
        for name, text, draining, is_heard, busy in self._tx.session.connection().execute(query, wanted):
            report = parsed_report(text)
            is_serving = report.takes_runs and not draining and (is_heard or name in self._asking)
            found[name] = _Worker(report, is_serving, report.slots - busy)
        return found
