"""The `status` benchmark against one gateway of a cluster, whose PostgreSQL shares the machine."""

import dataclasses
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.jobs import durable_cluster
from benchmarks.rows import Row
from benchmarks.status import Contender, contest


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder, durable_cluster(Path(folder)) as (cluster, _):
        gateway = Contender(cluster.parts["gateway-0"].process.pid, urlsplit(cluster.urls[0]).port)
        rows = contest(cluster.operator, cluster.new_task(), gateway)
    return [dataclasses.replace(row, work=f"On PostgreSQL: {row.work}") for row in rows]
