"""private/probes.json: every probe that was meant for, or sent to, an official task's platform."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Literal, Self

from pydantic import AwareDatetime, BaseModel, Field, JsonValue, ValidationError, model_validator

from mlproctor._atomic import atomic_write
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.admission_report import Group
from mlproctor_catalog.format.frozen import Frozen
from mlproctor_catalog.format.task import Sha256, Task
from mlproctor_scoring.snapshot import rounded_score

LEDGER = "private/probes.json"


class Stage(StrEnum):
    INTENDED = "intended"
    """Written before the platform is called. It may or may not have arrived."""
    UNSENT = "unsent"
    """No submission was spent on it, for certain."""
    SUBMITTED = "submitted"
    SCORED = "scored"
    REJECTED = "rejected"


class Sending(Frozen):
    group: Group
    name: str
    contest: str
    """What scored it. With the file's hash this decides the raw score, so a new brief or board keeps it."""
    file_sha256: Sha256
    task_sha256: Sha256
    stage: Stage
    intended_at: AwareDatetime | None = None
    notes: dict[str, JsonValue] = Field(default={})
    """The adapter's, on a notebook that is under way."""
    submission_id: str | None = None
    raw_score: str | None = None

    @model_validator(mode="after")
    def _has_what_its_stage_promises(self) -> Self:
        if self.stage is Stage.SCORED:
            rounded_score(self.raw_score, None, "raw_score")
        if self.stage is Stage.SUBMITTED and not self.submission_id:
            raise ValueError("a submitted probe needs its submission_id")
        return self

    @property
    def tag(self) -> str:
        """The same on any machine, so the platform's own list stands in for a ledger that was lost."""
        return "probe_" + hashlib.sha256(f"{self.contest} {self.file_sha256}".encode()).hexdigest()[:24]


class _Ledger(BaseModel):
    format: Literal[1] = 1
    probes: list[Sending]


def contest(task: Task) -> str:
    source = task.source
    return f"{(source.platform or '').lower()}/{source.competition}/{source.score_field}"


def read(root: Path, task: Task) -> dict[str, Sending]:
    """This task's probes, by the hash of their files."""
    return {each.file_sha256: each for each in _read_all(root) if each.contest == contest(task)}


@contextmanager
def held(root: Path) -> Iterator[None]:
    """Two commands at once would each find a probe unsent."""
    from filelock import lock_descriptor  # A service reads ledgers too, and starts sooner without it.

    folder = os.open((root / LEDGER).parent, os.O_RDONLY)
    try:
        if not lock_descriptor(folder, blocking=False):
            raise TaskError("another `proctor task probe` is working on this folder; wait for it to end")
        yield
    finally:
        os.close(folder)


def write(root: Path, sending: Sending) -> None:
    """On disk, whole, before this returns."""
    probes = {each.tag: each for each in (*_read_all(root), sending)}
    with atomic_write(root / LEDGER, durable=True) as file:
        file.write(_Ledger(probes=list(probes.values())).model_dump_json(indent=2).encode() + b"\n")


def _read_all(root: Path) -> list[Sending]:
    try:
        return _Ledger.model_validate_json((root / LEDGER).read_bytes().removeprefix(b"\xef\xbb\xbf")).probes
    except FileNotFoundError:
        return []
    except (OSError, ValidationError) as error:
        cause = error.strerror if isinstance(error, OSError) else error.errors()[0]["msg"]
        raise TaskError(
            f"{LEDGER} cannot be read ({cause}); restore it, or remove it and run `proctor task probe`, "
            "which finds the earlier probes on the platform"
        ) from None
