"""`status` calls a second while 1,000 live runs each hold a long-poll, beside an empty FastAPI route."""

import asyncio
import contextlib
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import uvloop

from benchmarks import load, processes
from benchmarks.rows import Row
from mlproctor.operations import MAX_WAIT_SECONDS
from mlproctor_cli.services.process import allow_many_sockets
from tests.support.remote import Remote
from tests.support.service import Service

RUNS = 1000
ROUNDS = 15
SECONDS = 3

# Served just as the gateway is.
EMPTY = """
import sys
from fastapi import FastAPI
from mlproctor_cli.services.http import listen, served

app = FastAPI()

@app.post("/v1/ops")
async def empty():
    return {"ok": True}

with listen(0) as listener, served(app, listener):
    print(listener.getsockname()[1], flush=True)
    sys.stdin.read()
"""


@dataclass
class Contender:
    pid: int
    port: int
    rates: list[float] = field(default_factory=list)
    cpu_ms: list[float] = field(default_factory=list)
    answers: int = 0
    errors: int = 0

    async def take(self, requests: list[bytes]) -> None:
        cpu, started = processes.cpu_seconds(self.pid), time.perf_counter()
        tally = await load.flood(self.port, requests, SECONDS)
        self.rates.append(tally.answers / (time.perf_counter() - started))
        self.cpu_ms.append(1000 * (processes.cpu_seconds(self.pid) - cpu) / tally.answers)
        self.answers += tally.answers
        self.errors += tally.errors


@contextlib.contextmanager
def empty_route() -> Iterator[Contender]:
    with subprocess.Popen(
        [sys.executable, "-c", EMPTY], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:
        yield Contender(server.pid, int(server.stdout.readline()))


async def hold_polls(port: int, runs: list, tally: load.Tally) -> list[load.Caller]:
    """The first waits differ, so that the polls then come round evenly."""
    callers = []
    for number, run in enumerate(runs, 1):
        first, later = (
            load.operation(run.token, "status", run=run.id, wait=MAX_WAIT_SECONDS * share)
            for share in (number / len(runs), 1)
        )
        callers.append(await load.call(port, itertools.chain([first], itertools.repeat(later)), tally))
    return callers


async def compete(ours: Contender, empty: Contender, runs: list) -> list[Row]:
    polls, memory = load.Tally(), processes.resident_megabytes(ours.pid)
    callers = await hold_polls(ours.port, runs, polls)
    await asyncio.sleep(SECONDS)
    cpu = processes.cpu_seconds(ours.pid)
    await asyncio.sleep(2 * SECONDS)
    holding = (processes.cpu_seconds(ours.pid) - cpu) / (2 * SECONDS)
    memory = processes.resident_megabytes(ours.pid) - memory

    requests = [load.operation(run.token, "status", run=run.id) for run in runs]
    for _ in range(ROUNDS):
        await ours.take(requests)
        await empty.take(requests)
    for caller in callers:
        caller.hang_up()
    ours.answers += polls.answers
    ours.errors += polls.errors
    return [
        Row(f"Holding {len(runs):,} long-polls: CPU", 100 * holding, "% of a core"),
        Row(f"Holding {len(runs):,} long-polls: memory", memory, "MB"),
    ]


def recorded_polls(operator: Remote, runs: list) -> int:
    runs[0].list()  # its record is committed before its answer, and after every earlier poll's
    exports = (operator._http.get(f"/v1/runs/{run.id}/trajectory").raise_for_status() for run in runs)
    entries = (json.loads(line) for export in exports for line in export.text.splitlines())
    return sum(entry["times"] for entry in entries if entry.get("op") == "status")


def contest(operator: Remote, task: str, ours: Contender) -> list[Row]:
    processes.require_linux()
    allow_many_sockets()
    runs = [operator.begin(task) for _ in range(RUNS)]
    with empty_route() as empty:
        holding = uvloop.run(compete(ours, empty, runs))
    unrecorded = max(0, ours.answers - recorded_polls(operator, runs))
    median, baseline = statistics.median, "an empty FastAPI route"
    return [
        Row(
            f"status, with {RUNS:,} runs each holding a long-poll",
            median(ours.rates),
            "calls/s",
            baseline,
            median(empty.rates),
            at_least=0.2,
        ),
        Row(
            "status: CPU a call, its record included",
            median(ours.cpu_ms),
            "ms",
            baseline,
            median(empty.cpu_ms),
        ),
        Row("status: errors and calls not recorded", ours.errors + unrecorded, "calls", at_most=0),
        *holding,
    ]


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder, Service(Path(folder), starter_tasks=False) as service:
        return contest(service.operator, service.new_task(), Contender(service.process.pid, service.port))
