"""Checking and scoring in a child process with bounded memory and time. Importing this loads no numerics."""

import os
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path

from mlproctor_scoring.archive import REQUIRED
from mlproctor_scoring.errors import CheckCrashed, TaskFault
from mlproctor_scoring.isolated.control import CRASHES_THE_CHECKER, unless_it_crashes
from mlproctor_scoring.isolated.process_pool import run_child
from mlproctor_scoring.spec import Check, SubmissionSpec, Verdict

MEMORY_BYTES = 16 * 2**30
SECONDS_PER_FILE = 600.0


def check_until_valid(
    spec: SubmissionSpec,
    sample: Path,
    submissions: Sequence[Path],
    *,
    memory_bytes: int = MEMORY_BYTES,
    seconds_per_file: float = SECONDS_PER_FILE,
) -> list[Check]:
    """Check the files in order, stopping after the first valid one."""
    if not submissions:
        return []
    replies = _ask_child("check", _table(spec, sample), submissions, memory_bytes, seconds_per_file)
    return [Check.model_validate(reply) for reply in replies]


def score_isolated(
    spec: SubmissionSpec,
    answers: Path,
    submission: Path,
    *,
    memory_bytes: int = MEMORY_BYTES,
    seconds_per_file: float = SECONDS_PER_FILE,
) -> Verdict:
    reply = _ask_about("score", _table(spec, answers), submission, answers, memory_bytes, seconds_per_file)
    return Verdict.model_validate(reply)


def repair_isolated(
    spec: SubmissionSpec,
    sample: Path,
    submission: Path,
    destination: Path,
    *,
    memory_bytes: int = MEMORY_BYTES,
    seconds_per_file: float = SECONDS_PER_FILE,
) -> Check:
    """The check. `destination` is written, as plain CSV, only if it is valid and lists repairs."""
    about = _table(spec, sample) | {"destination": os.path.abspath(destination)}
    reply = _ask_about("repair", about, submission, sample, memory_bytes, seconds_per_file)
    return Check.model_validate(reply)


def check_archives_until_valid(
    archives: Sequence[Path],
    required: Sequence[str] = REQUIRED,
    *,
    memory_bytes: int = MEMORY_BYTES,
    seconds_per_file: float = SECONDS_PER_FILE,
) -> list[Check]:
    """Check code submissions in order, stopping after the first valid one."""
    if not archives:
        return []
    replies = _ask_child("check", {"required": list(required)}, archives, memory_bytes, seconds_per_file)
    return [Check.model_validate(reply) for reply in replies]


def repair_archive_isolated(
    archive: Path,
    destination: Path,
    required: Sequence[str] = REQUIRED,
    *,
    memory_bytes: int = MEMORY_BYTES,
    seconds_per_file: float = SECONDS_PER_FILE,
) -> Check:
    """The check. `destination` is written, as a plain zip, only if it is valid and lists repairs."""
    about = {"required": list(required), "destination": os.path.abspath(destination)}
    reply = _ask_about("repair", about, archive, Path(os.devnull), memory_bytes, seconds_per_file)
    return Check.model_validate(reply)


def _table(spec: SubmissionSpec, table: Path) -> dict[str, object]:
    return {"spec": spec.model_dump(mode="json"), "table": os.path.abspath(table)}


def _ask_about(
    action: str, about: Mapping[str, object], file: Path, control: Path, memory_bytes: int, seconds: float
) -> object:
    """A file that ends the child, where `control` does not, is invalid."""
    replies = unless_it_crashes(
        lambda: _ask_child(action, about, [file], memory_bytes, seconds),
        lambda: _ask_child(action, about, [control], memory_bytes, seconds),
    )
    return replies[0] if replies else {"valid": False, "problems": [CRASHES_THE_CHECKER]}


def _ask_child(
    action: str, about: Mapping[str, object], files: Sequence[Path], memory_bytes: int, seconds: float
) -> list[object]:
    request = {
        "action": action,
        **about,
        "files": [os.path.abspath(file) for file in files],
        "memory_bytes": memory_bytes,
        "seconds": seconds,
    }
    # The child keeps its own time. This is for one that hangs before it has set its timer.
    timeout = min(30 + seconds * (len(files) + 1), 86_400)
    child = run_child("mlproctor_scoring.isolated.child", request, timeout, "the checker")
    if child.status == -signal.SIGALRM:
        raise CheckCrashed(f"the checker exceeded its time limit of {seconds:g} s for one file")
    reply = child.reply("the checker", "verdict")
    if isinstance(reply, str):
        raise TaskFault(reply)
    return list(reply)
