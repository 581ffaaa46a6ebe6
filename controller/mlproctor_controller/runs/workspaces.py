"""A run's `/work` and `/data`, and the history of its artifact."""

import sqlalchemy as sa

from mlproctor import operations as ops
from mlproctor.operations import Area, EntryType
from mlproctor_controller import limits
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.schemas import paths, read_only
from mlproctor_controller.schemas.worker import READ_ONLY, Artifact, Changes, FileEntry
from mlproctor_controller.storage import freed, manifests
from mlproctor_controller.storage.blobs import Blobs
from mlproctor_controller.storage.tables import ArtifactVersion, Job, Run, WorkspaceVersion
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.weights import sets as weight_sets

_STARTER_VERSION = 1
_LATEST_ARTIFACT = (
    sa.select(ArtifactVersion.sha256, ArtifactVersion.job_id)
    .where(ArtifactVersion.run_id == sa.bindparam("run"))
    .order_by(ArtifactVersion.id.desc())
    .limit(1)
)


def tree(tx: Transaction, run: Run, area: Area) -> str:
    if area is Area.MODELS:
        return weight_sets.tree(run.weights_sha256)
    return run.id if area is Area.WORK else tx.data_sha256(run)


def start(tx: Transaction, run: Run, starter: dict[str, FileEntry]) -> None:
    """The first version: the starter files, with the read-only ones marked, and the task's links."""
    task, first = tx.task(run), dict(starter)
    for path in task.read_only_files:
        first[path] = starter[path].model_copy(update={"mode": starter[path].mode | READ_ONLY})
    for path, target in task.links.items():
        first[path] = FileEntry(type=EntryType.SYMLINK, target=target, size=len(target.encode()), mode=0o777)
    _advance(tx, run, Changes(put=first))


def listing(tx: Transaction, run: Run, request: ops.List) -> ops.ListReply:
    area, path = paths.locate(request.area, request.path)
    found = _existing(tx, run, area, path)
    if found.type is EntryType.DIRECTORY:
        entries = manifests.children(tx, tree(tx, run, area), path, request.after, limits.LIST_ENTRIES + 1)
    else:
        entries = {path.rpartition("/")[2]: found}
    listed = [
        ops.Entry(name=name, type=entry.type, size=entry.size, sha256=entry.sha256, target=entry.target)
        for name, entry in entries.items()
    ]
    return ops.ListReply(entries=listed[: limits.LIST_ENTRIES], more=len(listed) > limits.LIST_ENTRIES)


def file(tx: Transaction, run: Run, area: Area | None, text: str) -> Artifact:
    area, path = paths.locate(area, text)
    found = _existing(tx, run, area, path)
    if found.sha256 is None:
        raise Refusal(Code.BAD_REQUEST, _not_a_file(area, path, found))
    return _kept(tx, run, area, path, Artifact(sha256=found.sha256, size=found.size))


def artifact(tx: Transaction, run: Run, text: str | None = None) -> Artifact:
    """The file to be judged, as it was last written or saved."""
    area, path = paths.locate(None, text or tx.task(run).artifact_path)
    found = manifests.entry(tx, tree(tx, run, area), path)
    if found is None:
        raise Refusal(
            Code.NO_ARTIFACT,
            f"{_shown(area, path)} does not exist; write it, or wait for the job that writes it to end",
        )
    if found.sha256 is None:
        raise Refusal(Code.NO_ARTIFACT, _not_a_file(area, path, found))
    return _kept(tx, run, area, path, Artifact(sha256=found.sha256, size=found.size))


def _kept(tx: Transaction, run: Run, area: Area, path: str, content: Artifact) -> Artifact:
    if area is Area.WORK and content.size > limits.LARGE_FILE_BYTES:
        freed.require_kept(tx, run.id, content.sha256, _shown(area, path))
    return content


def room_for(tx: Transaction, run: Run, area: Area | None, text: str, size: int) -> tuple[str, int]:
    """The path that a write of `size` bytes would fill and the most that it could hold, if it is allowed."""
    area, path = paths.locate(area, text)
    if area is not Area.WORK:
        raise Refusal(Code.FORBIDDEN, f"/{area} is read-only; write to /work")
    run_state.require_open(tx, run)
    above = paths.ancestors(path)
    present = manifests.lookup(tx, run.id, [*above, path])
    for folder in above:
        if folder in present and present[folder].type is not EntryType.DIRECTORY:
            kind = present[folder].type
            if _in_data(present[folder]):
                raise Refusal(
                    Code.FORBIDDEN,
                    f"{_shown(area, folder)} is a symlink into /data, which is read-only; write elsewhere in /work",
                )
            raise Refusal(
                Code.BAD_REQUEST, f"{_shown(area, folder)} is a {kind}, so nothing can be written below it"
            )
    if not path or text.endswith("/") or (path in present and present[path].type is EntryType.DIRECTORY):
        raise Refusal(Code.BAD_REQUEST, f"{quoted(text)} names a directory; give a file's path")
    if path in present and present[path].read_only:
        raise Refusal(
            Code.FORBIDDEN,
            f"{_shown(area, path)} is a read-only file of the task; write your own version under another name",
        )
    budget = tx.task(run).budget
    replaced = present[path].size if path in present else 0
    room = max(0, budget.disk_mib * limits.MIB - run.workspace_bytes) + replaced
    if size > room:
        raise Refusal(
            Code.TOO_LARGE,
            f"/work has room for {room} more bytes of its {budget.disk_mib} MiB; delete files with a job first",
        )
    versions = 1 + len(set(above) - present.keys())  # the file's, and those of the folders that it makes
    if path not in present and run.workspace_files + versions > budget.files:
        raise Refusal(
            Code.TOO_LARGE, f"/work is at its limit of {budget.files} files; delete some with a job first"
        )
    is_artifact = path == tx.task(run).artifact_path
    if storable_files(tx, run) + is_artifact * limits.ARTIFACT_VERSIONS < versions:
        raise Refusal(
            Code.TOO_LARGE,
            f"every version of a file is kept, and the run has reached its limit with {run.stored_files} of "
            "them; now only the artifact can be written",
        )
    storable = storable_bytes(tx, run) + is_artifact * budget.disk_mib * limits.MIB
    if size > max(0, storable):
        raise Refusal(
            Code.TOO_LARGE,
            "every version of a file is kept, and this would exceed the run's limit of "
            f"{limits.HISTORY_FACTOR} times {budget.disk_mib} MiB; write smaller files",
        )
    return path, min(room, max(0, storable))


def storable_bytes(tx: Transaction, run: Run) -> int:
    """What is left of the limit on all versions together. The artifact may pass it by one workspace's worth."""
    most = limits.HISTORY_FACTOR * tx.task(run).budget.disk_mib * limits.MIB
    return most - (run.stored_bytes - run.autosaved_bytes)


def storable_files(tx: Transaction, run: Run) -> int:
    """How many more versions of files and folders it may store, whatever their size."""
    return max(limits.FILE_VERSIONS, 2 * tx.task(run).budget.files) - (run.stored_files - run.autosaved_files)


def write(
    tx: Transaction, run: Run, text: str, content: Artifact, if_sha256: str | None = None
) -> ops.WriteReply:
    """Put a stored blob at a path. A file that is replaced keeps its mode."""
    path, _ = room_for(tx, run, None, text, content.size)
    if if_sha256:
        require_unchanged(tx, run, path, if_sha256, content.sha256)
    before = manifests.entry(tx, run.id, path)
    is_large = content.size > limits.LARGE_FILE_BYTES
    if is_large and not freed.stored_sizes(tx, [(content.sha256, content.size)]):
        raise Refusal(
            Code.UNAVAILABLE, "the service could not keep the file, so nothing was written; try again"
        )
    mode = before.mode if before and before.type is EntryType.FILE else 0o644
    entry = FileEntry(type=EntryType.FILE, sha256=content.sha256, size=content.size, mode=mode)
    _advance(tx, run, Changes(put={path: entry}), path=path)
    if path == tx.task(run).artifact_path:
        record_artifact(tx, run, content, None)
    return ops.WriteReply(sha256=content.sha256, size=content.size)


def require_unchanged(tx: Transaction, run: Run, path: str, if_sha256: str, new_sha256: str) -> None:
    """The new content's own hash passes, so that a write whose answer was lost can be repeated."""
    before = manifests.entry(tx, run.id, path)
    if before is None or before.sha256 not in (if_sha256, new_sha256):
        raise Refusal(
            Code.CONFLICT,
            f"{_shown(Area.WORK, path)} has changed since it was read, so nothing was written; read it again",
        )


def written_since(tx: Transaction, run: Run, version: int) -> set[str]:
    written = sa.select(WorkspaceVersion.path).where(
        WorkspaceVersion.run_id == run.id, WorkspaceVersion.version > version
    )
    return set(filter(None, tx.session.scalars(written)))


def merge(
    tx: Transaction, run: Run, job: Job, changes: Changes, *, in_time: bool, live: bool = False
) -> None:
    """Apply a job's own changes to the workspace as it is now."""
    for path in (*changes.put, *changes.deleted):
        paths.require_plain(path)
    if any(entry.read_only for entry in changes.put.values()):
        raise Refusal(Code.BAD_REQUEST, "only a task can make a file read-only")
    if tx.task(run).read_only and (changes.put or changes.deleted):
        changes = _sparing_read_only(tx, run, job, changes)
    _require_all_stored(tx, _contents(changes))
    _advance(tx, run, changes, job=job, live=live)
    path = tx.task(run).artifact_path
    latest = _latest_artifact(tx, run)
    # The second case is a job that wrote a draft and then put the earlier bytes back.
    if in_time and (
        path in changes.put
        or (latest and latest.job_id and not live and (latest.job_id == job.id or job.overlapped))
    ):
        left = manifests.entry(tx, run.id, path)
        if left and left.sha256:
            record_artifact(tx, run, Artifact(sha256=left.sha256, size=left.size), job)


def _sparing_read_only(tx: Transaction, run: Run, job: Job, changes: Changes) -> Changes:
    """The job's worker has done this too, but the rule does not rest on a machine that runs agents' code."""
    first = manifests.manifest(tx, run.id, _STARTER_VERSION)
    kept, reasons = read_only.sparing({path for path, entry in first.items() if entry.read_only}, changes)
    told = [f"{quoted(path, 200)} {reason}" for path, reason in reasons.items()]
    job.skipped = [*job.skipped, *told][: limits.REPORTED_SKIPS + 1]
    return kept


def prefetch_sizes(blobs: Blobs, changes: Changes) -> None:
    """Ask the store before the run is locked, so that `merge` need not ask it while the run is."""
    blobs.recent_sizes({sha256 for sha256, _ in _contents(changes)})


def require_stored(tx: Transaction, content: Artifact) -> None:
    _require_all_stored(tx, [(content.sha256, content.size)])


def _require_all_stored(tx: Transaction, contents: list[tuple[str, int]]) -> None:
    stored = freed.stored_sizes(tx, contents)
    for sha256, size in contents:
        if stored.get(sha256) != size:
            raise Refusal(Code.BAD_REQUEST, f"the blob {sha256} has not been uploaded")


def _contents(changes: Changes) -> list[tuple[str, int]]:
    return [(entry.sha256, entry.size) for entry in changes.put.values() if entry.sha256]


def record_artifact(tx: Transaction, run: Run, content: Artifact, job: Job | None) -> None:
    latest = _latest_artifact(tx, run)
    if latest is None or latest.sha256 != content.sha256:
        # A job is killed at the deadline and reports just after it.
        at = min(tx.now, run.deadline)
        job_id = job.id if job else None
        tx.add(ArtifactVersion(run_id=run.id, sha256=content.sha256, size=content.size, at=at, job_id=job_id))


def artifact_history(tx: Transaction, run: Run) -> list[Artifact]:
    """Each distinct artifact that the run wrote, the latest first."""
    rows = tx.session.execute(
        sa.select(ArtifactVersion.sha256, ArtifactVersion.size)
        .where(ArtifactVersion.run_id == run.id)
        .order_by(ArtifactVersion.id.desc())
    )
    return list(dict.fromkeys(Artifact(sha256=sha256, size=size) for sha256, size in rows))


def _latest_artifact(tx: Transaction, run: Run) -> sa.Row[str, str | None] | None:
    # Whoever adds a version inserts it at once, and the run's other changes can wait for one flush.
    return tx.session.connection().execute(_LATEST_ARTIFACT, {"run": run.id}).first()


def _advance(
    tx: Transaction,
    run: Run,
    changes: Changes,
    *,
    job: Job | None = None,
    path: str | None = None,
    live: bool = False,
) -> None:
    if not changes.put and not changes.deleted:
        return
    run.workspace_version += 1
    growth = manifests.apply(tx, run.id, run.workspace_version, changes)
    run.workspace_bytes += growth.bytes
    run.workspace_files += growth.files
    run.stored_bytes += growth.stored_bytes
    run.stored_files += growth.stored_files
    job_id = job.id if job else None
    tx.add(
        WorkspaceVersion(
            run_id=run.id, version=run.workspace_version, at=tx.now, job_id=job_id, path=path, live=live
        )
    )


def _existing(tx: Transaction, run: Run, area: Area, path: str) -> FileEntry:
    found = manifests.entry(tx, tree(tx, run, area), path)
    if found is None:
        for folder, entry in manifests.lookup(tx, tree(tx, run, area), paths.ancestors(path)).items():
            if entry.target:
                raise Refusal(Code.NOT_FOUND, _not_a_file(area, folder, entry, path.removeprefix(folder)))
        hint = "; unless a job is in the background, its files appear when it ends" * (area is Area.WORK)
        raise Refusal(Code.NOT_FOUND, f"{_shown(area, path)} does not exist{hint}")
    return found


def _not_a_file(area: Area, path: str, entry: FileEntry, below: str = "") -> str:
    if _in_data(entry):
        real = quoted(f"{entry.target}{below}", 200)
        return f"{_shown(area, path)} is a symlink into /data, and only jobs follow symlinks; ask for {real}"
    advice = "only jobs follow symlinks, so copy the file" if entry.target else "name a file in it"
    return f"{_shown(area, path)} is a {entry.type}; {advice}"


def _in_data(entry: FileEntry) -> bool:
    return f"{entry.target}/".startswith("/data/")


def _shown(area: Area, path: str) -> str:
    return quoted(f"/{area}/{path}", 200)
