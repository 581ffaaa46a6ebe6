"""Many runs, several at a time. The service holds their state, so to repeat the work is to resume it."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from concurrent import futures
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from mlproctor import Refused, Run
from mlproctor import operations as ops
from mlproctor._admin.experiments import CellState
from mlproctor.results import Result, RunStatus
from mlproctor.training import Kit
from mlproctor_runner import limits
from mlproctor_runner.agents.journal import Journal
from mlproctor_runner.agents.supervisor import AgentExit, Supervisor
from mlproctor_runner.errors import RESUME

T = TypeVar("T")

RESOLVED = (CellState.DONE, CellState.WITHDRAWN)
_MOST_REASONS = 5
_VERBS = {
    CellState.NOT_STARTED: "began ",
    CellState.LIVE: "took up ",
    CellState.NEEDS_RERUN: "rerunning as ",
    None: "",
}


@dataclass(frozen=True)
class PlannedRun:
    label: str
    """No other in the same call has it."""
    begin: Callable[[], ops.BeginReply]
    """Gives a new run, or the same one again while that is live."""
    state: CellState | None = None
    """Of its cell in an experiment or a promotion. Without a cell, it is never rerun."""
    kit: Kit | None = None
    may_crash: bool = False
    """Its kit may well be broken, so a crash says nothing of the agent's command."""


@dataclass
class PoolResult:
    """Each is by label."""

    results: dict[str, Result] = field(default_factory=dict)
    given_up: dict[str, str] = field(default_factory=dict)
    crashed: bool = False
    """The agent crashed too often in a row, so no more runs were begun."""

    def shortfall(self, resolved: Collection[str] = ()) -> str | None:
        """Why the work stopped short. `resolved` need no result after all: their task was withdrawn, say."""
        reasons = [f"{label}: {why}" for label, why in self.given_up.items() if label not in resolved]
        if len(reasons) > _MOST_REASONS:
            reasons[_MOST_REASONS:] = [f"and {len(reasons) - _MOST_REASONS} more"]
        if self.crashed:
            reasons.append(
                f"the agent crashed at its start, or could not use its model, {limits.MOST_CRASHES} times in a "
                "row, so no more runs were begun"
            )
        return f"{'; '.join(reasons)}. Fix the cause, then {RESUME}" if reasons else None


class AgentPool:
    def __init__(self, supervisor: Supervisor, parallel: int) -> None:
        self.supervisor, self.parallel = supervisor, parallel
        self.client, self.progress = supervisor.client, supervisor.progress
        self.crashes_in_a_row = 0

    def play(
        self,
        planned: Sequence[PlannedRun],
        *,
        journal: Journal | None = None,
        check: Callable[[], object] | None = None,
    ) -> PoolResult:
        """Get a result for each that is not resolved yet, with at most `parallel` agents at once.

        After too many crashes, or an error in one run, no more runs begin, and those under way are played to their
        end. `check` is called now and then. If it raises, or on an interrupt, the agents are stopped at once.
        """
        batch = _Batch(self, planned, journal)
        try:
            batch.work(check or self.client.ping)
        except BaseException:
            self.supervisor.stop()
            raise
        if batch.error:
            raise batch.error
        return batch.outcome


class _Batch:
    """Only the caller's thread touches this. Each agent, and each wait for a result, has a thread of its own."""

    def __init__(self, pool: AgentPool, planned: Sequence[PlannedRun], journal: Journal | None) -> None:
        self._pool, self._supervisor, self._journal = pool, pool.supervisor, journal
        left = (each for each in planned if each.state not in RESOLVED)
        # Live runs first: their clocks are running.
        self._waiting = deque(sorted(left, key=lambda each: each.state is not CellState.LIVE))
        self._total, self._done = len(planned), len(planned) - len(self._waiting)
        self._working: dict[futures.Future[AgentExit | None], tuple[PlannedRun, Run]] = {}
        self._settling: dict[futures.Future[Result], PlannedRun] = {}
        """Runs that wait for a verdict. That can take hours, so they leave their place to the next agent."""
        self._reruns = Counter[str]()
        self._full = False
        self.outcome = PoolResult()
        self.error: Exception | None = None

    def work(self, check: Callable[[], object]) -> None:
        while True:
            self._begin_what_fits()
            if self._working or self._settling:
                # With a timeout, also since a signal that another thread receives does not wake this one.
                pending: list[futures.Future[Any]] = [*self._working, *self._settling]
                if futures.wait(pending, limits.POLL_SECONDS, futures.FIRST_COMPLETED).done:
                    self._collect()
                    continue
            elif self._may_begin():
                time.sleep(limits.POLL_SECONDS)
            else:
                return
            check()

    def _may_begin(self) -> bool:
        return bool(self._waiting) and not (self.error or self.outcome.crashed)

    def _begin_what_fits(self) -> None:
        no_room: list[PlannedRun] = []
        while self._may_begin() and len(self._working) + len(no_room) < self._pool.parallel:
            planned = self._waiting.popleft()
            try:
                self._begin(planned)
            except Refused as refusal:
                if refusal.code != "no_capacity":
                    self._give_up(planned, f"it could not begin: {refusal}")
                    continue
                if not self._full:
                    self._tell(planned, f"waiting for room: {refusal}")
                self._full = True
                no_room.append(planned)
        self._waiting.extendleft(reversed(no_room))

    def _begin(self, planned: PlannedRun) -> None:
        begun = planned.begin()
        run, self._full = Run(self._supervisor.client, begun.run, begun.token), False
        self._reruns[planned.label] += planned.state is CellState.NEEDS_RERUN
        self._tell(planned, _VERBS[planned.state] + run.id)
        agent = _in_thread(lambda: self._supervisor.supervise(run, planned.label, planned.kit, self._journal))
        self._working[agent] = planned, run

    def _collect(self) -> None:
        try:
            for agent in [each for each in self._working if each.done()]:
                self._agent_ended(*self._working.pop(agent), agent.result())
            for verdict in [each for each in self._settling if each.done()]:
                self._settled(self._settling.pop(verdict), verdict.result())
        except Exception as error:
            self.error = self.error or error

    def _agent_ended(self, planned: PlannedRun, run: Run, ended: AgentExit | None) -> None:
        self._settling[_in_thread(lambda: self._supervisor.result(run))] = planned
        if ended is None or ended.in_outage:
            return
        if ended.code:
            self._tell(planned, f"the agent {ended}; its run is scored on what it has")
        if not planned.may_crash:
            # Without its model, an agent would go on to waste every run, however slowly.
            crashed = ended.lost_model or (ended.code and ended.seconds < limits.QUICK_SECONDS)
            self._pool.crashes_in_a_row = self._pool.crashes_in_a_row + 1 if crashed else 0
            self.outcome.crashed |= self._pool.crashes_in_a_row >= limits.MOST_CRASHES

    def _settled(self, planned: PlannedRun, result: Result) -> None:
        if result.status is not RunStatus.INFRA_FAILURE or planned.state is None:
            self.outcome.results[planned.label] = result
            self._done += 1
        self._tell(planned, f"{result.status}, {_score(result)} ({self._done} of {self._total} done)")
        if planned.label in self.outcome.results:
            return
        if self._reruns[planned.label] >= limits.MOST_RERUNS:
            self._give_up(planned, f"the infrastructure failed again in each of {limits.MOST_RERUNS} reruns")
        else:
            live = sum(each.state is CellState.LIVE for each in self._waiting)
            self._waiting.insert(live, replace(planned, state=CellState.NEEDS_RERUN))

    def _give_up(self, planned: PlannedRun, reason: str) -> None:
        self.outcome.given_up[planned.label] = reason
        self._tell(planned, reason)

    def _tell(self, planned: PlannedRun, line: str) -> None:
        self._supervisor.progress(f"{planned.label}: {line}")


def _in_thread(work: Callable[[], T]) -> futures.Future[T]:
    """A daemon, unlike an executor's threads, so that an interrupted command need not wait for the service."""
    future = futures.Future[T]()

    def settle() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=settle, daemon=True).start()
    return future


def _score(result: Result) -> str:
    if result.score is not None:
        return f"score {result.score:.2f}"
    return f"raw score {result.raw_score}" if result.raw_score else "no score"
