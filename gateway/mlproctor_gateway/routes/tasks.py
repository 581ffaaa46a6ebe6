"""Listing and installing tasks, their admission reports, and the grants for official ones."""

from fastapi import Request
from pydantic import BaseModel

from mlproctor._admin.tasks import (
    Amended,
    Correction,
    Installed,
    LoggedRefusal,
    OfficialGrant,
    OfficialStatus,
    Retired,
    Retirement,
    TaskSummary,
    UploadPlan,
    UploadRequest,
    Withdrawal,
)
from mlproctor_catalog.format import grants
from mlproctor_catalog.format.admission_report import Admission, LoggedAdmission
from mlproctor_catalog.format.task import Task, TaskId
from mlproctor_controller import limits
from mlproctor_controller.audit import amendments, opening
from mlproctor_controller.storage.tables import Role, TaskVersion
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import admissions, registry, retired
from mlproctor_controller.views import catalog
from mlproctor_gateway.http import auth, file_list_limits, transfers
from mlproctor_gateway.http.auth import TheCaller, TheController

readers = auth.router(Role.TEAM, Role.AUDITOR)
auditors = auth.router(Role.AUDITOR)
operators = auth.router()
ROUTERS = [readers, auditors, operators]


class Installation(BaseModel):
    task: Task
    acknowledgement: str | None = None
    admission: Admission | None = None


@readers.get("/v1/tasks")
def list_tasks(controller: TheController, caller: TheCaller) -> list[TaskSummary]:
    """List the tasks. A team sees those that it may begin."""
    with controller.read() as tx:
        return [_summary(tx, version) for version in registry.listing(tx, caller)]


@operators.get("/v1/task-ids")
def list_task_ids(controller: TheController) -> list[str]:
    """List the id of every task that was ever installed, including withdrawn ones."""
    with controller.read() as tx:
        return sorted(registry.ever_installed(tx))


@auditors.get("/v1/official-tasks")
def list_official_tasks(controller: TheController) -> list[OfficialStatus]:
    """List the installed task of each competition, and what blocks it."""
    with controller.read() as tx:
        found = catalog.by_competition(tx)
    return [OfficialStatus(competition=name, **dict(each.served())) for name, each in found.items()]


@operators.post("/v1/task-uploads")
@auth.lists_files
def plan_upload(request: UploadRequest, controller: TheController) -> UploadPlan:
    """Say which public files are still needed, and where to send the labels."""
    settings, labels = controller.settings, request.answers_sha256
    file_list_limits.require_few(settings, len(request.files))
    stored = controller.blobs.sizes(request.files)
    return UploadPlan(
        missing=[sha256 for sha256 in request.files if sha256 not in stored],
        answers_url=labels and f"{settings.grader_url}/v1/answers/{labels}",
        answers_grant=labels and grants.grant(settings.grant_key.get_secret_value(), labels),
    )


@operators.post("/v1/task-uploads/files")
async def upload_files(http: Request, controller: TheController) -> list[str]:
    """Store a task's public files."""
    return await transfers.receive_many(http, controller.blobs, limits.TASK_DATA_BYTES)


@operators.post("/v1/tasks")
@auth.lists_files
def install_task(request: Installation, controller: TheController, caller: TheCaller) -> Installed:
    """Install a task that has passed admission, once its files and labels have been uploaded."""
    file_list_limits.require_room_for(controller.settings, request.task)
    # Asked now, so that the transaction need not wait for S3.
    controller.blobs.recent_sizes(registry.blobs_of(request.task))
    with controller.write() as tx:
        version, changed = registry.install(
            tx, caller, request.task, request.acknowledgement, request.admission
        )
        return Installed(**dict(_summary(tx, version)), changed=changed)


@operators.post("/v1/task-refusals")
def log_refusal(request: Admission, controller: TheController, caller: TheCaller) -> LoggedRefusal:
    """Log a failed admission. If it found a way to cheat on an installed version, that version takes no new runs."""
    with controller.write() as tx:
        return admissions.record_refusal(tx, caller, request)


@auditors.get("/v1/task-admissions")
def list_admissions(controller: TheController, task: TaskId | None = None) -> list[LoggedAdmission]:
    """List the admission reports of one task or of all tasks, oldest first, whether they passed or failed."""
    with controller.read() as tx:
        return admissions.history(tx, task)


@operators.post("/v1/tasks/{task}/grants")
def grant(task: str, request: OfficialGrant, controller: TheController, caller: TheCaller) -> OfficialGrant:
    """Let a `team` begin an official task. With `"allowed": false`, take that right away."""
    with controller.write() as tx:
        registry.grant(tx, caller, task, request.team, allowed=request.allowed)
    return request


@operators.post("/v1/tasks/{task}/withdrawal")
def withdraw(task: str, request: Withdrawal, controller: TheController, caller: TheCaller) -> Amended:
    """Withdraw a task, or one version of it. Closed experiments get new totals beside their old ones."""
    with controller.write() as tx:
        return amendments.withdraw(tx, caller, task, request.reason, request.task_sha256)


@operators.post("/v1/tasks/{task}/retirement")
def retire(task: str, request: Retirement, controller: TheController, caller: TheCaller) -> Retired:
    """Retire a task's labels permanently. Its results stand, but later runs on them do not count."""
    with controller.write() as tx:
        return opening.retire(tx, caller, task, request.task_sha256)


@operators.post("/v1/tasks/{task}/corrections")
@auth.lists_files
def correct(task: str, request: Correction, controller: TheController, caller: TheCaller) -> Amended:
    """Replace a task's snapshot. Finished runs and closed experiments get new figures beside their old ones."""
    with controller.write() as tx:
        return amendments.correct(tx, caller, task, request.replaces, request.snapshot, request.reason)


def _summary(tx: Transaction, version: TaskVersion) -> TaskSummary:
    task = tx.definition(version)
    return TaskSummary(
        id=task.id,
        tier=task.tier,
        track=task.track,
        kind=task.kind,
        metric=task.spec.metric,
        direction=task.direction,
        wall_seconds=task.budget.wall_seconds,
        task_sha256=version.sha256,
        snapshot_sha256=version.snapshot_sha256,
        protocol_sha256=registry.protocol(task),
        added_at=version.added_at,
        retired=retired.since(tx, version) is not None,
    )
