"""Keeps a job's lease alive, sends its output so far, and stops it when told to or when the lease is gone."""

import contextlib
import threading
import time
from typing import Self

from mlproctor_controller import limits
from mlproctor_controller.schemas.worker import Output
from mlproctor_sandbox.capture import Capture
from mlproctor_workers.client import Lease, LeaseLost
from mlproctor_workers.jobs import late_threads, shell
from mlproctor_workers.jobs.syncer import Syncer

PERIOD_SECONDS = 0.25
# The calls for orders keep a whole term in hand. If they fail or are late, the lease is renewed at this share of it.
RENEW_AT = 0.9
OUTPUT_BYTES_PER_SECOND = limits.MIB
MOST_OUTPUT_PAUSE_SECONDS = 3
# An agent that only waits, or keeps asking its model in vain, takes less of a core than this.
BUSY_CORES = 0.2
BUSY_PAUSE_SECONDS = limits.SPENT_GRACE_SECONDS / 3


class Heartbeater:
    def __init__(self, lease: Lease, syncer: Syncer | None = None) -> None:
        self._lease = lease
        self._syncer = syncer
        self._over = threading.Event()
        self._listener = threading.Thread(target=self._listen, name="orders", daemon=True)
        self.stop = threading.Event()
        self.stdout = Capture(limits.OUTPUT_BYTES)
        self.stderr = Capture(limits.OUTPUT_BYTES)
        self.lease_lost = self._doubted = False
        self._cpu_noted, self._busy_at = (time.monotonic(), 0.0), 0.0

    def __enter__(self) -> Self:
        if self._lease.assignment.background:
            self._listener.start()
        late_threads.start(self._beat, "heartbeat", unless=self._over)
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()

    def output(self) -> Output | None:
        if not self.stdout.total and not self.stderr.total:
            return None
        return shell.output(self._lease.assignment.argv, self.stdout.text(), self.stderr.text())

    def note_cpu(self, seconds: float) -> None:
        """A hosted agent's CPU time so far. One that is computing is not stopped for having spent its model budget."""
        now, (then, before) = time.monotonic(), self._cpu_noted
        if now >= then + 1:
            self._cpu_noted = now, seconds
            if seconds - before >= BUSY_CORES * (now - then):
                self._busy_at = now

    def _beat(self) -> None:
        began = said_busy_at = next_output = time.monotonic()
        sent, next_busy = 0, began
        while not self._over.wait(PERIOD_SECONDS):
            now, total = time.monotonic(), self.stdout.total + self.stderr.total
            if self._listener.ident is None:  # Most jobs have ended by the first tick, and have cost no call.
                with contextlib.suppress(RuntimeError):  # no thread can start now; the next tick tries again
                    self._listener.start()
            if self._syncer:
                self._syncer.autosave_if_due()
            output = self.output() if total != sent and now >= next_output else None
            busy_at = self._busy_at
            busy = busy_at > said_busy_at
            has_news = output or (busy and now >= next_busy)
            is_due = self._lease.term_left() < RENEW_AT * self._lease.assignment.lease_seconds
            if not (has_news or is_due or self._doubted):
                continue
            try:
                orders = self._lease.heartbeat(output, busy=busy) if has_news else self._lease.renew()
            except Exception as trouble:  # whatever it is, this thread must live to stop the job
                if isinstance(trouble, LeaseLost) or self._lease.seconds_left() <= PERIOD_SECONDS:
                    self.lease_lost = True
                    self.stop.set()
                    return
                continue
            if has_news and busy:
                said_busy_at, next_busy = busy_at, now + BUSY_PAUSE_SECONDS
            if output:
                sent = total
                next_output = now + output_pause(len(output.stdout) + len(output.stderr), now - began)
            if orders.stop:
                self.stop.set()

    def _listen(self) -> None:
        """The other thread is told to stop too, and it alone decides that the lease is gone."""
        last_sync = 0
        while not self._over.is_set() and not self.stop.is_set():
            asked = time.monotonic()
            try:
                orders = self._lease.await_orders(last_sync)
                if orders.stop:
                    self.stop.set()
                elif orders.syncs and self._syncer:
                    for last_sync in sorted(orders.syncs):
                        self._syncer.serve(last_sync, orders.syncs[last_sync])
                    continue
            except LeaseLost:  # as it also is once the job has been committed
                self._doubted = True
                return
            except Exception:  # the gateway may be away for a while
                pass
            self._over.wait(asked + PERIOD_SECONDS - time.monotonic())


def output_pause(size: int, age_seconds: float) -> float:
    """Output is sent whole, so a long one is sent less often. So is an old job's, which few watch closely."""
    return max(size / OUTPUT_BYTES_PER_SECOND, min(age_seconds / 10, MOST_OUTPUT_PAUSE_SECONDS))
