"""The controller's resources, which every transaction is opened on."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import datetime
from typing import NamedTuple, Protocol

import structlog

from mlproctor.operations import JobState, RunState
from mlproctor_catalog.format.task import Task
from mlproctor_controller.settings import Settings
from mlproctor_controller.storage.blobs import open_blobs
from mlproctor_controller.storage.database import Database
from mlproctor_controller.storage.reserve import Reserve
from mlproctor_controller.storage.transaction import TaskContents, Transaction

logger = structlog.get_logger()

caller_check: ContextVar[Callable[[Transaction, datetime], None] | None] = ContextVar(
    "caller_check", default=None
)
"""Set for the length of a request. Every change that is made for it must pass this just before its commit."""


class Change(NamedTuple):
    """A run as a commit left it."""

    id: str
    revision: int
    state: RunState
    wants_worker: bool = False
    """A job of the run has just begun to wait for one."""


class Publisher(Protocol):
    def publish(self, subject: str) -> None:
        """Put an id on the brokers' queue. It may be lost."""


class Controller:
    def __init__(self, settings: Settings, queues: Publisher, database: Database | None = None) -> None:
        self.settings = settings
        self.database = database or Database(settings.database_url)
        self.blobs = open_blobs(settings.blob_url, settings.s3_endpoint)
        self.watchers: list[Callable[[Change], None]] = []
        """Called with each changed run after its commit. A hint only: other processes change runs too."""
        self.queues = queues
        self.reserve: Reserve | None = None
        self.definition = functools.lru_cache(maxsize=256)(self._read_definition)
        self.contents: dict[str, TaskContents] = {}

    @contextlib.contextmanager
    def read(self) -> Iterator[Transaction]:
        with self.database.session(write=False) as session:
            yield Transaction(self, session)

    @contextlib.contextmanager
    def write(self) -> Iterator[Transaction]:
        afterwards: list[Callable[[bool], object]] = []
        is_committed = False
        try:
            with self.database.session(write=True) as session:
                tx = Transaction(self, session)
                afterwards = tx.afterwards
                yield tx
                self._check(tx)
            is_committed = True
        finally:
            for tell in afterwards:
                tell(is_committed)
        waiting = {job.run_id for job in tx.offered if job.state is JobState.QUEUED}
        for run in tx.changed:
            for watcher in self.watchers:
                watcher(Change(run.id, run.revision, run.state, run.id in waiting))
        for subject in tx.messages:
            self.queues.publish(subject)
        for event, fields in tx.log_events:
            logger.info(event, **fields)

    def _check(self, tx: Transaction) -> None:
        tx.session.flush()
        if check_caller := caller_check.get():
            tx.commit_checks.append(functools.partial(check_caller, tx))
        if tx.commit_checks:
            now = self.database.now(tx.session)
            for check in tx.commit_checks:
                check(now)

    def _read_definition(self, document_sha256: str) -> Task:
        return Task.model_validate(json.loads(self.blobs.read(document_sha256)))
