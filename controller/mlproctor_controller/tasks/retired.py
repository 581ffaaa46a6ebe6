"""Which labels are retired. That goes with the labels, so no other id or version of a task gets round it."""

import sqlalchemy as sa

from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.storage.tables import RetiredLabels, TaskVersion
from mlproctor_controller.storage.transaction import Transaction

FLAG = "task_retired"


def marks(tx: Transaction, version: TaskVersion) -> list[str]:
    """Two versions that share one of these have the same labels.

    A table's data gives away labels that were merely saved anew. A task whose labels we do not hold has only its id.
    """
    task = tx.definition(version)
    if task.answers_sha256 is None:
        return [f"id:{task.id}"]
    return [f"answers:{task.answers_sha256}", *[f"data:{version.data_sha256}"] * task.is_table]


def since(tx: Transaction, version: TaskVersion, *, by_name: bool = False) -> int | None:
    """The index of the entry that first retired its labels. With `by_name`, one that named this very task."""
    first = sa.select(sa.func.min(RetiredLabels.position)).where(RetiredLabels.mark.in_(marks(tx, version)))
    return tx.session.scalar(first.where(RetiredLabels.task_id == version.task_id) if by_name else first)


def is_wholly_retired(tx: Transaction, version: TaskVersion) -> bool:
    """Every mark, under its own id. Otherwise its labels could be opened, and then be ranked with other data."""
    named = sa.select(RetiredLabels.mark).where(RetiredLabels.task_id == version.task_id)
    return set(marks(tx, version)) <= set(tx.session.scalars(named))


def why_unranked(tx: Transaction, version: TaskVersion) -> str | None:
    """It names no other task, since a team may read it."""
    if since(tx, version) is None:
        return None
    return (
        f"the labels of {quoted(version.task_id)} are retired and may be public, so it takes no more runs that "
        "count; use a task with fresh labels"
    )


def require_unretired(tx: Transaction, version: TaskVersion) -> None:
    if fault := why_unranked(tx, version):
        raise Refusal(Code.CONFLICT, fault)
