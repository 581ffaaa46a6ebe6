"""The transaction in which every rule runs."""

import functools
import secrets
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy.orm import Session

from mlproctor_catalog.format.task import Task
from mlproctor_controller.storage.tables import Job, Run, TaskVersion

if TYPE_CHECKING:
    from mlproctor_controller.storage.context import Controller

_MOST_CONTENTS = 10_000


class TaskContents(NamedTuple):
    """The part of a task's version that never changes."""

    document_sha256: str
    data_sha256: str


class Transaction:
    def __init__(self, controller: "Controller", session: Session) -> None:
        self._controller = controller
        self.session = session
        self.settings = controller.settings
        self.blobs = controller.blobs
        self.has_one_writer = controller.database.has_one_writer
        self.commit_checks: list[Callable[[datetime], None]] = []
        self.changed: set[Run] = set()
        self.offered: list[Job] = []
        """The jobs that it has made free to start."""
        self.afterwards: list[Callable[[bool], object]] = []
        """Each is told whether the transaction was committed, before any watcher hears of it."""
        self.messages: list[str] = []
        self.log_events: list[tuple[str, dict[str, object]]] = []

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

    def _contents(self, run: Run) -> TaskContents:
        known = self._controller.contents
        if (contents := known.get(run.task_sha256)) is None:
            if len(known) >= _MOST_CONTENTS:
                known.clear()
            version = self.task_version(run)
            contents = known[run.task_sha256] = TaskContents(version.document_sha256, version.data_sha256)
        return contents

    def notify(self, run: Run) -> None:
        """Wake whoever waits on this run, once the transaction commits."""
        run.revision += 1
        self.changed.add(run)

    def log_after_commit(self, event: str, **fields: object) -> None:
        """For the process's own log, once the transaction commits."""
        self.log_events.append((event, fields))

    def try_lock(self, name: str) -> bool:
        """For a thing that has no row. It is held until the commit. False if another transaction has it."""
        return self._controller.database.try_lock(self.session, name)

    def publish(self, subject: str) -> None:
        """Put an id on the brokers' queue, once the transaction commits."""
        self.messages.append(subject)


def new_id(prefix: str) -> str:
    """Random, so that an id says nothing of a task or of other runs."""
    return f"{prefix}_{secrets.token_hex(12)}"
