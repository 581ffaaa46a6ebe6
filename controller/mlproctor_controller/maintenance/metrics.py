"""The state of the whole service, read from the database at each Prometheus scrape."""

from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from mlproctor_controller.jobs import utilisation
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.transaction import Transaction


class StateCollector(Collector):
    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    def describe(self) -> list[Metric]:
        return []  # or registering would query the database

    def collect(self) -> Iterator[Metric]:
        up = GaugeMetricFamily("proctor_database_up", "Whether the database answered this scrape")
        try:
            with self._controller.read() as tx:
                families = list(_families(tx))
        except sa.exc.SQLAlchemyError:
            families = []
        up.add_metric([], bool(families))
        yield up
        yield from families


def _families(tx: Transaction) -> Iterator[Metric]:
    yield _gauge("runs", "Runs that are not finished", ["pool", "state"], utilisation.live_runs(tx))
    yield _gauge("jobs", "Jobs that have not ended", ["queue", "state"], utilisation.unended_jobs(tx))
    unsettled = utilisation.unsettled_evaluations(tx)
    yield _gauge("evaluations", "Evaluations that have no verdict", ["platform", "state"], unsettled)
    waits = {(queue,): seconds for queue, seconds in utilisation.longest_waits(tx).items()}
    yield _gauge("longest_wait_seconds", "Of a job that is next in its run", ["queue"], waits)
    capacities = utilisation.capacities(tx)
    for name in ("workers", "slots", "gpus"):
        sizes = {(pool,): getattr(capacity, name) for pool, capacity in capacities.items()}
        yield _gauge(name, f"The {name} that serve a pool and are not draining", ["pool"], sizes)
    yield CounterMetricFamily("proctor_log_entries", "The size of the signed log", log_entries.size(tx))


def _gauge(name: str, meaning: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(f"proctor_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric([str(part) for part in key], value)
    return family
