"""Who may read provenance. It names a task's source, so it is public only once an operator releases it."""

import sqlalchemy as sa

from mlproctor.operations import RunState
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.experiments import declarations
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.schemas.worker import Artifact
from mlproctor_controller.storage.tables import (
    ArtifactVersion,
    Evaluation,
    Experiment,
    ExperimentState,
    Role,
    Run,
    RunResult,
    Snapshot,
)
from mlproctor_controller.storage.transaction import Transaction


def run(tx: Transaction, caller: Caller | None, run_id: str) -> Run:
    found = tx.session.get(Run, run_id)
    return found if found and found.released else run_lookup.find(tx, _reader(caller), run_id)


def experiment(tx: Transaction, caller: Caller | None, experiment_id: str) -> Experiment:
    found = tx.session.get(Experiment, experiment_id)
    return found if found and found.released else declarations.find(tx, _reader(caller), experiment_id)


def experiments(caller: Caller | None) -> sa.ColumnElement[bool]:
    """Those that `experiment` gives to a stranger, a team, an auditor or an operator."""
    released = Experiment.released.is_(True)
    return sa.or_(released, sa.and_(sa.true(), *declarations.visible_to(caller))) if caller else released


def snapshot(tx: Transaction, caller: Caller, sha256: str) -> bytes:
    """A team reads only the snapshots that its own results were ranked against."""
    stored = tx.session.get(Snapshot, sha256)
    ranked = (
        sa.select(Run.id)
        .join(RunResult)
        .where(RunResult.snapshot_sha256 == sha256, *run_lookup.visible_to(caller))
    )
    if stored is None or (caller.role is Role.TEAM and not tx.session.scalar(ranked.limit(1))):
        raise Refusal(Code.NOT_FOUND, f"there is no snapshot {sha256} that this token can read")
    return stored.document


def artifact(tx: Transaction, caller: Caller, sha256: str) -> Artifact:
    """Only what some run recorded as its artifact: a hash opens no other blob."""
    frozen = sa.select(Evaluation.run_id).where(Evaluation.artifact_sha256 == sha256)
    written = sa.select(ArtifactVersion.run_id).where(ArtifactVersion.sha256 == sha256)
    holders = sa.select(Run.id).where(Run.id.in_(sa.union(frozen, written)), *run_lookup.visible_to(caller))
    size = tx.blobs.size(sha256) if tx.session.scalar(holders.limit(1)) else None
    if size is None:
        raise Refusal(Code.NOT_FOUND, f"there is no artifact {sha256} that this token can read")
    return Artifact(sha256=sha256, size=size)


def release_run(tx: Transaction, caller: Caller, found: Run) -> None:
    if found.state is not RunState.FINISHED:
        raise Refusal(Code.CONFLICT, "only a finished run can be released")
    if not found.released:
        found.released = True
        log_entries.intervention(tx, caller.name, "release_run", run=found.id)


def release_experiment(tx: Transaction, caller: Caller, found: Experiment) -> None:
    """Its runs go with it, since its bundle holds their receipts."""
    if found.state is not ExperimentState.CLOSED:
        raise Refusal(
            Code.CONFLICT, f"only a closed experiment can be released, and this one is {found.state}"
        )
    if not found.released:
        found.released = True
        tx.session.execute(sa.update(Run).where(Run.experiment_id == found.id).values(released=True))
        log_entries.intervention(tx, caller.name, "release_experiment", experiment=found.id)


def _reader(caller: Caller | None) -> Caller:
    if caller is None:
        raise Refusal(
            Code.UNAUTHORIZED,
            "nothing with this name has been released; to read anything else, send `Authorization: Bearer TOKEN`",
        )
    caller.require(Role.TEAM, Role.AUDITOR)
    return caller
