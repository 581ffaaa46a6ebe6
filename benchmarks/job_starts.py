"""Job starts a second through one gateway, on PostgreSQL with 10,000 jobs running. Nothing is executed.

Simulated workers ask for jobs over HTTP as real ones do, and a start counts when its worker has the lease. First they
drain a queue. Then each agent calls `job` as soon as its last one has started, so that queueing is measured too.
The running jobs and the waiting runs are copies, in SQL, of real ones.
"""

import asyncio
import contextlib
import itertools
import json
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import psycopg
import uvloop

from benchmarks import crowd, load, processes
from benchmarks.copies import copy
from benchmarks.live_runs import Site, one_gateway
from benchmarks.rows import Row
from mlproctor_cli.services.process import allow_many_sockets
from mlproctor_controller.schemas.worker import Claim
from mlproctor_workers.jobs.puller import WAIT_SECONDS

RUNNING, STARTS = 10_000, 2000
WORKERS = STARTS // crowd.SLOTS
AGENTS_AT_ONCE = 32
MOST_SECONDS = 60
_AHEAD = "now() + interval '1 hour'"


def copy_runs(database: psycopg.Connection, name: str, run: str, count: int, first: int) -> tuple[str, str]:
    """The runs fill workers of that name. Gives the SQL for a copy's id and for its worker's name."""
    own, node, number = f"'{name}-' || n", f"'{name}-' || n % {count // crowd.SLOTS}", f"-{first} - n"
    report = f"one.report::jsonb || jsonb_build_object('name', '{name}-' || n)"
    workers = f"'name', {own}, 'report', {report}, 'seen_at', {_AHEAD}"
    copy(database, "nodes", "name = 'model'", count // crowd.SLOTS, workers)
    runs = f"'id', {own}, 'attempt', {number}, 'position', {number}, 'node', {node}"
    copy(database, "runs", f"id = '{run}'", count, runs)
    secret = f"encode(sha256(convert_to({own}, 'UTF8')), 'hex')"
    tokens = f"'id', {own}, 'name', {own}, 'scope', jsonb_build_array({own}), 'secret_sha256', {secret}"
    copy(database, "tokens", f"name = '{run}'", count, tokens)
    return own, node


async def rate(site: Site, name: str, agents: int, faults: Counter[str]) -> float:
    jobs, runs, all_started = set(), iter(range(STARTS)), asyncio.Event()
    started = defaultdict[str, asyncio.Event](asyncio.Event)

    async def ask(connection: load.Connection, request: bytes) -> dict | None:
        status, body = await connection.ask(request)
        if status != 200:
            faults[body.decode()] += 1
            return None
        return json.loads(body)

    async def worker(node: str) -> None:
        async with load.connected(site.port) as connection:
            for number in itertools.count():
                claim = Claim(lease=f"{node}-{number}", node=node, boot="first", wait=WAIT_SECONDS)
                request = load.post("/v1/worker/claim", site.pool_token, claim.model_dump_json())
                while not (grant := await ask(connection, request)):
                    pass
                faults["a job started twice"] += grant["assignment"]["job"] in jobs
                jobs.add(grant["assignment"]["job"])
                started[grant["assignment"]["run"]].set()
                if len(jobs) == STARTS:
                    all_started.set()

    async def agent() -> None:
        async with load.connected(site.port) as connection:
            for run in (f"{name}-{n}" for n in runs):
                await ask(connection, load.operation(run, "job", run=run, argv=["true"], request_id="first"))
                await started[run].wait()

    began = time.perf_counter()
    players = [*(worker(f"{name}-{n}") for n in range(WORKERS)), *(agent() for _ in range(agents))]
    tasks = list(map(asyncio.create_task, players))
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(all_started.wait(), MOST_SECONDS)
    took = time.perf_counter() - began
    for task in tasks:
        task.cancel()
    faults["a job was not started in time"] += STARTS - len(jobs)
    return len(jobs) / took


def measure() -> list[Row]:
    processes.require_linux()
    allow_many_sockets()
    faults = Counter[str]()
    with (
        tempfile.TemporaryDirectory() as folder,
        one_gateway(Path(folder)) as site,
        psycopg.connect(site.rules.controller.settings.database_url, autocommit=True) as database,
    ):
        rules, task = site.rules, site.rules.new_task()
        busy, waiting = rules.begin(task), rules.begin(task)
        rules.report_node(name="model", slots=crowd.SLOTS)
        rules.claim(rules.queue_job(busy), node="model")
        run, node = copy_runs(database, "busy", busy, RUNNING, 1)
        running = f"'id', {run}, 'run_id', {run}, 'lease', {run}, 'node', {node}, 'due_at', {_AHEAD}"
        copy(database, "jobs", f"run_id = '{busy}'", RUNNING, running)
        copy_runs(database, "idle", waiting, STARTS, RUNNING + 1)

        job = rules.queue_job(waiting)
        run, _ = copy_runs(database, "queued", waiting, STARTS, 2 * RUNNING)
        copy(database, "jobs", f"id = '{job}'", STARTS, f"'id', {run}, 'run_id', {run}")
        database.execute("DELETE FROM jobs WHERE id = %s", [job])
        database.execute("ANALYZE")

        drained = uvloop.run(rate(site, "queued", 0, faults))
        called = uvloop.run(rate(site, "idle", AGENTS_AT_ONCE, faults))
        (kept,) = database.execute(
            "SELECT count(*) FROM jobs WHERE id LIKE 'busy-%' AND state = 'running'"
        ).fetchone()
    assert kept == RUNNING, kept
    for fault, count in (+faults).items():
        print(f"{count} times: {fault}")
    work = f"Job starts, with {RUNNING:,} running"
    return [
        Row(f"{work}: from a queue", drained, "jobs/s", at_least=300),
        Row(f"{work}: from the agents' calls", called, "jobs/s"),
        Row(f"{work}: errors", faults.total(), "calls", at_most=0),
    ]
