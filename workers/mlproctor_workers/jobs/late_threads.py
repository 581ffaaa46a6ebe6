"""Threads that look after a running job. Most jobs end before there is anything to do, and are spared their start."""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

DELAY_SECONDS = 0.1

_waiting: SimpleQueue[tuple[float, Callable[[], None], str, threading.Event]] = SimpleQueue()
_lock = threading.Lock()
_starter: threading.Thread | None = None


def start(target: Callable[[], None], name: str, *, unless: threading.Event) -> None:
    """Start a daemon thread in a moment, if `unless` has not been set by then."""
    global _starter
    with _lock:
        if not (_starter and _starter.is_alive()):
            _starter = threading.Thread(target=_start_those_due, name="starter", daemon=True)
            _starter.start()
    _waiting.put((time.monotonic() + DELAY_SECONDS, target, name, unless))


def _start_those_due() -> None:
    while True:
        _start_when_due(*_waiting.get())


def _start_when_due(due: float, target: Callable[[], None], name: str, unless: threading.Event) -> None:
    # Waiting on the event would wake this thread just as the job's answer is being sent.
    if not unless.is_set():
        time.sleep(max(0, due - time.monotonic()))
    if not unless.is_set():
        try:
            threading.Thread(target=target, name=name, daemon=True).start()
        except RuntimeError:  # no thread can start now
            start(target, name, unless=unless)
