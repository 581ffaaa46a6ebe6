"""Starting jobs on workers: those that `placement` chose, or one that goes straight back to its workstation.

Claims share no lock. Each locks its worker's row, so that slots are exact, and its run's, so that the run is in one
place. It locks its team's row only if the team has a quota, and a GPU only if it takes one. Other jobs are behind it,
so it waits for none of these: the job stays queued, and is tried again.

There is not even a lock for each pool, since workers and teams span pools. As a claim waits for none of its locks, it
may take them in any order.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import aliased

from mlproctor._admin.pools import Gpu
from mlproctor.operations import Hardware, JobState
from mlproctor_controller import limits
from mlproctor_controller.auth import tokens
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.jobs import leases, placement, workers
from mlproctor_controller.jobs import state as job_state
from mlproctor_controller.runs import hosted
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.schemas.worker import Assignment, Claim, Heartbeat, JobCode, NodeReport
from mlproctor_controller.storage.lookups import among
from mlproctor_controller.storage.tables import Job, Node, Run, Team
from mlproctor_controller.storage.transaction import Transaction

_RUNNING = Job.state == JobState.RUNNING
_IS_TEAM = Team.name == sa.bindparam("team")
_WORKSTATIONS = sa.select(sa.func.count(Job.run_id.distinct())).where(_RUNNING)

_REPORT = sa.cast(Node.report, sa.Text)
_NAMED = among(Node.name, "names")
_AWAIT_WORKER = sa.select(_REPORT).where(Node.name == sa.bindparam("node")).with_for_update()
_LOCK_WORKERS = sa.select(Node.name, _REPORT, Node.draining).where(_NAMED).with_for_update(skip_locked=True)
_USED = sa.select(Job.lease, Job.id).where(among(Job.lease, "leases"))
# A statement of its own, so that it sees all that the locks' last holders did.
_OF_WORKERS = sa.select(
    Node.name,
    _WORKSTATIONS.where(Job.node == Node.name).scalar_subquery(),
    _USED.exists() | tokens.LAPSED.exists(),
    sa.select(sa.func.count()).where(_RUNNING, among(Job.run_id, "runs")).scalar_subquery(),
).where(_NAMED)
# Not EXISTS, for which PostgreSQL may go through every job in the hope of an early match.
_OTHERS_WAIT = (
    sa.select(sa.func.min(Job.due_at))
    .where(Job.state == JobState.QUEUED, Job.id != sa.bindparam("job"))
    .scalar_subquery()
    .is_not(None)
)
_RIVAL = aliased(Team)
_LAST_RIVAL = sa.select(sa.func.coalesce(sa.func.max(_RIVAL.turn), 0)).where(_RIVAL.name != Team.name)
_TEAMS = sa.select(
    Team.name, Team.running_jobs, Team.turn > _LAST_RIVAL.scalar_subquery(), _OTHERS_WAIT
).where(among(Team.name, "names"))
_OF_TEAM = _WORKSTATIONS.where(Job.team == sa.bindparam("team"))
_LOCK_TEAM = sa.select(Team.running_jobs).where(_IS_TEAM).with_for_update(skip_locked=True)
# If its row is locked, another claim is moving the team to the back already.
_TO_THE_BACK = (
    sa.update(Team)
    .where(
        Team.name.in_(sa.select(Team.name).where(_IS_TEAM).with_for_update(skip_locked=True).correlate(None))
    )
    .values(turn=sa.select(sa.func.max(aliased(Team).turn) + 1).scalar_subquery())
)


class Ask(NamedTuple):
    """A worker's request, and the job that was chosen for it."""

    caller: Caller
    request: Claim
    job_id: str


def claim(tx: Transaction, caller: Caller, request: Claim, job_id: str | None) -> Assignment | None:
    """None means that the worker cannot have that job now. A lease that has a job already is given that one again."""
    text = tx.session.connection().scalar(_AWAIT_WORKER, {"node": request.node})
    if text is None:
        raise Refusal(
            Code.NOT_FOUND, f"the worker {quoted(request.node)} has not registered with the service"
        )
    if refusal := _refusal(caller, request, placement.parsed_report(text)):
        raise refusal
    if earlier := used(tx, [request.lease]).get(request.lease):
        # This refuses a lease whose job has ended. Whoever asks with one is a poll that its worker has given up.
        leases.heartbeat(tx, caller, earlier, Heartbeat(lease=request.lease))
        return leases.assignment(tx, *leases.found(tx, caller, earlier))
    return claim_together(tx, [Ask(caller, request, job_id)])[0] if job_id else None


def claim_together(tx: Transaction, asks: Sequence[Ask]) -> list[Assignment | None]:
    """One statement reads each kind of row for them all. Nothing is refused: `claim` can tell a worker why not."""
    locked = leases.lock_free(tx, [ask.job_id for ask in asks])
    claims = _Claims(tx, asks, list(locked.values()))
    return [claims.take(ask, *locked[ask.job_id]) if ask.job_id in locked else None for ask in asks]


def hand_over(tx: Transaction, caller: Caller, request: Claim, run: Run, job: Job) -> Assignment | None:
    """A claim in the transaction that queues the job, if there is no choice to make: no other job waits."""
    claims = _Claims(tx, [ask := Ask(caller, request, job.id)], [(run, job)])
    return None if claims.others_wait else claims.take(ask, run, job)


def used(tx: Transaction, asked_with: Collection[str]) -> dict[str | None, str]:
    """The job of each of those leases that has been given one."""
    return (
        dict(tx.session.connection().execute(_USED, {"leases": list(asked_with)}).all()) if asked_with else {}
    )


def _refusal(caller: Caller, request: Claim, node: NodeReport) -> Refusal | None:
    if node.boot != request.boot:
        return workers.name_taken(request.node)
    if not all(map(caller.covers, node.pools)):
        return Refusal(Code.FORBIDDEN, f"this token cannot serve the pools of {quoted(request.node)}")
    return None


@dataclass
class _Worker:
    report: NodeReport
    is_draining: bool
    busy_slots: int = 0


class _Claims:
    """What bears on some claims whose runs are locked. It is kept true as their jobs start."""

    def __init__(self, tx: Transaction, asks: Sequence[Ask], jobs: Sequence[tuple[Run, Job]]) -> None:
        self._tx, connection = tx, tx.session.connection()
        locked = connection.execute(_LOCK_WORKERS, {"names": [ask.request.node for ask in asks]})
        self._workers = {
            name: _Worker(placement.parsed_report(text), draining) for name, text, draining in locked
        }

        # The first statement says whether the next three would find anything, which they seldom do.
        asked_with = [ask.request.lease for ask in asks]
        token_ids = list({ask.caller.token_id for ask in asks})
        runs, any_is_spent, any_is_running = [run.id for run, _ in jobs], False, False
        about = {
            "names": list(self._workers),
            "leases": asked_with,
            "ids": token_ids,
            "now": tx.now,
            "runs": runs,
        }
        for name, *found in connection.execute(_OF_WORKERS, about):
            self._workers[name].busy_slots, any_is_spent, any_is_running = found
        self._used = set(used(tx, asked_with) if any_is_spent else ())
        self._lapsed = tokens.lapsed(tx, token_ids) if any_is_spent else set()
        self._running: dict[str, list[Job]] = defaultdict(list)
        for job in job_state.running_in(tx, runs) if any_is_running else ():
            self._running[job.run_id].append(job)

        named = {"names": list({job.team for _, job in jobs}), "job": asks[0].job_id}
        teams = connection.execute(_TEAMS, named).all()
        self._with_quota = {name for name, quota, _, _ in teams if quota or tx.settings.team_running_jobs}
        self._last_team = next((name for name, _, is_last, _ in teams if is_last), None)
        self.others_wait = any(others_wait for *_, others_wait in teams)

    def take(self, ask: Ask, run: Run, job: Job) -> Assignment | None:
        tx, others, worker = self._tx, self._running[run.id], self._workers.get(ask.request.node)
        if worker is None or not self._may_ask(ask, node := worker.report) or not ask.caller.covers(run.pool):
            return None
        if job.state is not JobState.QUEUED or job.due_at is None or not run_state.is_open(run, tx.now):
            return None
        if job.agent and not hosted.suits(tx, run, node):
            return None
        if not (others[0].node == node.name if others else self._can_open(run, job, worker)):
            return None
        device = _lock_device(tx, job, node) if job.gpu else None
        if job.gpu and device is None:
            return None
        if not others and job.team != self._last_team:
            tx.session.connection().execute(_TO_THE_BACK, {"team": job.team})
            self._last_team = job.team
        if assignment := _start(tx, run, job, node, ask.request.lease, device, others):
            worker.busy_slots += not others
            others.append(job)
            self._used.add(ask.request.lease)
        return assignment

    def _may_ask(self, ask: Ask, node: NodeReport) -> bool:
        is_fresh = ask.request.lease not in self._used and ask.caller.token_id not in self._lapsed
        return is_fresh and node.takes_jobs and not _refusal(ask.caller, ask.request, node)

    def _can_open(self, run: Run, job: Job, worker: _Worker) -> bool:
        """Whether an idle run's workstation may take a slot of this worker, and a place in its team's quota."""
        tx, node = self._tx, worker.report
        if (
            worker.is_draining
            or not node.takes_runs
            or run.pool not in node.pools
            or worker.busy_slots >= node.slots
        ):
            return False
        if not node.runtime_called(job.runtime) and placement.has_runtime(job, run.pool, workers.serving(tx)):
            return False
        if job.team not in self._with_quota:
            return True
        connection, team = tx.session.connection(), {"team": job.team}
        if (locked := connection.execute(_LOCK_TEAM, team).first()) is None:
            return False
        quota = locked.running_jobs or tx.settings.team_running_jobs
        return quota is None or connection.scalars(_OF_TEAM, team).one() < quota


def _lock_device(tx: Transaction, job: Job, node: NodeReport) -> Gpu | None:
    """Another worker on the same machine may be taking it, so it is looked for again once it is locked."""

    def find() -> Gpu | None:
        return placement.device_for(job.run_id, job.gpu_memory_mib, node, placement.devices_in_use(tx))

    device = find()
    return device if device and tx.try_lock(f"gpu {device.uuid}") and find() == device else None


def _start(
    tx: Transaction, run: Run, job: Job, node: NodeReport, lease: str, device: Gpu | None, others: list[Job]
) -> Assignment | None:
    runtime = node.runtime_called(job.runtime)
    if runtime is None:
        job_state.end(tx, run, job, JobCode.RUNTIME_MISSING)
        return None
    if job.gpu:
        job.seconds = min(job.seconds, run_state.gpu_seconds_left(tx, run))
        if job.seconds <= 0:
            job_state.end(tx, run, job, JobCode.GPU_UNAVAILABLE)
            return None
    budget = tx.task(run).budget
    granted = Hardware(
        cpu_model=node.hardware.cpu_model,
        cores=min(node.hardware.cores, budget.cores),
        memory_bytes=min(node.hardware.memory_bytes, budget.memory_mib * limits.MIB),
        gpu=device.model if device else None,
    )
    conditions = {
        "hardware": granted.model_dump(),
        "runtime": runtime.model_dump(),
        **node.model_dump(include={"sandbox", "unenforced"}),
    }
    gpu_uuid = device.uuid if device else None
    if run.node != node.name:
        run.node, run.workstation = node.name, run.workstation + 1
    job_state.start(
        tx, run, job, lease=lease, node=node.name, gpu_uuid=gpu_uuid, conditions=conditions, others=others
    )
    return leases.assignment(tx, run, job)
