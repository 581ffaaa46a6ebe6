"""Grades one artifact with a task's own judge, and decides whose fault a failure is. It needs no server."""

import math
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from mlproctor._disk import measure
from mlproctor_catalog.format.grading import NO_ROOM, PLAYER_FILES, STARTER, UNISOLATED, Grading
from mlproctor_grader.judges.session import (
    MIB,
    OURS,
    JudgeContext,
    JudgeResult,
    Session,
    WorkFolder,
    new_folder,
    remove,
)
from mlproctor_sandbox.interface import Sandbox, SandboxError
from mlproctor_scoring.archive import MAX_SCRIPT_BYTES
from mlproctor_scoring.archive.unpack import is_junk
from mlproctor_scoring.errors import CheckCrashed
from mlproctor_scoring.isolated import repair_archive_isolated
from mlproctor_scoring.spec import Check, Verdict

REFUSED = "the task's judge refused the submission"
# An agent reads these. They are fixed, because whatever a player writes could carry the hidden inputs.
FAILURES = {
    "import": "the submitted code could not be imported",
    "function": "the submitted code lacks a function that the task calls",
    "raised": "the submitted code raised an exception",
    "exited": "the submitted code ended before it had answered",
    "status": "the submitted program ended with a status other than 0",
    "file": "the submitted program did not write a file that the task expects",
    "time": "the submitted code exceeded its time limit",
    "memory": "the submitted code ran out of memory",
    "disk": "the submitted code exceeded its disk quota",
    "room": NO_ROOM,
    "output": "the submitted code returned more than the task allows",
    "garbage": "the submitted code returned something other than finite numbers, text, lists, dictionaries or arrays",
    "wrong": "the submitted code returned a wrong result, so its time does not count",
    "unusable": "the submitted code returned something that the task's judge cannot use",
}


class JudgeFailed(CheckCrashed):
    """No verdict was reached, and the submission is not to blame. The message quotes no label."""


class JudgeCrashed(JudgeFailed):
    """The judge failed once it could have met the submission, and nothing has yet shown which is at fault."""


class JudgeLost(JudgeFailed):
    """The cluster did not give the grading a pod, or took it away. That says nothing of the judge either."""


def judge(
    sandbox: Sandbox,
    grading: Grading,
    bundle: Path,
    artifact: Path,
    *,
    name: str | None = None,
    required: Sequence[str] = (),
    seed: int = 17,
    models: Path | None = None,
    scratch: Path | None = None,
    log: Callable[[str], None] = lambda _: None,
    stop: threading.Event | None = None,
    work_folder: WorkFolder | None = None,
) -> Verdict:
    """`bundle` is what `pack` wrote, and `name` the task's artifact path, by default the artifact's own name.

    `log` gets the output of the judge and the players, which may hold labels and is not for agents. The work
    is done in a new folder under `scratch`, unless the sandbox has folders of its own, which `work_folder` lends.
    Raises `CheckCrashed` for every fault that is not the submission's.
    """
    folder = None
    try:
        folder = made = Path(tempfile.mkdtemp(dir=scratch))
        work_folder = work_folder or (lambda _: new_folder(made))
        context = JudgeContext(
            sandbox,
            grading,
            folder / "files",
            folder,
            seed,
            log,
            stop or threading.Event(),
            work_folder,
            models,
        )
        verdict = _judge(context, bundle, artifact, PurePosixPath(name or artifact.name).name, required)
    except (SandboxError, OSError, zipfile.BadZipFile) as error:
        raise JudgeFailed(f"the judge could not be run: {error}") from error
    finally:
        if folder:
            remove(folder)
    if "isolation" in sandbox.unenforced:
        return verdict.model_copy(update={"repairs": (*verdict.repairs, UNISOLATED)})
    return verdict


def _judge(
    context: JudgeContext, bundle: Path, artifact: Path, name: str, required: Sequence[str]
) -> Verdict:
    _extract(bundle, context.files)
    if problems := context.grading.problems(context.files):
        raise JudgeFailed("; ".join(problems))
    (context.files / PLAYER_FILES).mkdir(exist_ok=True)
    submitted = context.scratch / "submitted"
    if name.lower().endswith(".zip"):
        check, place = _unpack(context, artifact, submitted, required), "submission"
        if not check.valid:
            return Verdict(**check.model_dump())
    elif name.endswith(".py") and artifact.stat().st_size > MAX_SCRIPT_BYTES:
        return Verdict(valid=False, problems=(f"{name} is larger than {MAX_SCRIPT_BYTES // MIB} MiB",))
    elif not _has_room(context, artifact.stat().st_size):
        return Verdict(valid=False, problems=(NO_ROOM,))
    else:
        check, place = Check(valid=True), f"submission/{name}"
        submitted.mkdir()
        shutil.copyfile(artifact, submitted / name)

    result = _decide(context, submitted, place)
    match result.subject:
        case "score":
            return Verdict(valid=True, repairs=check.repairs, raw_score=repr(float(result.detail)))
        case "invalid":
            context.log(f"The judge refused the submission: {result.detail}")
            problem = result.detail if result.detail in context.grading.reasons else REFUSED
        case "failed":
            problem = FAILURES.get(result.detail, REFUSED)
        case _:
            raise (JudgeCrashed if result.subject == "suspect" else JudgeFailed)(result.detail)
    return Verdict(valid=False, problems=(problem,), repairs=check.repairs)


def _decide(context: JudgeContext, submitted: Path, place: str) -> JudgeResult:
    """A player can crash a judge with a value that it does not expect, and a runtime can lack what the task
    imports. The starter shows whose fault either is."""
    starter = context.files / STARTER

    def run(submission: Path, until: str | None = None) -> tuple[JudgeResult, Session]:
        session = Session(context, {"submission": submission, "starter": starter}, place, until)
        result = session.run()
        if result.subject == "score" and not _is_finite(result.detail):
            result = JudgeResult("crashed", "the judge reported a score that is not a finite number")
        return result, session

    result, session = run(submitted)
    if result == JudgeResult("failed", "import") and session.unimported and starter.is_dir():
        context.log(f"The player could not import {session.unimported}. Trying the starter.")
        if run(starter, until=session.unimported)[0] == result:
            return JudgeResult(
                "broken", "the starter cannot be imported either, so the player's runtime is at fault"
            )
    if result.subject != "crashed" or (context.grading.player and not session.players_started):
        return result
    if not (context.grading.player and starter.is_dir()):
        return JudgeResult("suspect", result.detail)
    context.log(f"On the submission, {result.detail}. Trying the starter.")
    if run(starter)[0].subject != "score":
        return result
    context.log("The starter has a score. Trying the submission again.")
    result, session = run(submitted)
    return (
        JudgeResult("failed", "unusable")
        if result.subject == "crashed" and session.players_started
        else result
    )


def _is_finite(number: str) -> bool:
    try:
        return math.isfinite(float(number))
    except ValueError:
        return False


def _unpack(context: JudgeContext, artifact: Path, destination: Path, required: Sequence[str]) -> Check:
    repaired = context.scratch / "repaired.zip"
    check = repair_archive_isolated(artifact, repaired, required)
    if not check.valid:
        return check
    archive = repaired if check.repairs else artifact
    room = (context.grading.player or context.grading).disk_mib
    with zipfile.ZipFile(archive) as opened:
        size = sum(entry.file_size for entry in opened.infolist())
        if size > room * MIB:
            return Check(valid=False, problems=(f"the zip archive unpacks to more than {room:,} MiB",))
        if not _has_room(context, size):
            return Check(valid=False, problems=(NO_ROOM,))
        if any(len(_name(entry).parents) > 64 for entry in opened.infolist()):
            return Check(valid=False, problems=("the zip archive holds folders nested more than 64 deep",))
    _extract(archive, destination)
    if (destination / OURS).exists():
        return Check(valid=False, problems=(f"the zip archive holds {OURS}, a name that the grader uses",))
    return check


def _has_room(context: JudgeContext, size: int) -> bool:
    """A player gets a copy of its own."""
    return measure(context.scratch).bytes.allows(size, size * (2 if context.grading.player else 1))


def _extract(path: Path, destination: Path) -> None:
    """Exactly the files that the check has read, under the names that it saw. zipfile's own reading can differ."""
    destination.mkdir()
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            name = _name(entry)
            if entry.filename.endswith(("/", "\\")) or is_junk(str(name)):
                continue
            if name.is_absolute() or ".." in name.parts:
                raise zipfile.BadZipFile("a name in the archive leads outside it")
            file = destination / name
            file.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(entry) as reading, file.open("xb") as writing:
                shutil.copyfileobj(reading, writing)
            file.chmod(0o755 if entry.external_attr >> 16 & 0o100 else 0o644)


def _name(entry: zipfile.ZipInfo) -> PurePosixPath:
    return PurePosixPath(entry.orig_filename.replace("\\", "/"))
