"""Where an artifact came from: what made it, and what was in the workspace then, and so on back.

A sandbox does not record which files a job opened, so this lists what was present, and not what was read.
"""

from collections import deque
from collections.abc import Iterator

import sqlalchemy as sa

from mlproctor._admin.lineage import Ancestor, Lineage, Maker, Origin, PresentFile, RunLineage
from mlproctor.operations import EntryType, RunState
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.tables import (
    ArtifactVersion,
    Evaluation,
    Job,
    Run,
    TreeEntry,
    WorkspaceVersion,
)
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.trajectories import sealing

RUNS = 20
JOBS = 100
FILES_PER_JOB = 200
FILES = 2000
ARGV_CHARACTERS = 2000


def trace(tx: Transaction, caller: Caller, sha256: str, run_id: str | None = None) -> Lineage:
    recorded = sa.union(
        sa.select(ArtifactVersion.run_id).where(ArtifactVersion.sha256 == sha256),
        sa.select(Evaluation.run_id).where(Evaluation.artifact_sha256 == sha256),
    )
    query = sa.select(Run).where(Run.id.in_(recorded), Run.state == RunState.FINISHED)
    if run_id is not None:
        sealing.finished(tx, caller, run_id)
        query = query.where(Run.id == run_id)
    query = query.where(*run_lookup.visible_to(caller)).order_by(Run.position.desc())
    found = tx.session.scalars(query.limit(RUNS + 1)).all()
    if not found:
        subject = (
            f"the run {run_id} did not record"
            if run_id
            else "no finished run that this token can read recorded"
        )
        raise Refusal(
            Code.NOT_FOUND, f"{subject} the artifact {sha256}; `proctor audit find` lists artifacts"
        )
    return Lineage(
        artifact_sha256=sha256,
        runs=[_of_run(tx, run, sha256) for run in found[:RUNS]],
        more_runs=len(found) > RUNS,
    )


def _of_run(tx: Transaction, run: Run, sha256: str) -> RunLineage:
    evaluation = tx.session.scalar(
        sa.select(Evaluation).where(Evaluation.run_id == run.id, Evaluation.artifact_sha256 == sha256)
    )
    made = _origin(tx, run, sha256, evaluation.workspace_version if evaluation else run.workspace_version)
    copy_of = None
    if made.by is Maker.WRITE:
        same = (
            TreeEntry.sha256 == sha256,
            TreeEntry.added < made.version,
            WorkspaceVersion.job_id.is_not(None),
        )
        copy_of = next(_files(tx, run, 1, *same), None)
    first = copy_of.made.job if copy_of else made.job
    waiting = deque([first] if first else [])
    seen, room = set(waiting), FILES
    jobs: list[Ancestor] = []
    while waiting and room and len(jobs) < JOBS:
        job = tx.session.get_one(Job, waiting.popleft())
        # A hosted agent is beside every job of its run, later ones too, so they are no ancestors by that alone.
        is_bystander = job.agent and job.id != first
        beside = {} if is_bystander else _beside(tx, job)
        jobs.append(_ancestor(tx, run, job, list(beside.values()), min(room, FILES_PER_JOB)))
        room -= len(jobs[-1].present)
        for other in () if is_bystander else (*beside, *(file.made.job for file in jobs[-1].present)):
            if other and other not in seen:
                seen.add(other)
                waiting.append(other)
    return RunLineage(
        run=run.id,
        task=run.task_id,
        team=run.team,
        path=tx.task(run).artifact_path,
        data_sha256=tx.task_version(run).data_sha256,
        slot=evaluation.slot if evaluation else None,
        made=made,
        copy_of=copy_of,
        jobs=jobs,
        more_jobs=bool(waiting),
    )


def _origin(tx: Transaction, run: Run, sha256: str, version: int) -> Origin:
    """What last put the bytes at the artifact's path, up to `version`. If nothing did, they were a draft."""
    same = TreeEntry.path == tx.task(run).artifact_path, TreeEntry.sha256 == sha256
    for file in _files(tx, run, 1, TreeEntry.added <= version, *same):
        return file.made
    drafts = sa.select(ArtifactVersion).where(
        ArtifactVersion.run_id == run.id, ArtifactVersion.sha256 == sha256
    )
    draft = tx.session.scalars(drafts.order_by(ArtifactVersion.id.desc()).limit(1)).one()
    return Origin(by=Maker.DRAFT, job=draft.job_id, version=None, at=draft.at)


def _beside(tx: Transaction, job: Job) -> dict[str, int]:
    """Their numbers, by id."""
    if not job.overlapped:
        return {}
    others = sa.select(Job.id, Job.number).where(
        Job.run_id == job.run_id,
        Job.id != job.id,
        Job.overlapped,
        Job.started_at <= job.ended_at,
        Job.ended_at >= job.started_at,
    )
    return dict(tx.session.execute(others.order_by(Job.number).limit(JOBS)).all())


def _ancestor(tx: Transaction, run: Run, job: Job, beside: list[int], most: int) -> Ancestor:
    base = job.base_version or 0
    still_there = sa.or_(TreeEntry.removed.is_(None), TreeEntry.removed > base)
    came: sa.ColumnElement[bool] = TreeEntry.added <= base
    if job.overlapped:
        came |= (WorkspaceVersion.at <= job.ended_at) & WorkspaceVersion.job_id.is_distinct_from(job.id)
    present = list(_files(tx, run, most + 1, came, still_there))
    argv = list(_shortened(job.argv))
    return Ancestor(
        job=job.id,
        number=job.number,
        argv=argv,
        argv_cut=argv != job.argv,
        state=job.state,
        agent=job.agent,
        base_version=base,
        beside=beside,
        present=present[:most],
        more_present=len(present) > most,
    )


def _files(
    tx: Transaction, run: Run, most: int, *conditions: sa.ColumnElement[bool]
) -> Iterator[PresentFile]:
    made_it = sa.and_(WorkspaceVersion.run_id == TreeEntry.tree, WorkspaceVersion.version == TreeEntry.added)
    query = (
        sa.select(TreeEntry, WorkspaceVersion)
        .join(WorkspaceVersion, made_it)
        .where(TreeEntry.tree == run.id, TreeEntry.type != EntryType.DIRECTORY, *conditions)
        .order_by(TreeEntry.added.desc(), TreeEntry.path)
    )
    for entry, version in tx.session.execute(query.limit(most)).all():
        by = Maker.JOB if version.job_id else Maker.WRITE if version.path else Maker.STARTER
        made = Origin(by=by, job=version.job_id, version=version.version, at=version.at)
        yield PresentFile(
            path=entry.path, sha256=entry.sha256, target=entry.target, size=entry.size, made=made
        )


def _shortened(argv: list[str]) -> Iterator[str]:
    room = ARGV_CHARACTERS
    for word in argv:
        if room <= 0:
            return
        yield word[:room]
        room -= len(word) + 1
