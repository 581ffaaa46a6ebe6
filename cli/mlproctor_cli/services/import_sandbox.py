"""The sandboxes that importing borrows: for a preparation, for building a runtime and for grading."""

import os
import tempfile
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from mlproctor_catalog.builders.importers.conversion import Graded, Ran
from mlproctor_catalog.format.grading import Grading
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.services.process import load
from mlproctor_grader.judges.grade import JudgeFailed, judge
from mlproctor_sandbox import named_runtimes
from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.interface import Command, Ending, Limits, Sandbox, SandboxError
from mlproctor_sandbox.open import open_sandbox
from mlproctor_workers.settings import NodeSettings

_GIB = 2**30
_NETWORK_SETTINGS = (
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "ssl_cert_file",
    "requests_ca_bundle",
    "hf_endpoint",
)


class ImportSandboxes:
    """Opens no sandbox until one is needed, so saying what a task lacks works on any machine."""

    def __init__(self, sandbox: str, tell: Callable[[str], None]) -> None:
        self._name, self._tell = sandbox, tell
        self._failures: dict[str, str] = {}

    @cached_property
    def _sandbox(self) -> Sandbox:
        with tempfile.TemporaryDirectory(prefix="proctor-import-") as folder:
            # Its own name, since opening Docker removes what that name left.
            name = Path(folder).name
            settings = load(NodeSettings, worker_folder=Path(folder), worker_name=name, sandbox=self._name)
            try:
                return settings.open_sandbox()
            except SandboxError as error:
                raise CommandError(str(error)) from error

    def tell(self, step: str) -> None:
        self._tell(step)

    def build(self, name: str, requirements: Sequence[str]) -> str | None:
        if name not in self._sandbox.runtimes() and name not in self._failures:
            if self._sandbox.name == "docker":
                return f"Docker has no image for the runtime {name}"
            self._tell(f"Building the runtime {name}: {' '.join(requirements)}")
            try:
                named_runtimes.build(name, requirements)
            except named_runtimes.BuildError as error:
                self._failures[name] = " ".join(str(error).split())
        return self._failures.get(name)

    def run(
        self, argv: Sequence[str], work: Path, runtime: str | None, *, seconds: float, online: bool = False
    ) -> Ran:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        limits = Limits(
            seconds, os.cpu_count() or 1, memory, 2048, 16384 * _GIB, 10**8, min(memory, 8 * _GIB)
        )
        env = {
            name: value for name, value in os.environ.items() if online and name.lower() in _NETWORK_SETTINGS
        }
        output = Capture(64 * 1024)
        try:
            sandbox = open_sandbox("none") if online else self._sandbox
            with tempfile.TemporaryDirectory(dir=work.parent) as empty:
                command = Command(argv, env, work, Path(empty), limits, runtime=runtime)
                outcome = sandbox.run(command, output, output, threading.Event())
        except SandboxError as error:
            raise CommandError(str(error)) from error
        ending = "" if outcome.ending is Ending.EXITED else f"\n{outcome.ending.replace('_', ' ')}"
        return Ran(outcome.ending is Ending.EXITED and outcome.exit_code == 0, output.text() + ending)

    def grade(self, grading: Grading, bundle: Path, artifact: Path, name: str) -> Graded:
        known = {*self._sandbox.runtimes(), self._sandbox.runtime.name}
        if absent := set(grading.runtimes) - known:
            raise CommandError(f"there is no runtime called {min(absent)}; `proctor runtime build` makes one")
        said: list[str] = []
        try:
            verdict = judge(
                self._sandbox, grading, bundle, artifact, name=name, scratch=bundle.parent, log=said.append
            )
        except JudgeFailed as error:
            return Graded(None, "\n".join(said or [str(error)]))
        return Graded(verdict.raw_score, "\n".join([*said, *verdict.problems]))
