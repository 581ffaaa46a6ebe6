"""What one trivial job costs each part of the service, for sizing it. What a part uses while idle is taken off."""

import contextlib
import sqlite3
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psycopg

from benchmarks import processes
from benchmarks.jobs import WARM_UP, durable_cluster, trivial_job
from benchmarks.rows import Row
from mlproctor import Run
from tests.support.service import Service

Meters = dict[tuple[str, str], Callable[[], float]]

IDLE_SECONDS = 6


def measure() -> list[Row]:
    processes.require_linux()
    with tempfile.TemporaryDirectory(prefix="mlproctor-bench-") as name:
        return [*embedded(Path(name)), *cluster(Path(name))]


def embedded(folder: Path) -> list[Row]:
    with (
        Service(folder, starter_tasks=False) as service,
        contextlib.closing(sqlite3.connect(service.home / "controller/state.db")) as database,
    ):
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        meters: Meters = {
            ("CPU, with the sandbox's", "ms"): lambda: 1000 * processes.cpu_seconds(service.process.pid),
            ("database growth", "bytes"): lambda: database.execute(size).fetchone()[0],
        }
        return per_job("embedded", service.begin(), 500, meters)


def cluster(folder: Path) -> list[Row]:
    with (
        durable_cluster(folder) as (parts, run),
        psycopg.connect(parts.postgres.url(), autocommit=True) as database,
    ):

        def cpu(*pids: int) -> Callable[[], float]:
            return lambda: 1000 * sum(map(processes.family_cpu_seconds, pids))

        def named(kind: str) -> list[int]:
            return [part.process.pid for name, part in parts.parts.items() if name.startswith(kind)]

        def asked(query: str) -> Callable[[], float]:
            return lambda: float(database.execute(f"SELECT {query}").fetchone()[0])

        meters: Meters = {
            **{(f"{kind} CPU", "ms"): cpu(*named(kind)) for kind in ("gateway", "worker", "controller")},
            ("PostgreSQL CPU", "ms"): cpu(parts.postgres.process.pid),
            ("Redis CPU", "ms"): cpu(parts.redis.process.pid),
            ("write transactions", "commits"): asked("pg_snapshot_xmax(pg_current_snapshot())::text"),
            ("write-ahead log", "bytes"): asked("pg_current_wal_lsn() - '0/0'"),
            ("database growth", "bytes"): asked("pg_database_size(current_database())"),
        }
        return per_job("cluster", run, 100, meters)


def per_job(where: str, run: Run, jobs: int, meters: Meters) -> list[Row]:
    def use(action: Callable[[], object]) -> tuple[float, list[float]]:
        before, began = [read() for read in meters.values()], time.monotonic()
        action()
        seconds = time.monotonic() - began
        return seconds, [read() - was for read, was in zip(meters.values(), before, strict=True)]

    for _ in range(WARM_UP):
        trivial_job(run)
    busy_seconds, busy = use(lambda: [trivial_job(run) for _ in range(jobs)])
    idle_seconds, idle = use(lambda: time.sleep(IDLE_SECONDS))
    return [
        Row(f"One job, {where}: {what}", max(0, used - resting * busy_seconds / idle_seconds) / jobs, unit)
        for (what, unit), used, resting in zip(meters, busy, idle, strict=True)
    ]
