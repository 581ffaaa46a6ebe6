"""An agent as a child process, which never outlives the command that started it."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence

from mlproctor import Run, agents
from mlproctor_cli.output.errors import CommandError

# It leads the agent's process group, and kills the group when its input closes: even if we die by SIGKILL.
_GUARD = ["/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0"]
_LONGEST_LINE = 4096
STOP_SECONDS = 3
TIDY_SECONDS = 10
"""How long a program may go on after its run has ended."""


def access(url: str, run: Run) -> dict[str, str]:
    """What a program needs for a run that `begin` gave: the run's own token, not the caller's."""
    return {"PROCTOR_URL": url, "PROCTOR_RUN": run.id, "PROCTOR_TOKEN": run.token or ""}


def ending(exit_code: int) -> str:
    return f"exited with status {exit_code}" if exit_code >= 0 else f"was killed by signal {-exit_code}"


class Program:
    """`report` gets each line that it prints, and `ended` is set when it exits."""

    def __init__(
        self,
        argv: Sequence[str],
        settings: Mapping[str, str],
        report: Callable[[str], None],
        ended: threading.Event,
    ) -> None:
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, env={}, process_group=0)
        try:
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=_inherited() | dict(settings),
                process_group=self._guard.pid,
            )
        except OSError as error:
            self._guard.communicate()
            raise CommandError(
                f"{argv[0]} could not be started ({error.strerror}); check its #! line"
            ) from None
        self._relay = threading.Thread(target=self._pass_on, args=(report,), daemon=True)
        self._relay.start()
        threading.Thread(target=self._announce, args=(ended,), daemon=True).start()

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    def ask_to_stop(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._guard.pid, signal.SIGTERM)

    def end(self, grace: float = 0) -> None:
        """Kill it and all that it started, once it has exited or `grace` seconds have passed."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        # The guard is reaped last, so the group's id cannot have passed to a stranger.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._guard.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self._guard.communicate()
        self._relay.join(1)

    def _pass_on(self, report: Callable[[str], None]) -> None:
        if output := self._process.stdout:
            with output:
                while line := output.readline(_LONGEST_LINE):
                    report(line.decode(errors="replace").rstrip())

    def _announce(self, ended: threading.Event) -> None:
        self._process.wait()
        ended.set()


def _inherited() -> dict[str, str]:
    """Our environment without the service's settings, or the team's token under any name."""
    token = os.environ.get("PROCTOR_TOKEN", "").strip()
    for_agents = agents.Settings.variables().values()
    return {
        name: value
        for name, value in os.environ.items()
        if (name in for_agents or not name.startswith("PROCTOR_")) and not (token and token in value)
    }
