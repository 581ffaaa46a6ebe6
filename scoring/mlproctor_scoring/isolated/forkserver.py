"""The process that forks bounded children. It imports their libraries once, which is most of a child's cost.

It reads no file of a task or a submission, and no reply passes through it, so a child inherits nothing of
another's work. For each line of JSON on standard input, a child prints what the module's `answer` returns;
a last line, which starts with `ENDED`, then gives the child's exit status.
"""

import gc
import json
import os
import resource
import select
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

ENDED = b"\n\0"
"""JSON never holds these bytes."""

_Answer = Callable[[dict[str, Any]], object]

# Elsewhere, system libraries do not survive a fork, so each child imports its own.
_IMPORTS_SURVIVE_A_FORK = sys.platform == "linux"


def serve(name: str) -> NoReturn:
    """The module has `answer(request)`, and `libraries(request)`, which names what that will import."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold the labels.
    # The default actions end a child even inside native code, and even if its parents are gone.
    timers = (signal.SIGALRM, signal.SIGPROF)
    for timer in timers:
        signal.signal(timer, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, timers)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it came ignored, no child would leave a status.
    gc.disable()
    module = import_module(name)
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if _IMPORTS_SURVIVE_A_FORK:
            for library in module.libraries(request):
                import_module(library)
            _let_threads_settle()
        os.write(1, b"%b%d\n" % (ENDED, _run(module.answer, request)))
    os._exit(0)


def _run(answer: _Answer, request: dict[str, Any]) -> int:
    """The child's exit status. No signal to the asker's group reaches this one, so the end of input must do."""
    gone, held = os.pipe()  # It closes when the child ends.
    if (child := os.fork()) == 0:
        _run_as_child(answer, request)
    os.close(held)
    # The asker sends nothing while it waits, so input can only be ready by having ended.
    if gone not in select.select([gone, sys.stdin], [], [])[0]:
        os.kill(child, signal.SIGKILL)
    os.close(gone)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _let_threads_settle() -> None:
    """Importing Polars starts a housekeeping thread. A lock that it held at the fork would be held for good."""
    for _ in range(1000):
        with suppress(OSError):
            threads = [each for each in Path("/proc/self/task").glob("*") if each.name != str(os.getpid())]
            if all((each / "stat").read_bytes().rpartition(b")")[2].split()[0] == b"S" for each in threads):
                return
        time.sleep(0.001)


def _run_as_child(answer: _Answer, request: dict[str, Any]) -> NoReturn:
    status = 1
    try:
        gc.freeze()  # Collecting would write to, and so copy, every page that is shared with the forkserver.
        gc.enable()
        # Not RLIMIT_AS: Polars reserves far more addresses than it uses. Setting fails where a lower limit
        # already stands, and on systems that have no such limit.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_DATA, (request["memory_bytes"],) * 2)
        print(json.dumps(answer(request)), flush=True)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
