"""One agent on one run: start it, watch it, stop it, and finish the run.

Every command that starts agents goes through this, by way of `pool` if it has many runs.
"""

import contextlib
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mlproctor import ProctorError, Refused, Run, Unreachable
from mlproctor import operations as ops
from mlproctor._admin.client import AdminClient
from mlproctor._client import wire
from mlproctor.agents import Settings
from mlproctor.results import Result
from mlproctor.training import Kit
from mlproctor_runner import limits
from mlproctor_runner.agents import environment, identity, process
from mlproctor_runner.agents.client import PatientClient
from mlproctor_runner.agents.confinement import Confinement
from mlproctor_runner.agents.journal import Journal
from mlproctor_runner.errors import RESUME, ModelLost, RunnerError


@dataclass(frozen=True)
class AgentExit:
    code: int | None
    """None if it outlasted its run, and was stopped."""
    seconds: float
    in_outage: bool = False
    """It failed while the service was away, which may be why."""

    @property
    def lost_model(self) -> bool:
        return self.code == os.EX_UNAVAILABLE

    def __str__(self) -> str:
        if self.code is None:
            return "was stopped"
        return f"exited with status {self.code}" if self.code >= 0 else f"was killed by signal {-self.code}"


class Supervisor:
    """Puts one agent's command on runs, from any number of threads.

    It reaches the service by `PROCTOR_URL` and `PROCTOR_TOKEN`. `progress` gets a line for each event, and each line
    that an agent prints. Leaving the `with` block stops the agents that are left, and their runs stay live.
    """

    def __init__(
        self,
        argv: Sequence[str],
        settings: Settings,
        progress: Callable[[str], None],
        confinement: Confinement | None,
    ) -> None:
        self._confinement = confinement
        self._argv, self.settings, self.progress = argv, settings, progress
        self.url = wire.service_url()
        self.client = PatientClient(progress)
        self._impatient = AdminClient(timeout=10)  # there are deadlines to keep, even if the gateway hangs
        self._starting = threading.Lock()
        self._programs: set[process.Program] = set()
        self._stopped = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.client.close()
        self._impatient.close()

    @property
    def agent_sha256(self) -> str:
        return identity.command_sha256(self._argv, self.settings)

    def begin(self, request: ops.Begin) -> ops.BeginReply:
        """Begin a run in this agent's name, or take it up if it is live."""
        return self.client.call(request.model_copy(update=identity.of(self._argv, self.settings)))

    def supervise(
        self, run: Run, label: str = "", kit: Kit | None = None, journal: Journal | None = None
    ) -> AgentExit | None:
        """Keep an agent on a run that `begin` gave, then finish the run. None if the run had ended already.

        With a `journal`, the run is one to learn from. A lost model then raises, and leaves the run to be resumed.
        """
        ended = None
        # The service's count of seconds, since this machine's clock may be wrong.
        while (status := run.status()).state is ops.RunState.ACTIVE:
            deadline = time.monotonic() + status.seconds_left
            if journal:
                journal.agent_started(run)
            with self._started(run, label, kit) as program:
                ended = self._watch(program, run, label, deadline)
            if ended.in_outage:
                self._tell(label, "the agent failed while the service was unreachable; it will start again")
                continue
            if journal:
                self._record(journal, run, label, ended)
            break
        self.client.call(ops.Finish(run=run.id))
        return ended

    def result(self, run: Run) -> Result:
        """Wait until the run's last evaluation is final."""
        run.finish()
        return self.client.result(run.id)

    def run_once(self, request: ops.Begin) -> tuple[Result, AgentExit | None]:
        """Begin a run, without waiting for room. Nobody will resume it, so even an interrupt finishes it."""
        begun = self.begin(request)
        run = Run(self.client, begun.run, begun.token)
        try:
            self.progress(f"Began {run.id}")
            ended = self.supervise(run)
            self.progress("Finishing the run")
            return self.result(run), ended
        except BaseException:
            with contextlib.suppress(ProctorError):  # or it would hold its place until the deadline
                self._impatient.call(ops.Finish(run=run.id))
                self.progress(f"The run is scored on what it has: proctor runs result {run.id}")
            raise

    def stop(self) -> None:
        """Stop every agent, and start no more. Their runs stay live."""
        with self._starting:
            self._stopped = True
            programs = list(self._programs)
        process.stop(*programs)

    @contextlib.contextmanager
    def _started(self, run: Run, label: str, kit: Kit | None) -> Iterator[process.Program]:
        with contextlib.ExitStack() as stack:
            settings = self.settings
            if kit:  # a copy for each start, so that every one has the kit that was hashed
                copy = tempfile.TemporaryDirectory(prefix="mlproctor-kit-", ignore_cleanup_errors=True)
                kit.write(folder := Path(stack.enter_context(copy)))
                settings = settings.model_copy(update={"kit": folder})
            with self._starting:
                self._require_not_stopped()
                program = process.Program(
                    self._argv,
                    environment.for_agent(self.url, run, settings),
                    lambda line: self._tell(label, line, " | "),
                    self._confinement,
                )
                self._programs.add(program)
            stack.callback(self._programs.remove, program)
            stack.callback(process.stop, program)
            yield program
        self._require_not_stopped()  # or our own signal would pass for the agent's crash

    def _watch(self, program: process.Program, run: Run, label: str, stop_at: float) -> AgentExit:
        started = last_answer = time.monotonic()
        away = False
        while (code := program.wait(min(limits.POLL_SECONDS, max(0, stop_at - time.monotonic())))) is None:
            if time.monotonic() >= stop_at:
                self._tell(label, "the run is over, so the agent is being stopped")
                break
            state = self._state(run)
            away = state is None
            if not away:
                last_answer = time.monotonic()
            elif time.monotonic() - last_answer > limits.OUTAGE_SECONDS:
                raise RunnerError(f"no answer from {self.url}. Once it is back, run this command again")
            if state not in (None, ops.RunState.ACTIVE):
                stop_at = min(stop_at, time.monotonic() + limits.TIDY_SECONDS)
        seconds = time.monotonic() - started
        return AgentExit(code, seconds, in_outage=bool(code) and (away or self._state(run) is None))

    def _state(self, run: Run) -> ops.RunState | None:
        """None if the service does not answer. Asking for `status` would add our polls to the run's trajectory."""
        try:
            return self._impatient.result(run.id).state
        except Unreachable:
            return None
        except Refused as refusal:  # the deadline is kept without the service
            return None if refusal.status in wire.TRANSIENT_STATUSES else ops.RunState.ACTIVE

    def _record(self, journal: Journal, run: Run, label: str, ended: AgentExit) -> None:
        if not ended.lost_model:
            journal.agent_ended(run)
        elif run.status().state is ops.RunState.ACTIVE:
            raise RunnerError(f"{label}: the agent could not use its model; {RESUME}")
        else:
            journal.model_lost(run)
            raise ModelLost(f"{label}: the agent could not use its model, and its run has closed")

    def _require_not_stopped(self) -> None:
        if self._stopped:
            raise RunnerError("the supervisor has been stopped")

    def _tell(self, label: str, line: str, separator: str = ": ") -> None:
        self.progress(f"{label}{separator}{line}" if label else line)
