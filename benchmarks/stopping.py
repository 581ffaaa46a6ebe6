"""How long a cancel and a deadline take to end a job, on PostgreSQL, Redis, S3 and Docker."""

import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.jobs import durable_cluster
from benchmarks.rows import Row
from tests.support.cluster import Cluster
from tests.support.waiting import until

TRIES = 8
ENDLESS = ["sh", "-c", "echo up; sleep 300"]


def cancelling(cluster: Cluster, task: str) -> float:
    job = cluster.operator.begin(task).job(ENDLESS)
    until(lambda: job.refresh().stdout)
    started = time.monotonic()
    assert job.cancel().state == "cancelled"
    return time.monotonic() - started


def meeting_the_deadline(cluster: Cluster, task: str) -> float:
    run = cluster.operator.begin(task)
    job = run.job(ENDLESS).wait()
    assert (job.code, job.stdout) == ("deadline", "up\n")
    return (job.ended_at - run.status().deadline).total_seconds()


def killing_a_bare_container(cluster: Cluster, _: str) -> float:
    container = cluster.engine.client.containers.run(
        cluster.engine.image, ENDLESS, detach=True, network_mode="none"
    )
    started = time.monotonic()
    container.remove(force=True)
    return time.monotonic() - started


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder, durable_cluster(Path(folder)) as (cluster, _):
        task = cluster.new_task(wall_seconds=4)
        ways = (cancelling, meeting_the_deadline, killing_a_bare_container)
        rounds = [[way(cluster, task) for way in ways] for _ in range(TRIES)]
    cancel, deadline, bare = map(statistics.median, zip(*rounds, strict=True))
    return [
        Row("A cancel, to the job's end", cancel, "s", "docker rm --force", bare),
        Row("A deadline, to the job's end", deadline, "s", "docker rm --force", bare),
    ]
