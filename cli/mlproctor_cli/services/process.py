"""Settings, signals and limits of a long-running process.

The service calls `flock` itself, since importing `filelock` would slow its start.
"""

import contextlib
import fcntl
import functools
import resource
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from mlproctor_cli.output.errors import CommandError

if TYPE_CHECKING:
    from pydantic_settings import BaseSettings

S = TypeVar("S", bound="BaseSettings")

TRIM_SECONDS = 10
_M_ARENA_MAX = -8  # from glibc's malloc.h


def load(kind: type[S], **given: Any) -> S:
    """From the environment. A fault is named by its variable, and its value, which may be a secret, is not shown."""
    from pydantic import ValidationError
    from pydantic_settings import SettingsError

    try:
        return kind(**given)
    except SettingsError as error:
        raise CommandError(f"{error}; a list is written as JSON") from None
    except ValidationError as error:
        faults = {
            f"PROCTOR_{str(fault['loc'][0]).upper()}": "it is not set"
            if fault["type"] == "missing"
            else fault["msg"].removeprefix("Value error, ")
            for fault in error.errors()
        }
        raise CommandError("; ".join(f"{name}: {fault}" for name, fault in faults.items())) from None


def stop_signal() -> threading.Event:
    """Set by SIGINT or SIGTERM. Wait on it in short steps: a signal that another thread took is handled only then."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop


def allow_many_sockets() -> None:
    """Every long-poll holds one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(65536, hard)), hard))


@functools.cache
def return_freed_memory() -> None:
    """Call it before any thread starts. glibc keeps what is freed, and after many uploads that is more than is in use.

    It gives threads up to eight arenas a core, and `malloc_trim` leaves the free top of each but the first, which may
    be 64 MiB. So all share the first; they take turns at the interpreter anyway.
    """
    import ctypes

    def trim_for_ever(trim: Callable[[int], int]) -> None:
        while True:
            time.sleep(TRIM_SECONDS)
            trim(0)

    libc = ctypes.CDLL(None)
    if trim := getattr(libc, "malloc_trim", None):
        libc.mallopt(_M_ARENA_MAX, 1)
        threading.Thread(target=trim_for_ever, args=(trim,), name="trim", daemon=True).start()


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Make a private folder, and keep any other process of ours out of it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CommandError(
                f"another service is using {folder}; stop it, or choose another folder"
            ) from None
        yield
