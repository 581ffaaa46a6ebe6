"""What a job costs beside a bare container call, and how that grows with its workspace.

Each figure is the median time from the SDK's call to the committed result of `true`. The baselines run `true` in the
same runtime through the docker SDK, and take turns with our jobs, so that both meet the same load. After a job, its
worker prepares the next sandbox; a pause keeps that out of the baseline's turn.
"""

import contextlib
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import processes
from benchmarks.rows import ABOUT_TEN, CannotRun, Row
from mlproctor import Client, Run
from tests.support import docker
from tests.support.cluster import Cluster
from tests.support.service import Service
from tests.support.tasks import taken_on_trust, write_task

GB = 10**9
DATA_FILES, DATA_BYTES = 1000, 10 * GB
WORK_FILES, WORK_BYTES = 10_000, 5 * GB
FEW_FILES = 3000
WARM_UP = 5
PAUSE_SECONDS = 0.05

FILL = """
import os, sys
count, size = map(int, sys.argv[1:])
content = b"x" * size
for number in range(count):
    os.makedirs(str(number // 100), exist_ok=True)
    with open(f"{number // 100}/{number}", "wb") as file:
        file.write(content)
"""


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory(prefix="mlproctor-bench-") as name:
        folder = Path(name)
        if shutil.disk_usage(folder).free < 1.2 * (2 * DATA_BYTES + WORK_BYTES):
            raise CannotRun(f"it needs 30 GB free in {folder.parent}; set TMPDIR")
        for part in ("embedded", "cluster"):
            (folder / part).mkdir()
        if not docker.dockerd():
            print("Without root and dockerd (`make services`), the rows beside Docker are left out.")
            with Service(folder / "embedded") as service:
                return [*workspace_rows(service), *growth_rows(folder)]
        with docker.engine(folder / "engine") as engine, Service(folder / "embedded") as service:
            rows = [*job_rows(service, engine), begin_row(service, engine), *workspace_rows(service)]
        return [*rows, cluster_row(folder / "cluster"), *growth_rows(folder)]


def job_rows(service: Service, engine: docker.Engine) -> list[Row]:
    run = service.begin()
    with idle_container(engine) as execute:
        ours, theirs = in_turns(100, lambda: trivial_job(run), execute)
        ours_unpaused, theirs_unpaused = (
            in_turns(50, action, settle=lambda: None)[0] for action in (lambda: trivial_job(run), execute)
        )
    return [
        Row("A trivial job, embedded", ours, "ms", "docker exec", theirs, at_most=0.3),
        Row(
            "The same, back to back with no pause",
            ours_unpaused,
            "ms",
            "docker exec",
            theirs_unpaused,
            at_most=0.4,
        ),
    ]


@contextlib.contextmanager
def durable_cluster(folder: Path) -> Iterator[tuple[Cluster, Run]]:
    """Either of two workers runs the run's jobs, and one of them reports to another gateway than the agent's."""
    with Cluster(folder) as cluster:
        cluster.postgres.stop()
        cluster.postgres.fsync = "on"
        cluster.postgres.start()
        cluster.until_ready()
        begun = cluster.operator.begin(cluster.new_task())
        yield cluster, Client(cluster.urls[0], begun.token).run(begun.id)


def cluster_row(folder: Path) -> Row:
    with durable_cluster(folder) as (cluster, run), idle_container(cluster.engine) as execute:
        ours, theirs = in_turns(100, lambda: trivial_job(run), execute)
    return Row(
        "A trivial job on PostgreSQL, Redis, S3 and Docker", ours, "ms", "docker exec", theirs, at_most=1
    )


def begin_row(service: Service, engine: docker.Engine) -> Row:
    task = write_task(service.folder / "large", "large")
    for number in range(DATA_FILES):
        with (task / f"data/{number}.bin").open("wb") as file:
            file.write(str(number).encode())  # Files that are alike would be stored once.
            file.truncate(DATA_BYTES // DATA_FILES)
    service.operator.install(taken_on_trust(task))

    def first_output() -> None:
        job = service.operator.begin("large").job(["echo", "ready"], wait=True)
        assert job.stdout == "ready\n", job

    ours, theirs = in_turns(15, first_output, lambda: docker_run(engine))
    work = "`begin` to the first job's output, with 10 GB of data cached"
    return Row(work, ours, "ms", "docker run", theirs, at_most=0.5)


def workspace_rows(service: Service) -> list[Row]:
    empty, full = service.begin(), service.begin()
    fill(full, WORK_FILES, WORK_BYTES // WORK_FILES)
    os.sync()
    ours, theirs = in_turns(50, lambda: trivial_job(full), lambda: trivial_job(empty))
    work = "A trivial job in an unchanged workspace of 10,000 files and 5 GB"
    return [Row(work, ours, "ms", "an empty one", theirs, at_most=4)]


def growth_rows(folder: Path) -> list[Row]:
    processes.require_linux()
    few, many = (costs_of(folder / str(files), files) for files in (FEW_FILES, 10 * FEW_FILES))
    return [
        Row(
            f"{work} {10 * FEW_FILES:,} files",
            many[work, unit],
            unit,
            f"{FEW_FILES:,}",
            cost,
            at_most=ABOUT_TEN,
        )
        for (work, unit), cost in few.items()
    ]


def costs_of(folder: Path, files: int) -> dict[tuple[str, str], float]:
    """In a service of its own, since a process keeps the memory that it once needed."""
    folder.mkdir()
    with Service(folder, starter_tasks=False) as service:
        run = service.begin()
        trivial_job(run)
        processes.forget_peak(service.process.pid)
        resting, began = processes.resident_megabytes(service.process.pid), time.perf_counter()
        fill(run, files, 100)
        writing = time.perf_counter() - began
        (trivial,) = in_turns(10, lambda: trivial_job(run))
        return {
            ("A job that writes", "s"): writing,
            ("A trivial job among", "ms"): trivial,
            ("The service's added memory for", "MB"): processes.peak_megabytes(service.process.pid) - resting,
        }


def fill(run: Run, files: int, size: int) -> None:
    job = run.job(["python3", "-c", FILL, str(files), str(size)]).wait()
    assert job.state == "succeeded", job


def trivial_job(run: Run) -> None:
    job = run.job(["true"], wait=True)
    assert job.state == "succeeded", job


@contextlib.contextmanager
def idle_container(engine: docker.Engine) -> Iterator[Callable[[], None]]:
    container = engine.client.containers.run(
        engine.image, ["sleep", "3600"], network_mode="none", detach=True
    )

    def execute() -> None:
        assert container.exec_run(["true"]).exit_code == 0

    try:
        yield execute
    finally:
        container.remove(force=True)


def docker_run(engine: docker.Engine) -> None:
    engine.client.containers.run(engine.image, ["true"], network_mode="none", remove=True)


def in_turns(
    times: int, *actions: Callable[[], None], settle: Callable[[], object] = lambda: time.sleep(PAUSE_SECONDS)
) -> list[float]:
    """Each action's median, in milliseconds."""
    taken: list[list[float]] = [[] for _ in actions]
    for _ in range(WARM_UP + times):
        for action, seconds in zip(actions, taken, strict=True):
            settle()
            began = time.perf_counter()
            action()
            seconds.append(time.perf_counter() - began)
    return [1000 * statistics.median(seconds[WARM_UP:]) for seconds in taken]
