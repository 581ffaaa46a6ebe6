"""What the runner leaves to a command: printing its progress, and acting on signals."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import typer

from mlproctor_cli.commands.run.confining import confinement_for
from mlproctor_cli.output.terminal import complain

if TYPE_CHECKING:
    from mlproctor.agents import Settings
    from mlproctor_runner.agents.supervisor import Supervisor


@contextlib.contextmanager
def supervising(
    argv: list[str], settings: "Settings", if_interrupted: str, *, unconfined: bool
) -> Iterator["Supervisor"]:
    """A signal that ends the command stops its agents too."""
    from mlproctor_runner.agents.supervisor import Supervisor

    with (
        reporting(if_interrupted) as progress,
        Supervisor(
            argv, settings, progress, confinement_for(argv, settings.kit, unconfined=unconfined)
        ) as supervisor,
    ):
        yield supervisor


@contextlib.contextmanager
def reporting(if_interrupted: str) -> Iterator[Callable[[str], None]]:
    """Gives the way to print a line of progress. Ctrl-C, SIGTERM and SIGHUP end the command with status 130."""
    started, speaking, silent = time.monotonic(), threading.Lock(), False

    def progress(line: str) -> None:
        with speaking, contextlib.suppress(OSError):  # a closed terminal must not block an agent's output
            if not silent:
                complain(f"[{time.monotonic() - started:5.0f} s] {line}")

    try:
        with _interrupted_by(signal.SIGTERM, signal.SIGHUP):
            yield progress
    except KeyboardInterrupt:
        progress(f"Interrupted. {if_interrupted}")
        raise typer.Exit(130) from None
    finally:
        with speaking:  # a thread that held standard error as we exit would abort the interpreter
            silent = True


@contextlib.contextmanager
def _interrupted_by(*signals: signal.Signals) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for each in signals:
            if signal.getsignal(each) is not signal.SIG_IGN:  # nohup
                stack.callback(signal.signal, each, signal.signal(each, signal.default_int_handler))
        yield
