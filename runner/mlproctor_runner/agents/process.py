"""The one place where an agent or a proposer is started. It never outlives the command that started it."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from mlproctor_runner import limits
from mlproctor_runner.agents.confinement import Confinement
from mlproctor_runner.errors import RunnerError

# It leads the agent's process group, and kills the group when its input closes: even if we die by SIGKILL.
_GUARD = ["/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0"]
_INIT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("confined_init.py"))]
_LONGEST_LINE = 4096
_DISTINCT_IDS = 1024


class Program:
    """A child process, in a process group of its own. `report` gets each line that it prints."""

    def __init__(
        self,
        argv: Sequence[str],
        environment: Mapping[str, str],
        report: Callable[[str], None],
        confinement: Confinement | None,
    ) -> None:
        self._reaping = threading.RLock()
        self._reports: int | None = None
        self._reported_code: int | None = None
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, env={}, process_group=0)
        try:
            if confinement:
                self._process = self._start_confined(argv, environment, confinement)
            else:
                self._process = self._start(argv, environment)
        except BaseException as error:
            self._guard.communicate()
            if isinstance(error, OSError):
                raise RunnerError(
                    f"{argv[0]} could not be started ({error.strerror}); check its #! line"
                ) from None
            raise
        self._relay = threading.Thread(target=self._pass_on, args=(report,), daemon=True)
        self._relay.start()

    def wait(self, seconds: float) -> int | None:
        """Its exit code, or None if it is still running after that long."""
        try:
            code = self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        self._read_report()
        return code if self._reported_code is None else self._reported_code

    def _start(
        self, argv: Sequence[str], environment: Mapping[str, str], *descriptors: int
    ) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            process_group=self._guard.pid,
            pass_fds=descriptors,
        )

    def _start_confined(
        self, argv: Sequence[str], environment: Mapping[str, str], confinement: Confinement
    ) -> subprocess.Popen[bytes]:
        """Returns once the program itself has started, so that a failure to confine it is never its own crash."""
        ours, theirs = os.pipe()
        with open(ours, "rb", buffering=0) as reports:
            with open(theirs, "wb"), tempfile.TemporaryFile() as options:
                options.writelines(os.fsencode(option) + b"\0" for option in confinement.options())
                options.seek(0)
                init = [*_INIT, str(theirs), str(self._guard.pid % _DISTINCT_IDS)]
                words = [confinement.bubblewrap, "--args", str(options.fileno()), *init, *argv]
                # bubblewrap inherits this, and so outlasts a SIGTERM for as long as the program does.
                before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                try:
                    started = self._start(words, environment, theirs, options.fileno())
                finally:
                    signal.pthread_sigmask(signal.SIG_SETMASK, before)
            if (line := reports.readline()) != b"0\n":
                said = os.fsdecode(started.communicate()[0]).strip()
                if line:
                    raise OSError(int(line), os.strerror(int(line)))
                raise RunnerError(f"bubblewrap failed ({said or f'status {started.returncode}'})")
            self._reports = os.dup(ours)
        os.set_blocking(self._reports, False)
        return started

    def _read_report(self) -> None:
        """There is none if the whole process group was killed."""
        with self._reaping:
            if self._reports is not None:
                with contextlib.suppress(BlockingIOError, ValueError):
                    self._reported_code = int(os.read(self._reports, 16))
                os.close(self._reports)
                self._reports = None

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
                self._read_report()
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
