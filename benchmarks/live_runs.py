"""What live runs cost one gateway, on PostgreSQL and Redis, with the sweeper beside it. Nothing is executed.

First a worker's own code holds the leases of 100 silent jobs. Then one of those jobs is copied in SQL, with its run
and its token, for the 5,000 of `crowd`.
"""

import contextlib
import secrets
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psycopg
import uvloop

from benchmarks import crowd, processes
from benchmarks.copies import copy
from benchmarks.rows import Row
from mlproctor_cli.services.process import allow_many_sockets
from mlproctor_controller.auth import tokens
from mlproctor_controller.schemas.worker import Claim, orders_wait
from mlproctor_controller.storage.tables import Role
from mlproctor_workers.client import GatewayClient
from mlproctor_workers.jobs.heartbeat import Heartbeater
from tests.support.cluster import Component
from tests.support.remote import Remote
from tests.support.rules import Rules, migrate
from tests.support.services import Postgres, Redis, free_port
from tests.support.waiting import until

SILENT_JOBS, RUNS = 100, 5000
IDLE_SECONDS = 8


@dataclass
class Site:
    rules: Rules
    port: int
    pool_token: str
    operator: Remote
    pids: dict[str, int]

    def cpu_seconds(self) -> dict[str, float]:
        return {part: processes.family_cpu_seconds(pid) for part, pid in self.pids.items()}

    def cores(self, seconds: float) -> dict[str, float]:
        before = self.cpu_seconds()
        time.sleep(seconds)
        return {part: (used - before[part]) / seconds for part, used in self.cpu_seconds().items()}


@contextlib.contextmanager
def one_gateway(folder: Path) -> Iterator[Site]:
    with contextlib.ExitStack() as stack:
        postgres = Postgres(folder / "postgres")
        postgres.fsync = "on"
        url, redis = stack.enter_context(postgres).url(), stack.enter_context(Redis(folder / "redis"))
        migrate(url)
        rules = Rules(folder, url, log_secret=(secret := secrets.token_hex(20)))
        stack.callback(rules.controller.database.close)
        rules.controller.blobs.prepare()
        port = free_port()
        settings = {
            "PROCTOR_DATABASE_URL": url,
            "PROCTOR_BLOB_URL": str(folder / "blobs"),
            "PROCTOR_QUEUE_URL": redis.url,
            "PROCTOR_GRADER_URL": f"http://127.0.0.1:{free_port()}",  # nothing is graded
            "PROCTOR_GRANT_KEY": secrets.token_hex(20),
            "PROCTOR_LOG_SECRET": secret,
        }
        gateway = Component(folder, "gateway", ["gateway", "--port", port], settings)
        sweeper = Component(folder, "controller", ["controller"], settings)
        for part in (gateway, sweeper):
            part.start()
            stack.callback(part.kill)
        until(lambda: gateway.is_ready() and sweeper.is_ready(), 60)
        pool, operator = (
            rules.do(tokens.create, rules.operator, role, "benchmark", None, None)[1]
            for role in (Role.WORKER, Role.OPERATOR)
        )
        pids = {"gateway": gateway.process.pid, "PostgreSQL": postgres.process.pid}
        yield Site(rules, port, pool, Remote(f"http://127.0.0.1:{port}", operator), pids)


def silent_jobs(site: Site, stack: contextlib.ExitStack) -> tuple[list[Row], str]:
    """The rows, and a run whose job is still running."""
    rules, task = site.rules, site.rules.new_task()
    runs = [rules.begin(task) for _ in range(SILENT_JOBS)]
    idle = site.cores(IDLE_SECONDS)
    link = GatewayClient(f"http://127.0.0.1:{site.port}", site.pool_token)
    link.report(node := crowd.node("real", slots=SILENT_JOBS))
    period, held = orders_wait(rules.controller.settings.lease_seconds), []
    began = time.monotonic()
    for at, run in enumerate(runs):
        # Jobs that began together would share more transactions than real ones do.
        time.sleep(max(0, began + period * at / len(runs) - time.monotonic()))
        rules.queue_job(run)
        lease = link.claim(Claim(lease=secrets.token_hex(16), node=node.name, boot=node.boot, wait=5))
        held.append((lease, stack.enter_context(Heartbeater(lease))))
    time.sleep(1)
    running = site.cores(period)
    assert not any(heartbeater.stop.is_set() for _, heartbeater in held)

    delays = []
    for lease, heartbeater in held[1:]:
        asked, job = time.monotonic(), lease.assignment
        site.operator.post("/v1/ops", {"op": "cancel", "run": job.run, "job": job.job})
        assert heartbeater.stop.wait(10)
        delays.append(1000 * (time.monotonic() - asked))
        lease.commit(code="cancelled")
    work = f"A minute of one silent job, among {SILENT_JOBS}"
    costs = {part: 60_000 * (running[part] - idle[part]) / SILENT_JOBS for part in running}
    return [
        Row(f"{work}: the gateway's CPU", costs["gateway"], "ms", at_most=40),
        Row(f"{work}: PostgreSQL's CPU", costs["PostgreSQL"], "ms"),
        Row("A cancel, until its worker knows", statistics.median(delays), "ms"),
    ], runs[0]


def copy_live_run(database: psycopg.Connection, run: str, lease_seconds: float) -> None:
    own, node = f"'{crowd.RUN}' || n", f"'{crowd.NODE}' || n / {crowd.SLOTS}"
    runs = f"'id', {own}, 'attempt', -1 - n, 'position', -1 - n, 'request_id', null, 'node', {node}"
    copy(database, "runs", f"id = '{run}'", RUNS, runs)
    secret = f"encode(sha256(convert_to('{crowd.TOKEN}' || n, 'UTF8')), 'hex')"
    token = f"'id', 'tok_' || n, 'name', {own}, 'scope', jsonb_build_array({own}), 'secret_sha256', {secret}"
    copy(database, "tokens", f"name = '{run}'", RUNS, token)
    lease = f"'lease', '{crowd.LEASE}' || n, 'due_at', now() + interval '{lease_seconds} seconds'"
    jobs = f"'id', '{crowd.JOB}' || n, 'run_id', {own}, 'node', {node}, {lease}"
    copy(database, "jobs", f"run_id = '{run}'", RUNS, jobs)
    database.execute("ANALYZE")


def measure() -> list[Row]:
    processes.require_linux()
    allow_many_sockets()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        site = stack.enter_context(one_gateway(Path(folder)))
        rows, run = silent_jobs(site, stack)
        settings = site.rules.controller.settings
        database = stack.enter_context(psycopg.connect(settings.database_url, autocommit=True))
        copy_live_run(database, run, settings.lease_seconds)
        seen = uvloop.run(
            crowd.Crowd(site.port, site.pool_token, RUNS, settings.lease_seconds).live(site.cpu_seconds)
        )
        unended = f"SELECT count(*) FROM jobs WHERE id LIKE '{crowd.JOB}%' AND state != 'succeeded'"
        (failed,) = database.execute(unended).fetchone()
        memory = processes.peak_megabytes(site.pids["gateway"])
    for fault, count in seen.faults.items():
        print(f"{count} times: {fault}")
    work, baseline = f"{RUNS:,} live runs", "with no others"
    return [
        *rows,
        Row(f"{work}: errors, and answers that came late", seen.faults.total(), "calls", at_most=0),
        Row(f"{work}: jobs that were not committed", failed, "jobs", at_most=0),
        Row(f"{work}: the gateway's CPU", 100 * seen.cores["gateway"], "% of a core"),
        Row(f"{work}: PostgreSQL's CPU", 100 * seen.cores["PostgreSQL"], "% of a core"),
        Row(f"{work}: the gateway's peak memory", memory, "MB"),
        Row(
            f"{work}: status",
            statistics.median(seen.status_ms),
            "ms",
            baseline,
            statistics.median(seen.idle_status_ms),
        ),
        Row(f"{work}: status, 99th percentile", statistics.quantiles(seen.status_ms, n=100)[-1], "ms"),
        Row(f"{work}: commits, while the rest go on", seen.commits_a_second, "jobs/s"),
    ]
