"""Puts an agent on learning runs, several at a time. The service holds their state, so to repeat is to resume."""

import contextlib
import os
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from mlproctor import Client, ProctorError, Refused, Run, _wire
from mlproctor import operations as ops
from mlproctor.agents import Settings
from mlproctor.results import Result
from mlproctor.training import Kit
from mlproctor_cli.commands.experiment.text import figure
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.saving import save_json
from mlproctor_cli.output.terminal import complain
from mlproctor_cli.remote import Remote
from mlproctor_runner.agents.process import ending
from mlproctor_runner.agents.supervisor import attend
from mlproctor_scoring.canonical import canonical_sha256

T = TypeVar("T")
R = TypeVar("R")

RESUME = "run this command again to resume"
SIGNAL_SECONDS = 0.5
"""A signal that another thread receives does not wake the main one, which alone can act on it."""
_UNATTENDED = "unattended"
_POLL_SECONDS, _OUTAGE_SECONDS = 2.0, 600
_MOST_QUICK_CRASHES, _QUICK_SECONDS = 3, 10


class Patient(Remote):
    """Every request that training makes is safe to repeat, so it outlasts a gateway's restart."""

    def __init__(self) -> None:
        with Remote() as first:  # a wrong URL must not pass for an outage
            first.ping()
        Client.__init__(self, retry_seconds=_OUTAGE_SECONDS)


class ModelLost(CommandError):
    """The agent closed its run for want of its model, so the score says nothing of the policy."""

    def __init__(self, label: str, run: str) -> None:
        super().__init__(f"{label}: the agent lost its model, and its run has closed")
        self.run = run


class _Stopped(Exception):
    pass


class AgentPool:
    def __init__(self, remote: Remote, argv: Sequence[str], settings: Settings, parallel: int) -> None:
        self.remote, self._argv, self._settings, self._parallel = remote, argv, settings, parallel
        self.url = _wire.service_url()
        self.model = settings.model
        shared = settings.model_dump(mode="json", exclude={"kit", "model_url", "model_retry_seconds"})
        self.agent_sha256 = canonical_sha256([list(argv), shared])
        self._started = time.monotonic()
        self._speaking = threading.Lock()
        self._stopping = threading.Event()
        self._quick_crashes = 0

    def say(self, line: str) -> None:
        with self._speaking, contextlib.suppress(OSError):
            complain(f"[{time.monotonic() - self._started:5.0f} s] {line}")

    def fall_silent(self) -> None:
        """Before an exit that leaves threads behind: one that held standard error would abort the interpreter."""
        self._stopping.set()
        self._speaking.acquire()

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """After an error no more runs begin, and those under way are played to their end."""
        waiting, done, errors = deque(enumerate(items)), dict[int, R](), list[Exception]()

        def take() -> None:
            while not self._stopping.is_set():
                try:
                    at, item = waiting.popleft()
                except IndexError:
                    return
                try:
                    done[at] = work(item)
                except Exception as error:
                    errors.append(error)
                    self._stopping.set()

        # Daemons, so that Ctrl-C need not wait for them; an agent's guard ends it when we exit.
        threads = [threading.Thread(target=take, daemon=True) for _ in range(self._parallel)]
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(SIGNAL_SECONDS)
        if errors:
            raise errors[0]
        return [done[at] for at in sorted(done)]

    def play(
        self,
        label: str,
        begin: Callable[[], ops.BeginReply],
        kit: Kit | None,
        folder: Path,
        *,
        may_crash: bool = False,
    ) -> Result:
        """`begin` must give the same run each time. `may_crash` is for a kit that may well be broken.

        `folder` remembers the run until its agent has ended by itself, for `lapsed`.
        """
        begun = self._when_there_is_room(label, begin)
        run, crashed = Run(self.remote, begun.run, begun.token), None
        if run.status().state is ops.RunState.ACTIVE:
            self.say(f"{label}: {run.id}")
            started = time.monotonic()
            save_json(mark := folder / _UNATTENDED / run.id, label)
            code = self._attend(label, run, kit)
            mark.unlink(missing_ok=True)
            crashed = bool(code) and time.monotonic() - started < _QUICK_SECONDS
        run.finish()
        result = self.remote.result(run.id)
        self.say(f"{label}: {result.status}, score {figure(result.score)}")
        if crashed is not None and not may_crash:
            self._count_crash(crashed)
        return result

    def lapsed(self, run_id: str, folder: Path) -> bool:
        """An outage or an interrupt left it with no agent, and it closed before one took it up."""
        if not (folder / _UNATTENDED / run_id).exists():
            return False
        return self.remote.run(run_id).status().stop_reason not in (None, ops.StopReason.FINISHED)

    def _attend(self, label: str, run: Run, kit: Kit | None) -> int | None:
        # A copy for each run, so that every run starts from the kit that was hashed.
        with tempfile.TemporaryDirectory(prefix="mlproctor-kit-", ignore_cleanup_errors=True) as folder:
            if kit:
                kit.write(folder)
            settings = self._settings.environment() | ({"PROCTOR_KIT": folder} if kit else {})
            code = attend(self._argv, self.url, run, settings, lambda line: self.say(f"{label} | {line}"))
        if code and not self._service_answers():
            raise CommandError(f"{label}: the agent failed while the service was away; {RESUME}")
        if code == os.EX_UNAVAILABLE:
            if run.status().state is ops.RunState.ACTIVE:
                raise CommandError(f"{label}: the agent lost its model; {RESUME}")
            raise ModelLost(label, run.id)
        if code:
            self.say(f"{label}: the agent {ending(code)}; its run is scored on what it has")
        return code

    def _service_answers(self) -> bool:
        with contextlib.suppress(ProctorError), Remote(timeout=30) as impatient:
            return bool(impatient.ping())
        return False

    def _count_crash(self, crashed: bool) -> None:
        with self._speaking:
            self._quick_crashes = self._quick_crashes + 1 if crashed else 0
            if self._quick_crashes >= _MOST_QUICK_CRASHES:
                raise CommandError(
                    f"the agent crashed at its start {_MOST_QUICK_CRASHES} times in a row, so no more runs were begun"
                )

    def _when_there_is_room(self, label: str, begin: Callable[[], ops.BeginReply]) -> ops.BeginReply:
        told = False
        while not self._stopping.wait(_POLL_SECONDS * told):
            try:
                return begin()
            except Refused as refusal:
                if refusal.code != "no_capacity":
                    raise
                if not told:
                    self.say(f"{label}: waiting for room: {refusal}")
                told = True
        raise _Stopped
