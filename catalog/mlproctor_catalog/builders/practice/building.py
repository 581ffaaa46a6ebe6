"""Building the suite. Each task is made aside, and appears only once it is whole and admitted."""

import contextlib
import json
import os
import shutil
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from importlib.metadata import version
from pathlib import Path

from filelock import lock_descriptor
from threadpoolctl import threadpool_limits

from mlproctor_catalog.admission.admit import AdmissionResult
from mlproctor_catalog.builders import starter
from mlproctor_catalog.builders.practice import PRACTICE
from mlproctor_catalog.builders.practice.entries import Entry
from mlproctor_catalog.builders.practice.packages import Packages
from mlproctor_catalog.builders.practice.writing import write_board, write_task
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.destination import require_vacant, write_folder
from mlproctor_catalog.format.files import file_sha256
from mlproctor_catalog.format.folder import load

RECORD = "private/suite.json"

_SCRATCH = ".mlproctor-building"


class State(StrEnum):
    BUILT = "built"
    KEPT = "kept"
    """An earlier build made it, and it has not changed."""
    UNAVAILABLE = "unavailable"
    """Its source could not be had."""
    FAILED = "failed"


@dataclass(frozen=True)
class BuildResult:
    entry: Entry
    path: Path
    state: State
    seconds: float
    report: AdmissionResult | None
    """Of a task that is in place and admitted."""
    problems: tuple[str, ...] = ()


class _Unavailable(TaskError):
    pass


def build(
    root: Path,
    chosen: Iterable[Entry],
    packages: Packages,
    admit: Callable[[Path], AdmissionResult],
    tell: Callable[[Entry, str], None] = lambda *_: None,
) -> Iterator[BuildResult]:
    """One task's failure does not stop the others. `admit` is the caller's, since a judge needs a sandbox."""
    with _held(root):
        for entry in chosen:
            path, started, say = root / entry.id, time.monotonic(), partial(tell, entry)
            report, problems = None, tuple[str, ...]()
            try:
                state = State.KEPT if _was_built(path) else State.BUILT
                kept = state is State.KEPT
                report = _admitted(path, admit, say) if kept else _make(entry, path, packages, admit, say)
            except TaskError as error:
                state = State.UNAVAILABLE if isinstance(error, _Unavailable) else State.FAILED
                problems = error.problems
            except OSError as error:
                state, problems = State.FAILED, (f"{error.filename or path}: {error.strerror or error}",)
            yield BuildResult(entry, path, state, time.monotonic() - started, report, problems)


@contextlib.contextmanager
def _held(root: Path) -> Iterator[None]:
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock = os.open(root, os.O_RDONLY)
    except OSError as error:
        raise TaskError(f"{root} cannot hold the suite: {error.strerror}; choose another folder") from error
    try:
        with contextlib.suppress(OSError):  # Some network file systems cannot lock a folder.
            if not lock_descriptor(lock, blocking=False):
                raise TaskError(f"another build is writing to {root}; wait for it to end")
        shutil.rmtree(root / _SCRATCH, ignore_errors=True)  # A killed build left it.
        yield
    finally:
        os.close(lock)


def _was_built(path: Path) -> bool:
    """Refuses a folder that holds anything else, since that may be someone's work."""
    if not (path / RECORD).is_file():
        require_vacant(path)
        return False
    try:
        files = dict(json.loads((path / RECORD).read_bytes())["files"])
        changed = [
            name for name in files if not (path / name).is_file() or file_sha256(path / name) != files[name]
        ]
    except (ValueError, KeyError, TypeError):
        changed = [RECORD]
    if changed:
        raise TaskError(
            f"{path / changed[0]} has changed since it was built; move the task's folder away to build it "
            "again, or install it as it is with `proctor task add`"
        )
    return True


def _make(
    entry: Entry,
    path: Path,
    packages: Packages,
    admit: Callable[[Path], AdmissionResult],
    say: Callable[[str], None],
) -> AdmissionResult:
    draft = path.with_name(_SCRATCH)
    try:
        if entry.origin:
            try:
                sources = packages.read(entry.origin, say)
            except TaskError as error:
                raise _Unavailable(error.problems) from error
            say("splitting the data")
            spec = write_task(draft, entry, entry.origin, sources)
            # One thread, so that sums are taken in the same order on any number of cores.
            with threadpool_limits(1):
                write_board(draft, entry, spec, say)
        else:
            _copy(Path(starter.__file__).parent / str(entry.shipped), draft)
        _label(draft)
        report = _admitted(draft, admit, say)
        draft.replace(path)
        return _moved(report, path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _files(folder: Path) -> dict[str, Path]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    named = {path.relative_to(folder).as_posix(): path for path in files}
    return {name: path for name, path in named.items() if "__pycache__" not in name}


def _copy(shipped: Path, draft: Path) -> None:
    """Plain copies, since an installed package's files may be read-only."""
    write_folder(draft, {name: path.read_bytes() for name, path in _files(shipped).items()})


def _label(draft: Path) -> None:
    notice = draft / "NOTICE"
    heading = textwrap.fill(f"This task is part of mlproctor's suite. {PRACTICE}", 100)
    notice.write_bytes(f"{heading}\n\n".encode() + (notice.read_bytes() if notice.exists() else b""))
    record = {
        "practice": True,
        "libraries": {name: version(name) for name in ("numpy", "pandas", "polars", "scikit-learn", "scipy")},
        "files": {name: file_sha256(path) for name, path in _files(draft).items()},
    }
    (draft / RECORD).write_bytes(f"{json.dumps(record, indent=1)}\n".encode())


def _admitted(
    folder: Path, admit: Callable[[Path], AdmissionResult], say: Callable[[str], None]
) -> AdmissionResult:
    say("running the admission checks")
    report = admit(folder)
    if not report.admitted:
        raise TaskError(f"not admitted: {problem}" for problem in report.problems)
    return report


def _moved(report: AdmissionResult, new: Path) -> AdmissionResult:
    """The same report, of the folder in its final place. Admitting it again would repeat every attack."""
    return replace(report, folder=replace(load(new), admission=report.admission))
