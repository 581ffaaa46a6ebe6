"""The state of the whole service, read from the database at each Prometheus scrape."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from mlproctor.results import LossCause
from mlproctor_controller.jobs import utilisation
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.lost_time import spans
from mlproctor_controller.maintenance import usage
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import LostTime, Run
from mlproctor_controller.storage.tables.models import Meter, Model
from mlproctor_controller.storage.transaction import Transaction

_RECENT = timedelta(hours=1)
_STORAGE_KEPT = timedelta(minutes=10)
"""Summing the storage reads a row for each version of each file, which is too much for every scrape."""


class StateCollector(Collector):
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._storage: tuple[datetime, Metric] | None = None

    def describe(self) -> list[Metric]:
        return []  # or registering would query the database

    def collect(self) -> Iterator[Metric]:
        up = GaugeMetricFamily("proctor_database_up", "Whether the database answered this scrape")
        try:
            with self._controller.read() as tx:
                if self._storage is None or tx.now - self._storage[0] > _STORAGE_KEPT:
                    self._storage = tx.now, _stored_bytes(tx)
                families = [*_families(tx), *_model_use(tx), _gpu_use(tx), _lost_time(tx), self._storage[1]]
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


def _stored_bytes(tx: Transaction) -> Metric:
    found = usage.of_every_team(tx)
    sizes = {("runs", each.team): each.stored_bytes for each in found.teams}
    sizes |= {("agents", ""): found.agents_bytes, ("weights", ""): found.weights_bytes}
    return _gauge("stored_bytes", "As `proctor storage` counts them", ["kind", "team"], sizes)


def _lost_time(tx: Transaction) -> Metric:
    """Not a counter, since an outage of a model can be withdrawn."""
    start = tx.now - _RECENT
    rows = (
        sa.select(LostTime, Run.begun_at, Run.closed_at)
        .join(Run, Run.id == LostTime.run_id)
        .where(sa.or_(LostTime.until.is_(None), LostTime.until > start))
    )
    lost: dict[tuple[LossCause, str], list[spans.Span]] = defaultdict(list)
    for row, begun_at, closed_at in tx.session.execute(rows):
        end = closed_at or tx.now
        lost[row.cause, row.run_id].append((max(row.since, begun_at, start), min(row.until or end, end)))
    seconds = {(cause,): 0.0 for cause in LossCause}
    for (cause, _), of_run in lost.items():
        seconds[cause,] += spans.seconds(of_run)
    return _gauge("recent_lost_seconds", "Of the last hour, summed over runs", ["cause"], seconds)


def _gpu_use(tx: Transaction) -> Metric:
    seconds = tx.session.scalar(sa.select(sa.func.sum(Run.gpu_seconds))) or 0
    return CounterMetricFamily("proctor_gpu_charged_seconds", "What runs were charged", seconds)


def _model_use(tx: Transaction) -> Iterator[Metric]:
    labels = ["model", "team"]
    cost = CounterMetricFamily("proctor_model_cost_dollars", "What hosted runs were charged", labels=labels)
    tokens = CounterMetricFamily("proctor_model_tokens", "What hosted runs used", labels=[*labels, "kind"])
    failing = Counter[tuple[str]]()
    totals = (
        sa.select(
            Model.name,
            Run.team,
            sa.func.sum(Meter.cost),
            sa.func.sum(Meter.input_tokens),
            sa.func.sum(Meter.output_tokens),
            sa.func.count().filter(Meter.failing),
        )
        .select_from(Meter)
        .join(Model, Model.id == Meter.model_id)
        .join(Run, Run.id == Meter.run_id)
        .group_by(Model.name, Run.team)
    )
    for model, team, billionths, read, written, runs in tx.session.execute(totals):
        cost.add_metric([model, team], int(billionths) / 1e9)
        tokens.add_metric([model, team, "input"], int(read))
        tokens.add_metric([model, team, "output"], int(written))
        failing[model,] += int(runs)
    yield from (cost, tokens)
    yield _gauge("model_failing_runs", "Runs whose model's endpoint is failing", ["model"], failing)


def _gauge(name: str, meaning: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(f"proctor_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric([str(part) for part in key], value)
    return family
