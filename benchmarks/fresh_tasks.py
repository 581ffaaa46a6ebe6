"""The CPU time to make a task of each family, admission included, beside admission alone."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from benchmarks.rows import Row
from mlproctor_catalog.admission.admit import admit
from mlproctor_catalog.builders.generate import SKILLS, Size, making

T = TypeVar("T")

TURNS = {Size.MICRO: 3, Size.FULL: 1}
MICRO_SECONDS = 5


def seconds(work: Callable[[], T]) -> tuple[float, T]:
    started = time.process_time()
    result = work()
    return time.process_time() - started, result


def measure() -> list[Row]:
    rows = []
    for size, turns in TURNS.items():
        making_times, admitting_times = [], []
        with tempfile.TemporaryDirectory() as scratch:
            count = turns * len(SKILLS)
            tasks = making.generate(b"benchmark", Path(scratch), count, list(SKILLS), size)
            for _ in range(count):
                taken, made = seconds(tasks.__next__)
                making_times.append(taken)
                admitting_times.append(seconds(lambda made=made: admit(made.path))[0])
        ours, baseline = map(statistics.median, (making_times, admitting_times))
        limit = MICRO_SECONDS if size is Size.MICRO else None
        rows += [
            Row(f"Make a {size} task", ours, "s of CPU", "admitting it", baseline),
            Row(f"The slowest of {count}", max(making_times), "s of CPU", at_most=limit),
        ]
    return rows
