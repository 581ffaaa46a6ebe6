"""Starting a job, and listing the workers, on PostgreSQL with 10,000 jobs running against 1,000.

A claim is the gateway's read that chooses the job, and the transaction that starts it. One running job is made
through the controller, and its rows are copied.
"""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import psycopg

from benchmarks.copies import copy
from benchmarks.rows import Row
from mlproctor_controller.jobs import placement, scheduling, workers
from tests.support.rules import Rules, migrate
from tests.support.services import Postgres

SIZES = (1_000, 10_000)
SLOTS, TURNS = 8, 40


def crowded(folder: Path, url: str, running: int) -> tuple[Rules, str]:
    folder.mkdir()
    migrate(url)
    rules = Rules(folder, url, pool_live_runs=2 * running)
    rules.report_node(slots=2 * TURNS)
    task = rules.new_task()
    rules.start_job(run := rules.begin(task))
    own, node = "'copy-' || n", f"'node-' || n / {SLOTS}"
    with psycopg.connect(url, autocommit=True) as database:
        copy(database, "nodes", "name = 'node'", running // SLOTS, "'name', 'node-' || n")
        copy(
            database, "runs", f"id = '{run}'", running, f"'id', {own}, 'attempt', -1 - n, 'position', -1 - n"
        )
        jobs = f"'id', {own}, 'run_id', {own}, 'lease', {own}, 'node', {node}"
        copy(database, "jobs", f"run_id = '{run}'", running, jobs)
        database.execute("ANALYZE")
    return rules, task


def claim(rules: Rules, task: str, turn: int) -> float:
    job = rules.queue_job(rules.begin(task))
    request = rules.asking(lease=f"lease-{turn}")
    began = time.perf_counter()
    with rules.controller.read() as tx:
        chosen = placement.deal(tx, [request.node], placement.waiting(tx))[request.node]
    (given,) = rules.do(scheduling.claim_together, [scheduling.Ask(rules.worker, request, chosen)])
    assert given.job == job
    return 1000 * (time.perf_counter() - began)


def listing(rules: Rules, *_: object) -> float:
    began = time.perf_counter()
    with rules.controller.read() as tx:
        workers.listing(tx)
    return 1000 * (time.perf_counter() - began)


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        postgres = Postgres(Path(name, "postgres"))
        postgres.fsync = "on"
        stack.enter_context(postgres)
        both = [crowded(Path(name, str(size)), postgres.new_database(), size) for size in SIZES]
        for rules, _ in both:
            stack.callback(rules.controller.database.close)
        rows = []
        for what, work, turns in (("A claim", claim, TURNS), ("The list of workers", listing, 5)):
            times = [[work(*each, turn) for each in both] for turn in range(turns)]
            few, many = map(statistics.median, zip(*times, strict=True))
            rows.append(Row(f"{what}, with 10,000 jobs running", many, "ms", "1,000 jobs", few, at_most=12))
    return rows
