"""What ten times the runs cost: an experiment of 500 runs beside one of 50, each in a gateway of its own.

The gateways are threads of this process, so its CPU time counts both ends of a call and nothing else on the machine.
"""

import contextlib
import functools
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.rows import ABOUT_TEN, Row
from tests.support.gateway import gateway, operator_token
from tests.support.remote import Remote
from tests.support.rules import Rules

FEW, FACTOR = 50, 10
TASKS = 10
PAGE = FEW
REPEATS = 3


class Experiment:
    def __init__(self, rules: Rules, operator: Remote, size: int) -> None:
        self.rules, self.operator, self.size = rules, operator, size
        self.tasks = [rules.new_task() for _ in range(TASKS)]
        self.id = rules.declare(*self.tasks, seeds=list(range(size // TASKS)))
        self.runs = []

    def begin(self, number: int) -> None:
        seed, task = divmod(number, TASKS)
        self.runs.append(self.operator.begin(self.tasks[task], seed=seed, experiment=self.id))

    def status(self, number: int) -> None:
        self.runs[number].status()

    def score(self, number: int) -> None:
        """The controller's part alone: no file is checked or graded."""
        run = self.runs[number].id
        self.rules.write(run, f"artifact {number}")
        self.rules.judge(self.rules.evaluate(run), str(1 + number % 19))
        self.rules.finish(run)

    def whole_runs(self) -> None:
        for step in (self.begin, self.status, self.score):
            for number in range(self.size):
                step(number)

    def listing(self) -> None:
        count, before = 0, None
        while count < self.size:
            page = self.operator.get("/v1/runs", before=before, limit=PAGE)
            count, before = count + len(page), page[-1]["run"]

    def search(self) -> None:
        count, start = 0, 0
        while start is not None:
            page = self.operator.get("/v1/audit/results", system="ours", start=start, limit=PAGE)
            count, start = count + len(page["results"]), page["next"]
        assert count == self.size

    def report(self) -> None:
        self.operator.get(f"/v1/experiments/{self.id}/report")


@contextlib.contextmanager
def experiment(size: int) -> Iterator[Experiment]:
    with tempfile.TemporaryDirectory() as folder:
        rules = Rules(Path(folder))
        rules.report_node()
        token = operator_token(rules)
        with (
            gateway(rules) as url,
            Remote(url, token) as operator,
        ):
            yield Experiment(rules, operator, size)


def cpu_seconds(work: Callable[..., None], *arguments: object) -> float:
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def peak_megabytes(work: Callable[[], None]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def compared(work: str, unit: str, few: float, many: float) -> Row:
    return Row(f"{FEW * FACTOR:,} runs: {work}", many, unit, f"{FEW} runs", few, at_most=ABOUT_TEN)


def measure() -> list[Row]:
    rows = []
    with experiment(FEW) as few, experiment(FEW * FACTOR) as many:
        for name, step in (
            ("begin each", Experiment.begin),
            ("status of each", Experiment.status),
            ("score and finish each", Experiment.score),
        ):
            spent = {few: 0.0, many: 0.0}
            for number in range(many.size):
                spent[many] += cpu_seconds(step, many, number)
                if number % FACTOR == FACTOR - 1:
                    spent[few] += cpu_seconds(step, few, number // FACTOR)
            rows.append(compared(name, "CPU s", *spent.values()))
        for name, whole in (
            ("list all", Experiment.listing),
            ("search, finding all", Experiment.search),
            ("report", Experiment.report),
        ):
            works = [functools.partial(whole, each) for each in (few, many)]
            times = [[cpu_seconds(work) for work in works] for _ in range(REPEATS)]
            rows.append(compared(name, "CPU s", *map(min, zip(*times, strict=True))))
            rows.append(compared(f"{name}, peak of Python's heap", "MB", *map(peak_megabytes, works)))
    # Tracing the heap is slow, so these runs are not the ones that were timed.
    with experiment(FEW) as few, experiment(FEW * FACTOR) as many:
        peaks = [peak_megabytes(each.whole_runs) for each in (few, many)]
    rows.append(compared("begin, status and score of each, peak of Python's heap", "MB", *peaks))
    return rows
