"""The one place where an agent or a proposer is started. It never outlives the command that started it."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from mlproctor_runner import limits
from mlproctor_runner.errors import RunnerError

# It leads the agent's process group, and kills the group when its input closes: even if we die by SIGKILL.
_GUARD = ["/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0"]
_LONGEST_LINE = 4096


class Program:
    """A child process, in a process group of its own. `report` gets each line that it prints."""

    def __init__(
        self, argv: Sequence[str], environment: Mapping[str, str], report: Callable[[str], None]
    ) -> None:
        self._reaping = threading.RLock()
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, env={}, process_group=0)
        try:
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment,
                process_group=self._guard.pid,
            )
        except OSError as error:
            self._guard.communicate()
            raise RunnerError(
                f"{argv[0]} could not be started ({error.strerror}); check its #! line"
            ) from None
        self._relay = threading.Thread(target=self._pass_on, args=(report,), daemon=True)
        self._relay.start()

    def wait(self, seconds: float) -> int | None:
        """Its exit code, or None if it is still running after that long."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(seconds)
        return None

    def _signal(self, number: int) -> None:
        # Until the guard is reaped, the group's id cannot pass to a stranger.
        with self._reaping, contextlib.suppress(ProcessLookupError, PermissionError):
            if self._guard.returncode is None:
                os.killpg(self._guard.pid, number)

    def _kill(self) -> None:
        with self._reaping:
            if self._guard.returncode is None:
                self._signal(signal.SIGKILL)
                self._process.kill()
                self._process.wait()
                self._guard.communicate()
        self._relay.join(1)

    def _pass_on(self, report: Callable[[str], None]) -> None:
        if output := self._process.stdout:
            with output:
                while line := output.readline(_LONGEST_LINE):
                    report(line.decode(errors="replace").rstrip())


def stop(*programs: Program) -> None:
    """End them and all that they started: SIGTERM, and SIGKILL soon after. Any thread may, and more than once."""
    for program in programs:
        program._signal(signal.SIGTERM)
    kill_at = time.monotonic() + limits.STOP_SECONDS
    for program in programs:
        program.wait(max(0, kill_at - time.monotonic()))
        program._kill()
