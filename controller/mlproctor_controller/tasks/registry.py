"""Installing tasks. A task's versions are all kept, since each run is pinned to one."""

from collections.abc import Iterable

import sqlalchemy as sa

from mlproctor.operations import EntryType
from mlproctor_catalog.admission import source_scan
from mlproctor_catalog.format import consistency, grants
from mlproctor_catalog.format.admission_report import Admission
from mlproctor_catalog.format.protocol import departures, protocol_sha256
from mlproctor_catalog.format.task import SAMPLE_SUBMISSION, Task, TaskFile
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.papers import collections as paper_collections
from mlproctor_controller.schemas import paths
from mlproctor_controller.schemas.worker import Changes, FileEntry
from mlproctor_controller.storage import freed, manifests
from mlproctor_controller.storage.tables import Amendment, OfficialGrant, Role, TaskVersion
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import admissions, runtimes, snapshots
from mlproctor_scoring import snapshot
from mlproctor_scoring.audit.entries import Kind
from mlproctor_scoring.audit.inclusion import MAX_PART_DEPTH, too_deep_to_bundle
from mlproctor_scoring.canonical import canonical_json
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.spec import Track

GRADER = "grader"
DATA_VERSION = 1
NEEDS_GRANT = "official runs need the operator's grant (`proctor task grant`)"


def platform(task: Task) -> str:
    """Who scores this task. An official task is never graded by us instead."""
    return GRADER if task.track is Track.OFFLINE else (task.source.platform or "").lower()


def platform_fault(tx: Transaction, task: Task) -> str | None:
    """Why nothing here can score the task, with the operator's remedy."""
    if (name := platform(task)) in tx.settings.platforms:
        return None
    if name != "kaggle":
        return f"its platform {quoted(name)} is not among this service's PROCTOR_PLATFORMS"
    return (
        "the service has no Kaggle token; set PROCTOR_KAGGLE_TOKEN and restart `proctor serve` "
        "(in a cluster, give it to the brokers, and add kaggle to PROCTOR_PLATFORMS)"
    )


def protocol(task: Task) -> str:
    return protocol_sha256(task.track, task.tier, task.budget, task.literature)


def manifest(files: Iterable[TaskFile]) -> dict[str, FileEntry]:
    return {
        file.path: FileEntry(
            type=EntryType.FILE, sha256=file.sha256, size=file.size, mode=0o755 if file.executable else 0o644
        )
        for file in files
    }


def blobs_of(task: Task) -> set[str]:
    return {file.sha256 for file in (*task.data, *task.starter)}


def install(
    tx: Transaction,
    caller: Caller,
    task: Task,
    acknowledgement: str | None,
    admission: Admission | None = None,
) -> tuple[TaskVersion, bool]:
    """Make this the version of its id that new runs get. Also says whether that changed anything.

    The same version with a newer report, as after a platform's probes, is logged again.
    """
    if task.snapshot and too_deep_to_bundle(task.snapshot):
        raise Refusal(Code.BAD_REQUEST, f"the snapshot is nested more than {MAX_PART_DEPTH} deep; flatten it")
    _require_sound(tx, task)
    if fault := runtimes.unreadable(tx, task):
        raise Refusal(Code.BAD_REQUEST, f"{task.id} cannot be installed: {fault}")
    admission = admissions.require_passed(task, admission)
    _require_uploaded(tx, task, acknowledgement)
    version = tx.session.get(TaskVersion, task.sha256()) or _store(tx, task)
    if version.withdrawn:
        raise Refusal(
            Code.CONFLICT, f"this version of {task.id} was withdrawn; fix the task, and add the new version"
        )
    changed = version.suspended or not version.current
    if not changed and admissions.is_latest(tx, admission):
        return version, False
    if not version.current:
        _require_board_not_corrected_away(tx, version)
        tx.session.execute(sa.update(TaskVersion).where(TaskVersion.task_id == task.id).values(current=False))
    version.current, version.suspended = True, False
    tx.session.flush()  # The log's counter is locked last.
    log_entries.append(
        tx,
        Kind.TASK_ADMITTED,
        by=caller.name,
        task=task.id,
        tier=task.tier,
        track=task.track,
        task_sha256=version.sha256,
        data_sha256=version.data_sha256,
        answers_sha256=task.answers_sha256,
        snapshot_sha256=version.snapshot_sha256,
        protocol_sha256=protocol(task),
        admission=admission.model_dump(mode="json"),
    )
    return version, changed


def current(tx: Transaction, task_id: str) -> TaskVersion:
    version = tx.session.scalar(
        sa.select(TaskVersion).where(TaskVersion.task_id == task_id, TaskVersion.current)
    )
    if version is None:
        if task_id in ever_installed(tx):
            raise Refusal(Code.NOT_FOUND, f"the task {quoted(task_id)} was withdrawn")
        raise Refusal(Code.NOT_FOUND, f"there is no task {quoted(task_id)}; `proctor task list` shows them")
    return version


def listing(tx: Transaction, caller: Caller) -> list[TaskVersion]:
    """An official task's id can name its source, so a team sees it only once it has the grant."""
    versions = tx.session.scalars(
        sa.select(TaskVersion)
        .where(TaskVersion.current, ~TaskVersion.suspended)
        .order_by(TaskVersion.task_id)
    )
    return [
        version
        for version in versions
        if caller.covers(version.task_id)
        and (caller.role is not Role.TEAM or is_open_to(tx, caller.team, tx.definition(version)))
    ]


def ever_installed(tx: Transaction) -> set[str]:
    return set(tx.session.scalars(sa.select(TaskVersion.task_id)))


def is_open_to(tx: Transaction, team: str, task: Task) -> bool:
    return task.track is Track.OFFLINE or tx.session.get(OfficialGrant, (team, task.id)) is not None


def granted_teams(tx: Transaction, task_id: str) -> list[str]:
    teams = sa.select(OfficialGrant.team).where(OfficialGrant.task_id == task_id)
    return list(tx.session.scalars(teams.order_by(OfficialGrant.team)))


def answer_hashes(tx: Transaction) -> set[str | None]:
    """Of every version's labels, which nothing that reaches a sandbox may hold."""
    return {tx.definition(each).answers_sha256 for each in tx.session.scalars(sa.select(TaskVersion)).all()}


def require_scope(caller: Caller, task_id: str) -> None:
    if not caller.covers(task_id):
        raise Refusal(Code.FORBIDDEN, f"the token's scope does not include the task {quoted(task_id)}")


def require_access(tx: Transaction, caller: Caller, task: Task) -> None:
    require_scope(caller, task.id)
    if caller.role is not Role.OPERATOR and not is_open_to(tx, caller.team, task):
        raise Refusal(Code.FORBIDDEN, NEEDS_GRANT)
    # Suspensions are rare, and hashing a task of many files is not free.
    suspended = sa.select(TaskVersion.sha256).where(TaskVersion.task_id == task.id, TaskVersion.suspended)
    if (hashes := tx.session.scalars(suspended).all()) and task.sha256() in hashes:
        raise Refusal(
            Code.CONFLICT, f"the task {quoted(task.id)} is no longer admitted; an operator has to fix it"
        )


def grant(tx: Transaction, caller: Caller, task_id: str, team: str, *, allowed: bool) -> None:
    """Let a team begin runs of an official task, or no longer."""
    if tx.definition(current(tx, task_id)).track is not Track.OFFICIAL:
        raise Refusal(
            Code.BAD_REQUEST, f"{task_id} is an offline task, which every team may begin without a grant"
        )
    held = tx.session.get(OfficialGrant, (team, task_id))
    if allowed == (held is not None):
        return
    if allowed:
        tx.add(OfficialGrant(team=team, task_id=task_id))
    else:
        tx.session.delete(held)
    log_entries.intervention(
        tx, caller.name, "grant" if allowed else "take_back_grant", task=task_id, team=team
    )


def _require_sound(tx: Transaction, task: Task) -> None:
    """`task add` has run the full admission; these are the rules that the service itself depends on."""
    problems = source_scan.findings(task)
    for files in (task.data, task.starter):
        names = {file.path for file in files}
        for name in names:
            paths.require_plain(name)
        if len(names) < len(files) or any(names.intersection(paths.ancestors(name)) for name in names):
            problems.append("one path is listed twice, or as both a file and a folder")
    for name in (task.artifact_path, *task.links):
        paths.require_plain(name)
    problems += consistency.problems(task)
    if task.needs_sample and all(file.path != SAMPLE_SUBMISSION for file in task.data):
        problems.append(f"the data has no {SAMPLE_SUBMISSION}")
    if task.is_table and not (task.spec.id_column and task.spec.target_columns):
        problems.append("a prediction table must have an id column and target columns")
    if (task.track is Track.OFFLINE and not task.manuscript) != (task.answers_sha256 is not None):
        problems.append(
            "an offline task must have labels, and an official task or a manuscript task must not"
        )
    if task.track is Track.OFFICIAL and departures(task.tier, task.budget):
        problems.append("an official task must keep its tier's budget")
    if task.track is Track.OFFICIAL and platform(task) in ("", GRADER):
        problems.append("an official task must name the external platform that scores it")
    problems += _board_problems(task)
    problems += paper_collections.problems(tx, task.literature)
    if problems:
        raise Refusal(Code.BAD_REQUEST, f"{task.id} cannot be installed: " + "; ".join(problems))


def _board_problems(task: Task) -> list[str]:
    if task.snapshot is None:
        return (
            ["it has no board; only a task with a judge, a benchmark or `board = false` can go without one"]
            if task.needs_board
            else []
        )
    try:
        board = snapshot.Snapshot.parse(task.snapshot)
    except ScoringError as error:
        return [str(error)]
    if (board.metric, board.direction, board.track) != (task.spec.metric, task.direction, task.track):
        return ["the snapshot's metric, direction or track is not the task's"]
    return []


def _require_board_not_corrected_away(tx: Transaction, version: TaskVersion) -> None:
    """A correction does not reach the task's folder, so any later edit there would quietly undo it."""
    if version.snapshot_sha256 is None:
        return
    amended = sa.select(Amendment.position).join(TaskVersion).where(TaskVersion.task_id == version.task_id)
    board, replaced = _board_marks(tx, version.snapshot_sha256), dict[object, int]()
    for index, entry in log_entries.documents(tx, tx.session.scalars(amended)).items():
        if entry["kind"] == Kind.SNAPSHOT_CORRECTED:
            replaced |= dict.fromkeys(_board_marks(tx, entry["old_snapshot_sha256"]), index)
            for mark in _board_marks(tx, entry["snapshot_sha256"]):
                replaced.pop(mark, None)
    if found := [replaced[mark] for mark in board if mark in replaced]:
        raise Refusal(
            Code.CONFLICT,
            f"this version of {version.task_id} has the board that a correction replaced (log entry "
            f"{max(found)}); put the corrected one in private/reference.csv and add it again, or, if the "
            "correction was wrong, undo it with `proctor task correct`",
        )


def _board_marks(tx: Transaction, sha256: str) -> list[object]:
    """The scores as written and as ranked. Unlike the hash, neither changes with `frozen_at` or the rows' order."""
    rows, parsed = snapshots.document(tx, sha256)["rows"], snapshots.parsed(tx, sha256)
    written = sorted(snapshot.rounded_score(row["score"], None, "a score") for row in rows)
    return [tuple(written), (parsed.score_decimals, parsed.scores)]


def _require_uploaded(tx: Transaction, task: Task, acknowledgement: str | None) -> None:
    stored = freed.stored_sizes(tx, ((file.sha256, file.size) for file in (*task.data, *task.starter)))
    for file in (*task.data, *task.starter):
        if file.sha256 == task.answers_sha256:
            raise Refusal(
                Code.BAD_REQUEST, f"the public file {quoted(file.path)} holds the labels; remove it"
            )
        if stored.get(file.sha256) != file.size:
            raise Refusal(
                Code.BAD_REQUEST, f"{quoted(file.path)} has not been uploaded; run `task add` again"
            )
    key = tx.settings.grant_key.get_secret_value()
    if task.answers_sha256 and not grants.acknowledges(key, task.answers_sha256, acknowledgement or ""):
        raise Refusal(Code.BAD_REQUEST, "the grader has not acknowledged the labels; run `task add` again")


def _store(tx: Transaction, task: Task) -> TaskVersion:
    data = manifest(task.data)
    version = TaskVersion(
        sha256=task.sha256(),
        task_id=task.id,
        current=False,
        document_sha256=tx.blobs.put(canonical_json(task.model_dump(mode="json"))),
        data_sha256=manifests.manifest_sha256(data),
        snapshot_sha256=snapshots.store(tx, task.snapshot) if task.snapshot else None,
        added_at=tx.now,
    )
    manifests.apply(tx, version.data_sha256, DATA_VERSION, Changes(put=data))
    tx.add(version)
    return version
