"""Moves on whatever is overdue, so that no state lasts for ever and no lost message matters."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import sqlalchemy as sa
import structlog

from mlproctor.operations import EvaluationState, JobState, RunState, StopReason
from mlproctor_controller.evaluations import deliveries
from mlproctor_controller.experiments import attempts
from mlproctor_controller.hosting import passed_over
from mlproctor_controller.jobs import leases
from mlproctor_controller.lifecycle import finish, hosted_agents, hosted_experiments, launches
from mlproctor_controller.maintenance import gc, retention
from mlproctor_controller.models import budgets
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.context import Change, Controller
from mlproctor_controller.storage.tables import Evaluation, Job, Run
from mlproctor_controller.storage.tables.evaluations import DELIVERABLES
from mlproctor_controller.storage.tables.jobs import IS_UNENDED
from mlproctor_controller.storage.tables.models import CallInFlight
from mlproctor_controller.storage.transaction import Transaction

logger = structlog.get_logger()

PERIOD_SECONDS = 0.5
COLLECT_SECONDS = 600
RETENTION_SECONDS = 30
_OUTAGES = (OSError, sa.exc.OperationalError)  # storage is full or away, and may stay so
_OUTAGE_SECONDS = 5
_MOST = 200
_NOW = sa.bindparam("now", type_=Run.deadline.type)
_PENDING = Evaluation.state == EvaluationState.PENDING

_PAST_DEADLINE = sa.select(Run.id).where(Run.state == RunState.ACTIVE, Run.deadline <= _NOW).limit(_MOST)
_LAPSED_JOBS = sa.select(Job.id).where(Job.state == JobState.RUNNING, Job.due_at <= _NOW).limit(_MOST)
_READY_TO_ADVANCE = sa.select(Run.id).where(
    Run.state == RunState.FINALIZING,
    ~sa.exists().where(Job.run_id == Run.id, IS_UNENDED),
    ~sa.exists().where(CallInFlight.run_id == Run.id),
    ~sa.and_(Run.final_submission_done, sa.exists().where(Evaluation.run_id == Run.id, _PENDING)),
)


def sweep(controller: Controller) -> list[str]:
    """One pass. Returns the closed runs that `finish.advance` can take further."""
    with controller.read() as tx:
        due = [
            (step, subject)
            for query, step in _STEPS
            for subject in tx.session.connection().scalars(query, {"now": tx.now})
        ]
        ready = list(tx.session.connection().scalars(_READY_TO_ADVANCE))
    chosen, reasons = _ready_launches(controller)
    due += [(launches.begin_run, launch) for launch in chosen]
    due += [(functools.partial(passed_over.note, reason=why), launch) for launch, why in reasons.items()]
    for step, subject in due:
        try:
            with controller.write() as tx:
                step(tx, subject)
        except _OUTAGES as error:
            logger.warning("could not sweep", subject=subject, cause=repr(getattr(error, "orig", error)))
        except Exception:  # one bad row must not hold up the others
            logger.exception("could not sweep", subject=subject)
    return ready


def _ready_launches(controller: Controller) -> tuple[list[str], dict[str, str]]:
    """Choosing them reads tasks from the blob store, and deadlines must not depend on that."""
    try:
        with controller.read() as tx:
            return launches.ready(tx)
    except Exception as error:  # the next sweep tries again
        logger.warning("could not choose launches", cause=repr(error))
        return [], {}


def _close(tx: Transaction, run_id: str) -> None:
    finish.close(tx, run_lookup.lock(tx, run_id), StopReason.DEADLINE)


def _lose_job(tx: Transaction, job_id: str) -> None:
    job = tx.session.get_one(Job, job_id)
    run = run_lookup.lock(tx, job.run_id)
    tx.session.refresh(job)
    if job.state is JobState.RUNNING and leases.has_lapsed(tx, job):
        leases.lose(tx, run, job)


_STEPS: list[tuple[sa.Select[str], Callable[[Transaction, str], None]]] = [
    (_PAST_DEADLINE, _close),
    (_LAPSED_JOBS, _lose_job),
    (budgets.LAPSED.limit(_MOST), budgets.expire),
    *((deliveries.due(table, _NOW).limit(_MOST), deliveries.republish_or_block) for table in DELIVERABLES),
    (attempts.NEXT, attempts.begin),
    (hosted_agents.DUE.limit(_MOST), hosted_agents.advance),
    (launches.OVERDUE.limit(_MOST), launches.drop_if_overdue),
    (hosted_experiments.DUE.limit(_MOST), hosted_experiments.advance),
]


class Sweeper:
    """Sweeps on a thread of its own, and at once when a run of this process closes."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._wake = threading.Event()
        self._finished = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._loop, name="sweeper", daemon=True)
        # Checking a final artifact can take a while, and deadlines must not wait for it.
        self._closers = ThreadPoolExecutor(max_workers=4, thread_name_prefix="closer")
        self._advancing: set[str] = set()

    def start(self) -> None:
        with self._controller.write() as tx:
            deliveries.republish_all(tx)
        self._controller.watchers.append(self._notice)
        # Not waited for at the stop: a collection can be cut short at any point.
        threading.Thread(target=self._collect, name="collector", daemon=True).start()
        threading.Thread(target=self._free, name="retention", daemon=True).start()
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._finished.set()
        self._wake.set()
        self._thread.join()
        self._closers.shutdown(cancel_futures=True)

    def _notice(self, run: Change) -> None:
        if run.state is RunState.FINALIZING:
            self._wake.set()
        elif run.state is RunState.FINISHED:
            self._finished.set()

    def _loop(self) -> None:
        while not self._stopping.is_set():
            self._wake.clear()
            try:
                for run_id in set(sweep(self._controller)) - self._advancing:
                    self._advancing.add(run_id)
                    self._closers.submit(self._advance, run_id)
            except Exception as error:  # the database may be away for a while
                logger.warning("could not sweep", cause=repr(error))
            self._wake.wait(PERIOD_SECONDS)

    def _collect(self) -> None:
        while not self._stopping.wait(COLLECT_SECONDS):
            try:
                gc.collect_if_due(self._controller)
            except Exception:  # the next period tries again
                logger.exception("could not collect garbage")

    def _free(self) -> None:
        while not self._stopping.is_set():
            try:
                retention.enforce(self._controller)
            except Exception as error:  # the next period tries again
                logger.warning("could not free files", cause=repr(getattr(error, "orig", error)))
            self._stopping.wait(1)  # runs may finish by the hundred
            self._finished.wait(RETENTION_SECONDS)
            self._finished.clear()

    def _advance(self, run_id: str) -> None:
        try:
            finish.advance(self._controller, run_id)
        except _OUTAGES as error:
            logger.warning("could not finish a run", run=run_id, cause=repr(getattr(error, "orig", error)))
            self._stopping.wait(_OUTAGE_SECONDS)
        except Exception:  # the next sweep tries again
            logger.exception("could not finish a run", run=run_id)
        finally:
            self._advancing.discard(run_id)
