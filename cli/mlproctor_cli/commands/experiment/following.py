"""Following hosted experiments while the service works through them."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from mlproctor._admin.client import AdminClient
from mlproctor._admin.experiments import Cell, CellState, ExperimentDetail, ExperimentState
from mlproctor._admin.hosting import ModelApi
from mlproctor.operations import JobStatus, RunState
from mlproctor.results import Result, RunStatus
from mlproctor_cli.commands.experiment.text import figure
from mlproctor_cli.commands.run import following, hosting
from mlproctor_scoring.wording import counted, dollars, plain

_POLL_SECONDS = 1
_SECONDS_BETWEEN_LINES = 30
_COLUMNS = ("system", "task", "seed", "state", "calls", "cost", "score")


class _Row(NamedTuple):
    experiment: ExperimentDetail
    cell: Cell
    result: Result | None
    """Of its last attempt."""

    @property
    def is_done(self) -> bool:
        return self.cell.state in (CellState.DONE, CellState.WITHDRAWN)

    @property
    def state(self) -> str:
        cell, result = self.cell, self.result
        if cell.given_up:
            return f"given up: {cell.given_up}"
        if cell.waiting_for and cell.waiting_for != "its turn":
            return f"waiting for {cell.waiting_for}"
        if result is None or cell.state is CellState.WITHDRAWN:
            return cell.state.replace("_", " ")
        if result.status:
            return result.status + ", to be rerun" * (cell.state is CellState.NEEDS_RERUN)
        doing = "running" if result.state is RunState.ACTIVE else "being scored"
        return doing + f", attempt {len(cell.runs)}" * (len(cell.runs) > 1)

    @property
    def score(self) -> str:
        if self.result is None or not (self.result.raw_score or self.result.score is not None):
            return ""
        return f"raw {self.result.raw_score}" if self.result.score is None else figure(self.result.score)


def follow(client: AdminClient, ids: list[str], progress: Callable[[str], None]) -> list[ExperimentDetail]:
    """Until each has ended or is stuck. A terminal gets a live table, and anything else a line for each change."""
    results: dict[str, Result] = {}
    said: dict[tuple[str, str, int], str] = {}
    summary, said_at = "", time.monotonic()
    with _live_table() as table:
        while True:
            experiments = [client.experiments.read(each) for each in ids]
            rows = [_row(client, each, cell, results) for each in experiments for cell in each.cells]
            total = _summary(rows, list(results.values()))
            for row in rows:
                key = (row.experiment.id, row.cell.task, row.cell.seed)
                if row.state != said.get(key, "not started"):
                    said[key] = row.state
                    failure = _failure(client, row.result)
                    if failure or not table:
                        progress(f"{_line(row, failure, is_alone=len(ids) == 1)} ({total})")
                        summary, said_at = total, time.monotonic()
            if table:
                table.update(_table(rows, total, table.console.height), refresh=True)
            elif total != summary and time.monotonic() - said_at > _SECONDS_BETWEEN_LINES:
                progress(total)
                summary, said_at = total, time.monotonic()
            if all(each.state is not ExperimentState.OPEN or each.stuck for each in experiments):
                return experiments
            time.sleep(_POLL_SECONDS)


def is_held_up(experiment: ExperimentDetail) -> bool:
    return bool(experiment.stuck) or any(cell.given_up for cell in experiment.cells)


def model_to_try(
    client: AdminClient, experiment: ExperimentDetail
) -> Iterator[tuple[str, tuple[ModelApi, ...]]]:
    """Its model, if it has one, with the formats that its agent speaks."""
    if (asked := experiment.hosting) and asked.model:
        model = client.models.read(asked.model)
        specs = [each.spec for each in client.agents.list() if each.id == asked.agent]
        if specs:
            yield model.name, hosting.spoken_apis(specs[0], model)


def resume(
    client: AdminClient, experiment: ExperimentDetail, parallel: int | None, progress: Callable[[str], None]
) -> None:
    """Only if there is cause, since each resumption allows its runs their reruns anew."""
    if is_held_up(experiment):
        progress(f"{experiment.id}: retrying the runs that the service had given up on")
    if is_held_up(experiment) or parallel not in (None, experiment.parallel):
        client.experiments.resume(experiment.id, parallel)


def shortfall(experiment: ExperimentDetail) -> str | None:
    if experiment.state is ExperimentState.ABANDONED:
        return f"{experiment.id} was abandoned: {experiment.reason}"
    if experiment.state is ExperimentState.OPEN:
        return f"{experiment.id} is stuck: {experiment.stuck}. Fix the cause, and run this command again"
    return None


def _row(client: AdminClient, experiment: ExperimentDetail, cell: Cell, results: dict[str, Result]) -> _Row:
    for attempt in cell.runs:
        if attempt.run not in results or results[attempt.run].state is not RunState.FINISHED:
            results[attempt.run] = client.result(attempt.run)
    return _Row(experiment, cell, results[cell.runs[-1].run] if cell.runs else None)


def _summary(rows: list[_Row], results: list[Result]) -> str:
    """The cost is of every attempt, since a run that was replaced was paid for too."""
    done = f"{sum(bool(row.is_done or (row.result and _counts(row.result))) for row in rows)} of {len(rows)} done"
    usages = [each.model_usage for each in results if each.model_usage]
    spent = []
    if cost := sum(each.cost or 0 for each in usages):
        spent.append(dollars(cost))
    if tokens := sum(each.input_tokens + each.output_tokens for each in usages if not each.cost):
        spent.append(counted(tokens, "token"))
    return done + f", {' and '.join(spent)} so far" * bool(spent)


def _counts(result: Result) -> bool:
    return result.status not in (None, RunStatus.INFRA_FAILURE)


def _line(row: _Row, failure: str | None, *, is_alone: bool) -> str:
    place = f"{row.experiment.system} on " * (not is_alone) + f"{row.cell.task}, seed {row.cell.seed}"
    run = f"{row.result.run} is " if row.result and not (row.cell.waiting_for or row.cell.given_up) else ""
    return f"{place}: {run}{row.state}" + f", score {row.score}" * bool(row.score) + (failure or "")


def _failure(client: AdminClient, result: Result | None) -> str | None:
    """Why an agent earned nothing, in its own last words."""
    if result is None or not _counts(result) or result.status is RunStatus.OK:
        return None
    for job_id in [each for launch in client.launches.all(run=result.run) for each in launch.jobs][-1:]:
        job = client.call(JobStatus(run=result.run, job=job_id))
        if how := following.failure(job):
            last = (job.stderr.strip() or job.stdout.strip()).rpartition("\n")[2][-300:]
            return f"; the agent {how}" + f", saying: {last}" * bool(last)
    return None


@contextlib.contextmanager
def _live_table() -> Iterator[Live | None]:
    console = Console(file=sys.stderr)
    if not (sys.stderr.isatty() and console.is_interactive):
        yield None
        return
    with Live(console=console, auto_refresh=False, redirect_stdout=False) as live:
        yield live


def _table(rows: list[_Row], total: str, height: int) -> Table:
    """If they do not all fit, the live runs come first."""
    room = max(1, height - 4)
    if len(rows) > room:
        rows = sorted(rows, key=lambda row: (row.cell.state is not CellState.LIVE, row.is_done))[:room]
    table = Table(*_COLUMNS, box=None, pad_edge=False, caption=Text(total), caption_justify="left")
    for row in rows:
        usage = row.result and row.result.model_usage
        cost = dollars(usage.cost) if usage and usage.cost is not None else ""
        place = (row.experiment.system, row.cell.task, row.cell.seed)
        cells = (*place, row.state, usage.calls if usage else "", cost, row.score)
        table.add_row(*(Text(plain(str(each)), no_wrap=True, overflow="ellipsis") for each in cells))
    return table
