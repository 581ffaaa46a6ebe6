"""Grading on this machine, with no server: what admission and `score file` run a task's judge with."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from mlproctor_catalog.admission.admit import AdmissionResult, admit
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.task import Task
from mlproctor_scoring.spec import Verdict

if TYPE_CHECKING:
    from mlproctor_catalog.admission.probes.judged import Grade
    from mlproctor_sandbox.interface import Sandbox


def admit_here(directory: Path, sandbox: str | None = None) -> AdmissionResult:
    """Admission for a task of any kind."""
    with grader(directory, sandbox) as grade:
        return admit(directory, grade)


@contextlib.contextmanager
def grader(directory: Path, sandbox: str | None = None) -> Iterator["Grade"]:
    """The sandbox is opened when a judge first needs it. By default it is the one that PROCTOR_SANDBOX names."""
    opened: list[Sandbox] = []
    with tempfile.TemporaryDirectory(prefix="mlproctor-judge-") as scratch:

        def grade(task: Task, bundle: Path | None, artifact: Path, log: Callable[[str], None]) -> Verdict:
            from mlproctor_grader.judges.grade import judge

            assert task.grading
            assert bundle
            if not opened:
                opened.append(_open(sandbox, Path(scratch), directory.absolute(), bundle.parent))
            _require_runtimes(opened[0], task.grading.runtimes)
            return judge(
                opened[0],
                task.grading,
                bundle,
                artifact,
                name=task.artifact_path,
                required=task.required,
                scratch=Path(scratch),
                log=log,
            )

        yield grade


def _open(name: str | None, scratch: Path, *hide: Path) -> "Sandbox":
    from mlproctor_cli.services.process import load
    from mlproctor_sandbox.interface import SandboxError
    from mlproctor_workers.settings import NodeSettings

    # Under a name of its own: a sandbox clears away the containers of its name, which a live worker's are.
    chosen = {"worker_folder": scratch, "worker_name": f"judge-{os.getpid()}"} | (
        {"sandbox": name} if name else {}
    )
    try:
        return load(NodeSettings, **chosen).open_sandbox(*hide)
    except SandboxError as error:
        raise TaskError(f"the task's judge needs a sandbox, and there is none here: {error}") from error


def _require_runtimes(sandbox: "Sandbox", names: tuple[str, ...]) -> None:
    from mlproctor_sandbox.interface import DEFAULT_RUNTIME

    if missing := sorted(set(names) - {DEFAULT_RUNTIME, *sandbox.runtimes()}):
        raise TaskError(
            f"the task's judge needs the runtime {name!r}, which this machine lacks; "
            f"make it with `proctor runtime build {name} REQUIREMENT...`"
            for name in missing
        )
