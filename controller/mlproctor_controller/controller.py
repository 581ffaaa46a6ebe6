"""The controller's resources, and the transaction in which every rule runs."""

import contextlib
import functools
import json
import secrets
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple, Protocol

import structlog
from sqlalchemy.orm import Session

from mlproctor.operations import RunState
from mlproctor_catalog.task import Task
from mlproctor_controller.blobs import open_blobs
from mlproctor_controller.database import Database
from mlproctor_controller.settings import Settings
from mlproctor_controller.tables import Run, TaskVersion

logger = structlog.get_logger()

_MOST_CONTENTS = 10_000


class Change(NamedTuple):
    """A run as a commit left it."""

    id: str
    revision: int
    state: RunState


class _Contents(NamedTuple):
    """The part of a task's version that never changes."""

    document_sha256: str
    data_sha256: str


class Dispatch(Protocol):
    def publish(self, queue: str, subject: str) -> None:
        """Put an id on a queue. It may be lost."""

    def backlog(self, queue: str) -> int: ...


class Controller:
    def __init__(self, settings: Settings, queues: Dispatch, database: Database | None = None) -> None:
        self.settings = settings
        self.database = database or Database(settings.database_url)
        self.blobs = open_blobs(settings.blob_url, settings.s3_endpoint)
        self.watchers: list[Callable[[Change], None]] = []
        """Called with each changed run after its commit. A hint only: other processes change runs too."""
        self.unrecorded: list[Callable[[str], bool]] = []
        """Each says whether this process holds a full disk's refusal, for a run, that it could not record yet."""
        self.queues = queues
        self.definition = functools.lru_cache(maxsize=256)(self._read_definition)
        self.contents: dict[str, _Contents] = {}

    @contextlib.contextmanager
    def read(self) -> Iterator["Transaction"]:
        with self.database.session(write=False) as session:
            yield Transaction(self, session)

    @contextlib.contextmanager
    def write(self) -> Iterator["Transaction"]:
        with self.database.session(write=True) as session:
            tx = Transaction(self, session)
            yield tx
            session.flush()
            for check in tx.commit_checks:
                check(self.database.now(session))
        for run in tx.changed:
            for watcher in self.watchers:
                watcher(Change(run.id, run.revision, run.state))
        for queue, subject in tx.messages:
            self.queues.publish(queue, subject)
        for event, fields in tx.notes:
            logger.info(event, **fields)

    def _read_definition(self, document_sha256: str) -> Task:
        return Task.model_validate(json.loads(self.blobs.read(document_sha256)))


class Transaction:
    def __init__(self, controller: Controller, session: Session) -> None:
        self._controller = controller
        self.session = session
        self.settings = controller.settings
        self.blobs = controller.blobs
        self.commit_checks: list[Callable[[datetime], None]] = []
        self.changed: set[Run] = set()
        self.messages: list[tuple[str, str]] = []
        self.notes: list[tuple[str, dict[str, object]]] = []

    @functools.cached_property
    def now(self) -> datetime:
        """By the database's clock, which is the only one that every process shares."""
        return self._controller.database.now(self.session)

    def after(self, seconds: float) -> datetime:
        return self.now + timedelta(seconds=seconds)

    def add(self, row: object) -> None:
        """Insert at once, so that rows go in before those that refer to them."""
        self.session.add(row)
        self.session.flush()

    def definition(self, version: TaskVersion) -> Task:
        return self._controller.definition(version.document_sha256)

    def task_version(self, run: Run) -> TaskVersion:
        return self.session.get_one(TaskVersion, run.task_sha256)

    def task(self, run: Run) -> Task:
        return self._controller.definition(self._contents(run).document_sha256)

    def data_sha256(self, run: Run) -> str:
        return self._contents(run).data_sha256

    def _contents(self, run: Run) -> _Contents:
        known = self._controller.contents
        if (contents := known.get(run.task_sha256)) is None:
            if len(known) >= _MOST_CONTENTS:
                known.clear()
            version = self.task_version(run)
            contents = known[run.task_sha256] = _Contents(version.document_sha256, version.data_sha256)
        return contents

    def touch(self, run: Run) -> None:
        """Wake whoever waits on this run, once the transaction commits."""
        run.revision += 1
        self.changed.add(run)

    def note(self, event: str, **fields: object) -> None:
        """For the process's own log, once the transaction commits."""
        self.notes.append((event, fields))

    def backlog(self, queue: str) -> int:
        return self._controller.queues.backlog(queue)

    def publish(self, queue: str, subject: str) -> None:
        self.messages.append((queue, subject))


def new_id(prefix: str) -> str:
    """Random, so that an id says nothing of a task or of other runs."""
    return f"{prefix}_{secrets.token_hex(12)}"
