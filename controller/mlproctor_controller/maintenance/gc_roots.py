"""Which blobs the database refers to. They become fewer only when a run frees a file or weights are given up."""

import re
from collections.abc import Iterator

import sqlalchemy as sa

from mlproctor_controller.papers import collections as paper_collections
from mlproctor_controller.storage import freed
from mlproctor_controller.storage.tables import (
    AgentVersion,
    ArtifactVersion,
    Evaluation,
    LogEntry,
    Run,
    TaskVersion,
    TreeEntry,
    WeightSet,
)
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import registry

_COLUMNS = (
    AgentVersion.manifest_sha256,
    ArtifactVersion.sha256,  # any of them may yet be scored as an attempt
    Evaluation.artifact_sha256,
    Run.workspace_sha256,
    Run.trajectory_sha256,
    TaskVersion.document_sha256,
    WeightSet.sha256,
)
_IN_PIECES = {"yield_per": 10_000}


def needed(tx: Transaction) -> set[str]:
    """Those that must exist."""
    sealed = sa.select(Run.task_sha256).where(Run.trajectory_sha256.is_not(None))
    # The manifest of a task's data is first stored when one of its runs is sealed.
    queries = [sa.select(TaskVersion.data_sha256).where(TaskVersion.sha256.in_(sealed))]
    # Every version of every workspace, which is all that a trajectory's steps name, and the weights that are kept.
    versions = sa.select(TreeEntry.sha256).where(~freed.IS_FREED).distinct()
    found = set(paper_collections.installed(tx))
    for query in (*queries, versions, *(sa.select(column).distinct() for column in _COLUMNS)):
        found.update(filter(None, tx.session.scalars(query, execution_options=_IN_PIECES)))
    for version in tx.session.scalars(sa.select(TaskVersion)).all():
        try:
            found |= registry.blobs_of(tx.definition(version))
        except (FileNotFoundError, ValueError) as error:
            raise OSError(
                f"the definition of the task {version.task_id} is missing or damaged; check that the database "
                "and the blob store belong to the same service"
            ) from error
    return found


def logged(tx: Transaction) -> Iterator[str]:
    """Every hash in the log, of a blob or not. A receipt's own files are safe even if a run's rows are damaged."""
    for entry in tx.session.scalars(sa.select(LogEntry.entry), execution_options=_IN_PIECES):
        yield from re.findall('"([0-9a-f]{64})"', entry.decode(errors="replace"))
