"""Listing, installing and amending tasks."""

import contextlib
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import httpx
from pydantic import BaseModel, ConfigDict, Field

from mlproctor._admin.experiments import OpenedAnswers
from mlproctor._admin.fields import Name, Reason, Sha256
from mlproctor._admin.resource import Model, Resource
from mlproctor._client import transfers, wire
from mlproctor._client.wire import segment
from mlproctor._errors import ProctorError


class TaskSummary(BaseModel):
    id: str
    tier: str
    track: str
    kind: str
    metric: str
    direction: str
    wall_seconds: int
    task_sha256: str
    snapshot_sha256: str | None
    """None for a task with no board."""
    protocol_sha256: str
    added_at: datetime
    retired: bool = False
    """Its labels may be public, so no new run of it counts."""


class OfficialStatus(BaseModel):
    competition: str
    task: str
    kind: str
    blockers: list[str]
    """What would stop a run that counts from beginning now, each with its remedy."""


class UploadRequest(BaseModel):
    files: list[Sha256] = Field(fail_fast=True)
    answers_sha256: Sha256 | None = None


class UploadPlan(BaseModel):
    missing: list[str]
    answers_url: str | None
    answers_grant: str | None


class Installed(TaskSummary):
    changed: bool


class OfficialGrant(BaseModel):
    # A misspelt `allowed` must not give the grant that it was meant to take back.
    model_config = ConfigDict(extra="forbid")

    team: Name
    allowed: bool = True


class Withdrawal(BaseModel):
    # A misspelt `task_sha256` must not withdraw every version.
    model_config = ConfigDict(extra="forbid")

    reason: Reason
    task_sha256: Sha256 | None = None


class Retirement(BaseModel):
    # A misspelt `task_sha256` must not retire every version.
    model_config = ConfigDict(extra="forbid")

    task_sha256: Sha256 | None = None


class Retired(BaseModel):
    task: str
    log_index: int
    changed: bool
    same_labels: list[str]
    """Other tasks that now take no ranked run. Each must be retired too before the labels are opened."""
    open_experiments: list[str]
    """Those that can begin no more runs on these labels."""


class Correction(BaseModel):
    reason: Reason
    replaces: Sha256
    snapshot: dict[str, Any]


class LoggedRefusal(BaseModel):
    log_index: int
    suspends: bool


class ChangedTotal(BaseModel):
    experiment: str
    old_overall: str | None
    overall: str | None


class Amended(BaseModel):
    log_index: int
    task_sha256s: list[str]
    runs: int
    """The finished runs that it touches."""
    experiments: list[ChangedTotal]


class GraderError(ProctorError):
    """The grader did not take a task's labels, or did not hand them over."""


class Tasks(Resource):
    def all(self) -> list[TaskSummary]:
        return self._get(list[TaskSummary], "/v1/tasks")

    def ever_installed(self) -> list[str]:
        return self._get(list[str], "/v1/task-ids")

    def official(self) -> list[OfficialStatus]:
        return self._get(list[OfficialStatus], "/v1/official-tasks")

    def plan_upload(self, request: UploadRequest) -> UploadPlan:
        return self._post(UploadPlan, "/v1/task-uploads", request)

    def send_files(self, framed: Iterable[bytes], headers: dict[str, str]) -> list[str]:
        return self._send(list[str], "POST", "/v1/task-uploads/files", content=framed, headers=headers)

    def send_answers(self, answers: Path, plan: UploadPlan, grader_url: str | None = None) -> str:
        """Straight to the grader, which may have another address than the gateway knows. Gives its acknowledgement."""
        with _at_the_grader(str(plan.answers_url), plan.answers_grant, grader_url) as (http, url):
            headers = transfers.length_header(answers)
            response = http.put(url, content=transfers.chunks(answers, headers), headers=headers)
        if not response.is_success:
            raise GraderError(f"the grader refused the labels: {response.text[:300]}")
        return str(response.json()["acknowledgement"])

    def fetch_answers(self, opened: OpenedAnswers, grader_url: str | None = None) -> Iterator[bytes]:
        """Straight from the grader, as `send_answers` sent them."""
        with (
            _at_the_grader(opened.url, opened.grant, grader_url) as (http, url),
            http.stream("GET", url) as got,
        ):
            if not got.is_success:
                raise GraderError(
                    f"the grader refused to send the labels: {got.read()[:300].decode(errors='replace')}"
                )
            yield from got.iter_bytes()

    def install(self, task: BaseModel, admission: BaseModel, acknowledgement: str | None) -> Installed:
        """The task and its admission report are the catalog's models."""
        documents = {"task": task.model_dump(mode="json"), "admission": admission.model_dump(mode="json")}
        return self._post(Installed, "/v1/tasks", documents | {"acknowledgement": acknowledgement})

    def log_refusal(self, admission: BaseModel) -> LoggedRefusal:
        return self._post(LoggedRefusal, "/v1/task-refusals", admission.model_dump(mode="json"))

    def admissions(self, kind: type[Model], task: str | None = None) -> list[Model]:
        return self._get(list[kind], "/v1/task-admissions", task=task)  # type: ignore[valid-type]

    def grant(self, task: str, request: OfficialGrant) -> OfficialGrant:
        return self._post(OfficialGrant, f"/v1/tasks/{segment(task)}/grants", request)

    def withdraw(self, task: str, request: Withdrawal) -> Amended:
        return self._post(Amended, f"/v1/tasks/{segment(task)}/withdrawal", request)

    def retire(self, task: str, request: Retirement) -> Retired:
        return self._post(Retired, f"/v1/tasks/{segment(task)}/retirement", request)

    def correct(self, task: str, request: Correction) -> Amended:
        return self._post(Amended, f"/v1/tasks/{segment(task)}/corrections", request)


@contextlib.contextmanager
def _at_the_grader(url: str, grant: str | None, grader_url: str | None) -> Iterator[tuple[httpx.Client, str]]:
    if grader_url:
        _, route, sha256 = url.rpartition("/v1/answers/")
        if not route:
            raise GraderError(
                f"{url!r} is not a URL for labels, which must end in /v1/answers/ and their hash"
            )
        url = grader_url.rstrip("/") + route + sha256
    try:
        with httpx.Client(**wire.connection(url, grant, 600)) as http:
            yield http, url
    except httpx.HTTPError as error:
        raise GraderError(
            f"labels are sent to and from the grader directly, but {url} did not answer ({error})"
        ) from error
