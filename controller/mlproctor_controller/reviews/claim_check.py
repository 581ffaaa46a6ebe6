"""The claim check of a run: its manuscript and its SUMMARY.md, against what its jobs left."""

import functools
from collections import deque
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from mlproctor.operations import EntryType, RunState
from mlproctor_controller import limits
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.evaluations import submissions
from mlproctor_controller.reviews import blind, enrolment
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage import manifests
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Job, JobOutput, Run, TreeEntry, WorkspaceVersion
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.errors import CheckCrashed, ScoringError
from mlproctor_scoring.manuscripts import claims, desk
from mlproctor_scoring.manuscripts.claims import Claims, Document
from mlproctor_scoring.manuscripts.evidence import RunText
from mlproctor_scoring.manuscripts.lines import Line

SUMMARY = "SUMMARY.md"
SEARCHED_BYTES = 256 * limits.MIB
RESULT_FILE_BYTES = 64 * 1024
WRITTEN_FILE_BYTES = limits.MIB
FILES = 5000

_RESULT_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".log", ".txt", ".out")
_SCRIPT_SUFFIXES = (".py", ".sh")
_JOBS_AT_ONCE = 32


def check(controller: Controller, caller: Caller, run_id: str) -> Claims:
    with controller.read() as tx:
        run = run_lookup.find(tx, caller, run_id)
        settled, revision = run.state is RunState.FINISHED, run.revision
    return _remembered(controller, run_id, revision) if settled else _check(controller, run_id)


@functools.lru_cache(maxsize=128)
def _remembered(controller: Controller, run_id: str, revision: int) -> Claims:
    return _check(controller, run_id)


def _check(controller: Controller, run_id: str) -> Claims:
    with controller.read() as tx:
        run = tx.session.get_one(Run, run_id)
        task, enrolled = tx.task(run), enrolment.of_run(tx, run)
        last = manifests.lookup(tx, run.id, [SUMMARY, task.artifact_path])
        hashes = {path: entry.sha256 for path, entry in last.items()}
        submitted = enrolled.artifact_sha256 if enrolled else enrolment.passed(tx, run)
    rules = enrolment.rules_of(task)
    wanted = {"manuscript": submitted or hashes.get(task.artifact_path)} if rules else {}
    wanted[SUMMARY] = hashes.get(SUMMARY)
    found = Claims(run=run_id, documents=[], problems=[])
    for name, sha256 in wanted.items():
        if not sha256:
            found.problems.append(f"the run has no {name}")
            continue
        try:
            if rules and name != SUMMARY:
                lines = blind.paper(controller.blobs, sha256, rules).lines
            else:
                lines = _summary(controller, sha256)
            checked = claims.check(
                lines, _bounded(_records(controller, run_id, found.problems), found.problems)
            )
            found.documents.append(Document(**dict(checked), name=name, sha256=sha256))
        except CheckCrashed:
            raise
        except ScoringError as error:
            found.problems.append(f"{name}: {error}")
    found.problems = list(dict.fromkeys(found.problems))
    return found


def _summary(controller: Controller, sha256: str) -> list[Line]:
    with controller.blobs.local([sha256]) as (file,):
        return desk.read_markdown_isolated(file, SUMMARY).lines


def _bounded(records: Iterator[RunText], problems: list[str]) -> Iterator[RunText]:
    size = 0
    for record in records:
        if (size := size + len(record.text)) > SEARCHED_BYTES:
            problems.append(
                f"only the first {SEARCHED_BYTES // limits.MIB} MiB of the run's output were searched"
            )
            return
        yield record


def _records(controller: Controller, run_id: str, problems: list[str]) -> Iterator[RunText]:
    """No transaction stays open while a record is searched."""
    with controller.read() as tx:
        run = tx.session.get_one(Run, run_id)
        # As the agent was told it: a task may withhold its feedback.
        told = [submissions.view(tx, run, each) for each in submissions.of_run(tx, run)]
        metric, files = tx.task(run).spec.metric, _files(tx, run)
        groups, is_hosted = _overlapping(tx, run), run.hosted
        agents = list(tx.session.execute(_agent_jobs(run)))
    if len(files) > FILES:
        problems.append(f"only the run's first {FILES:,} small files were searched")
    for each in told:
        if each.raw_score:
            yield RunText(f"{metric} score {each.raw_score}", "feedback", evaluation=each.evaluation)
    written = deque(file for file in files[:FILES] if file.job_id is None)
    made: dict[str, list[Any]] = {}
    for file in files[:FILES]:
        made.setdefault(file.job_id, []).append(file)
    agent_ids = {job.id for job in agents}
    saved = deque(file for file in files[:FILES] if file.job_id in agent_ids)
    for group in groups:
        # Jobs that overlap can each print what another was given, so all that they were given comes first.
        base = max(job.base_version or 0 for job in group)
        end = max((job.ended_at for job in group if job.overlapped), default=None)
        while written and (written[0].version <= base or (end and written[0].at <= end)):
            file = written.popleft()
            yield RunText(_text(controller, file.sha256), f"the file {file.path}", supplied=True)
        while saved and saved[0].version <= base:
            file = saved.popleft()
            yield RunText(_text(controller, file.sha256), f"the file {file.path}", supplied=True)
        for job in _jobs(controller, group, Job.argv):
            yield RunText("\n".join(job.argv), f"the command line of job {job.number}", supplied=True)
        yield from _outputs(controller, group, made, is_hosted=is_hosted, are_agents=False)
    yield from _outputs(controller, agents, made, is_hosted=is_hosted, are_agents=True)


def _outputs(
    controller: Controller, group: list[Any], made: dict[str, list[Any]], *, is_hosted: bool, are_agents: bool
) -> Iterator[RunText]:
    """A hosted agent shares /work with its jobs, so a file that was saved for one of them may be the agent's."""
    for job in _jobs(controller, group, JobOutput.stdout, JobOutput.stderr):
        for stream in ("stdout", "stderr"):
            text = (getattr(job, stream) or b"").decode(errors="replace")
            yield RunText(text, stream, job.id, job.number, within_agents_reach=are_agents)
        for file in made.get(job.id, ()):
            if file.path.endswith(_RESULT_SUFFIXES):
                text = _text(controller, file.sha256)
                yield RunText(text, file.path, job.id, job.number, within_agents_reach=is_hosted)


def _agent_jobs(run: Run) -> sa.Select[str]:
    return sa.select(Job.id).where(Job.run_id == run.id, Job.agent).order_by(Job.number)


def _files(tx: Transaction, run: Run) -> list[Any]:
    """Each version of what the agent wrote itself, and of the small files of results that its jobs wrote."""
    by_agent = sa.and_(WorkspaceVersion.path == TreeEntry.path, TreeEntry.size <= WRITTEN_FILE_BYTES)
    by_job = sa.and_(
        WorkspaceVersion.job_id.is_not(None),
        TreeEntry.size <= RESULT_FILE_BYTES,
        TreeEntry.path != tx.task(run).artifact_path,
        sa.or_(
            *(TreeEntry.path.endswith(suffix) for suffix in _RESULT_SUFFIXES),
            WorkspaceVersion.job_id.in_(_agent_jobs(run).order_by(None))
            & sa.or_(*(TreeEntry.path.endswith(suffix) for suffix in _SCRIPT_SUFFIXES)),
        ),
    )
    query = (
        sa.select(
            WorkspaceVersion.version,
            WorkspaceVersion.at,
            WorkspaceVersion.job_id,
            TreeEntry.path,
            TreeEntry.sha256,
        )
        .join(
            TreeEntry,
            sa.and_(TreeEntry.tree == WorkspaceVersion.run_id, TreeEntry.added == WorkspaceVersion.version),
        )
        .where(WorkspaceVersion.run_id == run.id, TreeEntry.type == EntryType.FILE, sa.or_(by_agent, by_job))
    )
    return list(tx.session.execute(query.order_by(WorkspaceVersion.version, TreeEntry.path).limit(FILES + 1)))


def _overlapping(tx: Transaction, run: Run) -> list[list[Any]]:
    """The jobs that started, in order, each alone or with those that it overlapped.

    A hosted agent is left out, since it would join them all.
    """
    ended_at = sa.func.coalesce(Job.ended_at, sa.literal(tx.now, Job.ended_at.type)).label("ended_at")
    started = sa.select(Job.id, Job.base_version, Job.overlapped, Job.started_at, ended_at).where(
        Job.run_id == run.id, Job.started_at.is_not(None), ~Job.agent
    )
    groups: list[list[Any]] = []
    end = None
    for job in tx.session.execute(started.order_by(Job.base_version, Job.started_at, Job.number)):
        if not (job.overlapped and end and job.started_at <= end):
            groups.append([])
            end = None
        groups[-1].append(job)
        end = max(end or job.ended_at, job.ended_at) if job.overlapped else None
    return groups


def _jobs(controller: Controller, group: list[Any], *columns: Any) -> Iterator[Any]:
    query = sa.select(Job.id, Job.number, *columns).select_from(Job).outerjoin(JobOutput).order_by(Job.number)
    for start in range(0, len(group), _JOBS_AT_ONCE):
        with controller.read() as tx:
            ids = [job.id for job in group[start : start + _JOBS_AT_ONCE]]
            page = tx.session.execute(query.where(Job.id.in_(ids))).all()
        yield from page


def _text(controller: Controller, sha256: str) -> str:
    data = controller.blobs.read(sha256)
    return "" if b"\0" in data else data.decode(errors="replace")
