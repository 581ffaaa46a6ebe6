"""How far a download or another long step is, on standard error."""

import contextlib
import sys
import time
from collections.abc import Iterator

from rich import progress as bars
from rich.console import Console

from mlproctor_catalog.files.progress import Progress, size_text
from mlproctor_cli.output.terminal import complain

_SECONDS_BETWEEN_LINES = 30


@contextlib.contextmanager
def showing_progress(subject: str) -> Iterator[Progress]:
    """A bar on a terminal. In a log, a line for each step, and another now and then."""
    columns = (*bars.Progress.get_default_columns(), bars.DownloadColumn(), bars.TransferSpeedColumn())
    live = sys.stderr.isatty()
    current, said_at = "", 0.0
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, disable=not live) as bar:

        def show(step: str, done: int | None = None, total: int | None = None) -> None:
            nonlocal current, said_at
            if step == current and time.monotonic() - said_at < (0.1 if live else _SECONDS_BETWEEN_LINES):
                return
            if not live:
                amount = f", {size_text(done or 0)} of {size_text(total)}" if total else ""
                complain(f"{subject}: {step}{amount}")
            elif step == current:
                bar.update(bar.task_ids[0], completed=done or 0, total=total)
            else:
                for finished in bar.task_ids:
                    bar.remove_task(finished)
                bar.add_task(f"{subject}: {step}", completed=done or 0, total=total)
            current, said_at = step, time.monotonic()

        yield show
