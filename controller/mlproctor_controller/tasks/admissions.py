"""Admission reports. Each lives only in its entry of the log, which operators and auditors alone can read."""

from mlproctor._admin.tasks import LoggedRefusal
from mlproctor_catalog.format.admission_report import Admission, LoggedAdmission
from mlproctor_catalog.format.task import Task
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.storage.tables import TaskVersion
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.audit.entries import Kind


def require_passed(task: Task, admission: Admission | None) -> Admission:
    if admission is None:
        fault = "it comes with no admission report"
    elif (admission.task, admission.task_sha256) != (task.id, task.sha256()):
        fault = "its admission report is of another task, or of another version"
    elif not admission.admitted:
        fault = "it did not pass admission"
    else:
        return admission
    raise Refusal(Code.BAD_REQUEST, f"{task.id} cannot be installed: {fault}; use `proctor task add`")


def record_refusal(tx: Transaction, caller: Caller, admission: Admission) -> LoggedRefusal:
    """A platform's probes may come after the task was installed. A bypass among them stops new runs of it."""
    if admission.admitted:
        raise Refusal(Code.BAD_REQUEST, "this report is a pass, not a refusal; install the task with it")
    version = tx.session.get(TaskVersion, admission.task_sha256) if admission.task_sha256 else None
    suspends = version is not None and admission.bypasses > 0
    if version is not None and suspends:
        version.suspended = True
        tx.session.flush()  # The log's counter is locked last.
    index = log_entries.append(
        tx,
        Kind.TASK_REFUSED,
        by=caller.name,
        task=admission.task,
        task_sha256=admission.task_sha256,
        suspends=suspends,
        admission=admission.model_dump(mode="json"),
    )
    return LoggedRefusal(log_index=index, suspends=suspends)


def history(tx: Transaction, task_id: str | None = None) -> list[LoggedAdmission]:
    """Passes and refusals, oldest first."""
    return [
        LoggedAdmission(log_index=index, at=entry["at"], by=entry["by"], admission=entry["admission"])
        for index, entry in log_entries.of_kind(tx, Kind.TASK_ADMITTED, Kind.TASK_REFUSED)
        if task_id in (None, entry["task"])
    ]


def is_latest(tx: Transaction, admission: Admission) -> bool:
    """Whether the log already ends, for this version, with this very report."""
    reports = [each.admission for each in history(tx, admission.task)]
    return [each for each in reports if each.task_sha256 == admission.task_sha256][-1:] == [admission]
