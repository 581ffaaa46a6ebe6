"""One agent on one begun run."""

import contextlib
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from mlproctor import Client, Refused, Run, Unreachable
from mlproctor.operations import RunState
from mlproctor_runner.agents.process import STOP_SECONDS, TIDY_SECONDS, Program, access

_POLL_SECONDS = 2.0


def attend(
    argv: Sequence[str], url: str, run: Run, settings: Mapping[str, str], report: Callable[[str], None]
) -> int | None:
    """Run a program on a run that `begin` gave. The caller finishes the run.

    Gives its exit code, or None if it outlasted the run and was stopped. `settings` are more variables for it.
    """
    ended = threading.Event()
    stop_at = time.monotonic() + run.status().seconds_left + TIDY_SECONDS
    with Client(url, run.token, timeout=10, retry_seconds=0) as impatient:
        program = Program(argv, {**settings, **access(url, run)}, report, ended)
        try:
            while not ended.wait(_POLL_SECONDS):
                if time.monotonic() >= stop_at:
                    report("The run is over, so the agent is being stopped")
                    return None
                with contextlib.suppress(Refused, Unreachable):  # the clock above needs no service
                    if impatient.run(run.id).status().state is not RunState.ACTIVE:
                        stop_at = min(stop_at, time.monotonic() + TIDY_SECONDS)
            return program.exit_code
        finally:
            program.ask_to_stop()
            program.end(STOP_SECONDS)
