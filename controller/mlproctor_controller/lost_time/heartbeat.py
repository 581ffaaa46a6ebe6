"""The service's heartbeat. An outage cannot be recorded while it lasts, so it shows afterwards as a gap.

Every gateway beats, for as long as it can use the database and the blob store. A forward step of the clock looks
the same as an outage, and takes the same time from a run.
"""

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

import sqlalchemy as sa
import structlog

from mlproctor.operations import RunState
from mlproctor.results import LossCause
from mlproctor_controller import limits
from mlproctor_controller.lost_time import record
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Run, ServiceHeartbeat
from mlproctor_controller.storage.transaction import Transaction

logger = structlog.get_logger()

PERIOD = timedelta(seconds=1)
GAP = 3 * PERIOD
_BEATS_PER_PROBE = 3  # a bucket charges for each
_NAME = "service"
_UNFINISHED = Run.state.in_((RunState.ACTIVE, RunState.FINALIZING))
_ANY_UNFINISHED = sa.select(sa.exists().where(_UNFINISHED))


def beat(tx: Transaction, queued: timedelta = timedelta()) -> None:
    """`queued` is how long this beat waited behind our other transactions, which shows that the service was up."""
    last = tx.session.get(ServiceHeartbeat, _NAME, with_for_update=True)
    if last is None:
        tx.add(ServiceHeartbeat(name=_NAME, at=tx.now, steady_since=tx.now))
        return
    back = tx.now - queued
    if back - last.at > GAP:
        # There is no beat while there is no run, so a run's own beginning stands for one.
        hit = sa.select(Run.id, Run.begun_at).where(_UNFINISHED, Run.begun_at < back - GAP)
        for run_id, begun_at in tx.session.execute(hit).all():
            record.add(tx, run_id, LossCause.OUTAGE, max(last.at, begun_at) + PERIOD, back)
    if abs(tx.now - last.at) > GAP:
        last.steady_since = tx.now
    last.at = tx.now


def is_missing(tx: Transaction, run: Run) -> bool:
    """An outage is going on, which the run's record does not have yet."""
    last = tx.session.get(ServiceHeartbeat, _NAME)
    return last is not None and tx.now - max(last.at, run.begun_at) > GAP


def has_been_steady(tx: Transaction, seconds: float) -> bool:
    last = tx.session.get(ServiceHeartbeat, _NAME)
    return last is None or (tx.now - last.at <= GAP and last.steady_since <= tx.after(-seconds))


@contextlib.contextmanager
def beating(controller: Controller, can_record: Callable[[], bool]) -> Iterator[None]:
    """`can_record` is false while the gateway holds calls that the database would not take."""
    stopping = threading.Event()

    def keep_beating() -> None:
        failing = False
        for count in itertools.count():
            try:
                if can_record():
                    beat_if_needed(controller, probe=failing or count % _BEATS_PER_PROBE == 0)
                    failing = False
            except Exception as error:  # whatever it is, the gap records it
                if not failing:
                    logger.warning("could not beat", cause=repr(getattr(error, "orig", error)))
                failing = True
            if stopping.wait(PERIOD.total_seconds()):
                return

    thread = threading.Thread(target=keep_beating, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(GAP.total_seconds())


def beat_if_needed(controller: Controller, *, probe: bool = True) -> None:
    """An idle service writes nothing."""
    with controller.read() as tx:
        if tx.session.get(ServiceHeartbeat, _NAME) and not tx.session.scalar(_ANY_UNFINISHED):
            return
        awaits_room = record.awaits_room(tx)
    if probe:
        controller.blobs.probe()
    has_room = awaits_room and _has_room(controller)
    asked = time.monotonic()
    with controller.write() as tx:
        # Elsewhere a long wait for a transaction is the database's own absence.
        beat(tx, timedelta(seconds=time.monotonic() - asked if controller.database.has_one_writer else 0))
        if has_room:
            record.storage_has_room(tx)


def _has_room(controller: Controller) -> bool:
    try:
        with controller.blobs.writer() as writer:
            writer.write(os.urandom(limits.MIB))
            writer.keep()  # only this reaches a bucket; the collector removes it later
    except OSError:
        return False
    return True
