"""Works through an experiment. The service holds all its state, so starting again is resuming."""

import contextlib
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import typer

from mlproctor import Refused, Unreachable, _wire
from mlproctor import operations as ops
from mlproctor_cli.commands.experiment.text import figure
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.terminal import complain
from mlproctor_cli.remote import Remote
from mlproctor_runner.agents.locking import alone
from mlproctor_runner.agents.process import STOP_SECONDS, TIDY_SECONDS, Program, access, ending

_POLL_SECONDS = 1.0
_SETTLING_POLL_SECONDS = 0.2
_OUTAGE_SECONDS = 600
_MOST_RERUNS = 2
_MOST_QUICK_CRASHES, _QUICK_SECONDS = 3, 10
_RESOLVED = ("done", "withdrawn")


@dataclass
class _Agent:
    label: str
    program: Program
    started: float
    stop_at: float


def run(
    experiment: str, route: str, argv: Sequence[str], parallel: int, settings: Mapping[str, str] | None = None
) -> tuple[Any, list[str]]:
    """The experiment as it ends up, and why each unresolved run is so."""
    url = _wire.service_url()
    # The runner has deadlines to keep, so it cannot wait long on a gateway that hangs.
    with alone(url, experiment), Remote(timeout=30) as remote:
        runner = _Runner(remote, url, route, argv, parallel, settings or {})
        try:
            interrupt_on_signals()
            return runner.work()
        except KeyboardInterrupt:
            runner.say("Interrupted. Live runs keep their clocks; `proctor experiment resume` takes them up")
            raise typer.Exit(130) from None
        finally:
            runner.stop_agents()


def interrupt_on_signals() -> None:
    for name in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(name) is not signal.SIG_IGN:  # nohup
            signal.signal(name, signal.default_int_handler)


class _Runner:
    def __init__(
        self,
        remote: Remote,
        url: str,
        route: str,
        argv: Sequence[str],
        parallel: int,
        settings: Mapping[str, str],
    ) -> None:
        self._settings = settings
        self._remote, self._url, self._route, self._argv, self._parallel = remote, url, route, argv, parallel
        self._started = time.monotonic()
        self._speaking = threading.Lock()
        self._wake = threading.Event()
        self._agents: dict[str, _Agent] = {}
        self._to_finish: set[str] = set()
        self._reported: set[str] = set()
        self._reruns: Counter[str] = Counter()
        self._given_up: dict[tuple[str, str], str] = {}
        """The reason, by a cell's label and its state at the time."""
        self._quick_crashes = 0
        self._away_since: float | None = None
        self._full = False

    def say(self, line: str) -> None:
        # A closed terminal must not keep the agents from being stopped.
        with self._speaking, contextlib.suppress(OSError):
            complain(f"[{time.monotonic() - self._started:5.0f} s] {line}")

    def work(self) -> tuple[Any, list[str]]:
        while True:
            self._wake.clear()
            self._stop_overdue()
            try:
                experiment = self._look()
                if not self._advance(experiment):
                    return experiment, self._unresolved(experiment)
            except (Unreachable, Refused) as error:
                self._sit_out(error)
            settling = not (self._agents or self._full or self._away_since)
            self._wake.wait(_SETTLING_POLL_SECONDS if settling else _POLL_SECONDS)

    def stop_agents(self) -> None:
        for agent in self._agents.values():
            agent.program.ask_to_stop()
        patience = time.monotonic() + STOP_SECONDS
        for agent in self._agents.values():
            agent.program.end(max(0, patience - time.monotonic()))

    def _look(self) -> Any:
        self._collect_exited()
        for run in sorted(self._to_finish):
            self._remote.call(ops.Finish(run=run))
            self._to_finish.remove(run)
        experiment = self._remote.get(self._route)
        if self._away_since is not None:
            self._away_since = None
            self.say("The service is back")
        if experiment["state"] != "open":
            raise CommandError(f"{experiment['id']} was {experiment['state']} while it ran")
        return experiment

    def _sit_out(self, error: Unreachable | Refused) -> None:
        if isinstance(error, Refused) and not _passing(error):
            raise error
        if self._away_since is None:
            self._away_since = time.monotonic()
            self.say(f"Waiting for the service: {error}")
        elif time.monotonic() - self._away_since > _OUTAGE_SECONDS:
            raise CommandError(f"{error}. Once it is back, use `proctor experiment resume`")

    def _stop_overdue(self) -> None:
        for run, agent in list(self._agents.items()):
            if time.monotonic() >= agent.stop_at and agent.program.exit_code is None:
                self.say(f"{agent.label}: its run is over, so the agent is being stopped")
                agent.program.ask_to_stop()
                agent.program.end(STOP_SECONDS)
                del self._agents[run]
                self._to_finish.add(run)

    def _collect_exited(self) -> None:
        for run, agent in list(self._agents.items()):
            if (code := agent.program.exit_code) is None:
                continue
            if code:
                self._remote.ping()  # an outage that we have not met yet may be what ended it
            agent.program.end()
            del self._agents[run]
            if code and self._away_since is not None:
                self.say(f"{agent.label}: the agent failed while the service was away; it will start again")
                continue
            self._to_finish.add(run)
            if code:
                self.say(f"{agent.label}: the agent {ending(code)}; its run is scored on what it has")
            quick = code and time.monotonic() - agent.started < _QUICK_SECONDS
            # Without its model, an agent would go on to waste every run, however slowly.
            self._quick_crashes = self._quick_crashes + 1 if quick or code == os.EX_UNAVAILABLE else 0

    def _advance(self, experiment: Any) -> bool:
        """Start what can be started. False once there is nothing left to wait for."""
        cells = experiment["cells"]
        self._follow(cells)
        wanting = [cell for cell in cells if self._wants_agent(cell)]
        settling = any(run["state"] == "finalizing" for cell in cells for run in cell["runs"])
        # Live runs first: their clocks are running.
        wanting.sort(key=lambda cell: cell["state"] != "live")
        for cell in wanting[: self._parallel - len(self._agents)]:
            try:
                self._start(experiment["id"], cell)
            except Refused as refusal:
                if refusal.code == "no_capacity":
                    if not self._full:
                        self.say(f"{_label(cell)}: waiting for room: {refusal}")
                    self._full = True
                    continue
                if _passing(refusal):
                    raise
                self._give_up(cell, f"it could not begin: {refusal}")
        return bool(wanting or settling or self._agents)

    def _follow(self, cells: Sequence[Any]) -> None:
        done = f"{sum(cell['state'] in _RESOLVED for cell in cells)} of {len(cells)} done"
        for cell in cells:
            for run in cell["runs"]:
                if run["state"] != "active" and (agent := self._agents.get(run["run"])):
                    agent.stop_at = min(agent.stop_at, time.monotonic() + TIDY_SECONDS)
                if run["state"] == "finished" and run["run"] not in self._reported:
                    self._reported.add(run["run"])
                    raw = run["score"] is None and run["raw_score"]
                    score = f"raw score {raw}" if raw else f"score {figure(run['score'])}"
                    self.say(f"{_label(cell)}: {run['status']}, {score} ({done})")
            if cell["state"] == "needs_rerun" and self._reruns[_label(cell)] >= _MOST_RERUNS:
                self._give_up(cell, f"the infrastructure failed again in each of {_MOST_RERUNS} reruns")

    def _wants_agent(self, cell: Any) -> bool:
        if cell["state"] in _RESOLVED or (_label(cell), cell["state"]) in self._given_up:
            return False
        if cell["state"] == "live":
            last = cell["runs"][-1]
            return last["state"] == "active" and last["run"] not in self._agents
        return self._quick_crashes < _MOST_QUICK_CRASHES

    def _start(self, experiment: str, cell: Any) -> None:
        label = _label(cell)
        # Named, so that the service refuses a model other than the declared one.
        model = self._settings.get("PROCTOR_MODEL")
        begun = self._remote.begin(cell["task"], model=model, seed=cell["seed"], experiment=experiment)
        self._full = False
        self._reruns[label] += cell["state"] == "needs_rerun"
        # The service's count of seconds, since this machine's clock may be wrong.
        stop_at = begun.status().seconds_left + time.monotonic()
        verb = {"live": "took up", "needs_rerun": "rerunning as"}.get(cell["state"], "began")
        self.say(f"{label}: {verb} {begun.id}")
        settings = {**self._settings, **access(self._url, begun)}
        program = Program(self._argv, settings, lambda line: self.say(f"{label} | {line}"), self._wake)
        self._agents[begun.id] = _Agent(label, program, time.monotonic(), stop_at)

    def _give_up(self, cell: Any, reason: str) -> None:
        if (key := (_label(cell), cell["state"])) not in self._given_up:
            self._given_up[key] = reason
            self.say(f"{_label(cell)}: {reason}")

    def _unresolved(self, experiment: Any) -> list[str]:
        left = [
            (_label(cell), cell["state"]) for cell in experiment["cells"] if cell["state"] not in _RESOLVED
        ]
        reasons = [f"{key[0]}: {self._given_up[key]}" for key in left if key in self._given_up]
        if len(reasons) < len(left):
            reasons.append(
                f"the agent crashed at its start, or lost its model, {_MOST_QUICK_CRASHES} times in a row, "
                "so no more runs were begun"
            )
        return reasons


def _label(cell: Any) -> str:
    return f"{cell['task']} seed {cell['seed']}"


def _passing(refusal: Refused) -> bool:
    return refusal.status in (429, 502, 503, 504) and refusal.code != "platform_unavailable"
