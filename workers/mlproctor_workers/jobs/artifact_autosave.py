"""Saves the artifact every few seconds while a job runs, so that a good one survives whatever follows."""

import contextlib
import os
import stat
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import structlog

from mlproctor._disk import measure
from mlproctor_controller import limits
from mlproctor_controller.schemas.worker import Artifact
from mlproctor_workers.client import GatewayAway, GatewayRefused, Lease, LeaseLost
from mlproctor_workers.jobs import late_threads
from mlproctor_workers.workspace import live_files
from mlproctor_workers.workspace.checkout import Checkout
from mlproctor_workers.workspace.scan import Stamp, stamp

logger = structlog.get_logger()

PERIOD_SECONDS = 1.0
# A large artifact is saved less often, which bounds what a job that keeps rewriting it can make us store.
BYTES_PER_SECOND = 2 * limits.MIB


@contextlib.contextmanager
def saving_drafts(lease: Lease, checkout: Checkout, scratch: Path) -> Iterator[None]:
    drafts = _Drafts(lease, checkout, scratch)
    late_threads.start(drafts.watch, "drafts", unless=drafts.over)
    try:
        yield
    finally:
        drafts.close()


class _Drafts:
    def __init__(self, lease: Lease, checkout: Checkout, scratch: Path) -> None:
        self._lease = lease
        self._root, self._copies = checkout.root, checkout.draft_copies
        self._scratch = scratch
        before = checkout.entry(lease.assignment.artifact_path)
        self._sha256 = before and before.sha256
        self._stamp: Stamp | None = None
        self._watching = threading.Lock()
        self.over = threading.Event()

    def close(self) -> None:
        """A draft that is being saved is waited for, and none follows."""
        self.over.set()
        with self._watching:
            pass

    def watch(self) -> None:
        with self._watching:
            self._keep_saving(PERIOD_SECONDS - late_threads.DELAY_SECONDS)

    def _keep_saving(self, pause: float) -> None:
        while not self.over.wait(pause):
            try:
                pause = PERIOD_SECONDS + self._save() / BYTES_PER_SECOND
            except (GatewayAway, GatewayRefused, LeaseLost) as trouble:
                logger.warning("could not save a draft", job=self._lease.assignment.job, cause=str(trouble))
            except Exception:  # a draft is a safeguard, and the job's end still records its artifact
                logger.exception("could not save a draft", job=self._lease.assignment.job)

    def _save(self) -> int:
        """Returns the bytes that were copied."""
        with live_files.opened(self._root, self._lease.assignment.artifact_path) as descriptor:
            if descriptor is None:
                return 0
            facts = os.fstat(descriptor)
            most = min(limits.ARTIFACT_BYTES, self._lease.assignment.budget.disk_mib * limits.MIB)
            if not stat.S_ISREG(facts.st_mode) or stamp(facts) == self._stamp or facts.st_size > most:
                return 0
            # A draft takes room twice, here and in the store, and the job may need that room.
            if measure(self._scratch).bytes.is_short_of(2 * facts.st_blocks * 512, essential=True):
                return 0
            with (
                self._copies.taking(facts.st_size, limits.ARTIFACT_BYTES),
                tempfile.NamedTemporaryFile(dir=self._scratch) as copy,
            ):
                sha256, _ = live_files.digest(descriptor, facts.st_size, copy)
                copy.flush()
                if stamp(os.fstat(descriptor)) != stamp(facts) or time.monotonic() > self._lease.deadline:
                    return 0  # it is being written, or it is too late
                self._lease.upload([Path(copy.name)], [sha256], artifact=True)
        if sha256 != self._sha256:
            self._lease.heartbeat(artifact=Artifact(sha256=sha256, size=facts.st_size))
        self._sha256, self._stamp = sha256, stamp(facts)
        return facts.st_size
