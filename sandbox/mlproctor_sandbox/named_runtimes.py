"""Builds, lists and removes the runtimes that tasks name. A build changes nothing until it has passed its test."""

import json
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from mlproctor_sandbox.backends.bubblewrap.sandbox import BubblewrapSandbox
from mlproctor_sandbox.backends.none.sandbox import UnisolatedSandbox
from mlproctor_sandbox.host.cgroups import Cgroups
from mlproctor_sandbox.interface import DEFAULT_RUNTIME, RUNTIME_NAME, SandboxError, SandboxUnavailable
from mlproctor_sandbox.open import working_bubblewrap
from mlproctor_sandbox.process.self_test import prove_imports, prove_isolation
from mlproctor_sandbox.runtimes import named_packages, system
from mlproctor_sandbox.runtimes.build import build_root, build_venv
from mlproctor_sandbox.runtimes.cache import HASH_FILE, Runtime, cache_folder
from mlproctor_sandbox.runtimes.named_packages import BuildError, Installed
from mlproctor_sandbox.runtimes.named_store import NamedStore, identity

__all__ = ["BuildError", "Built", "build", "listing", "remove"]

_DESCRIPTION = "runtime.json"


@dataclass(frozen=True)
class Built:
    name: str
    sha256: dict[str, str]
    """By the sandbox that can use it. bubblewrap's covers the tools and libraries too."""
    packages: dict[str, str]
    """Every version that pip chose."""
    python: str
    built_at: str
    data_files_left_out: dict[str, int]
    missing_libraries: list[str]
    """What some file of a wheel asks for, and neither the wheels nor this machine has. Often it is optional."""


def build(
    name: str,
    requirements: Sequence[str] = (),
    *,
    files: Sequence[Path] = (),
    allow_source: bool = False,
    cache: Path | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Built:
    """Make or replace a runtime, from requirements and from pip's requirements `files`. Raises BuildError."""
    _require_name(name)
    arguments = _pip_arguments(requirements, files, allow_source)
    try:
        with ExitStack() as held:
            store = NamedStore(cache_folder(cache))
            folder = store.start_build(held)
            installed = named_packages.install(folder / "scratch/prefix", arguments, progress)
            progress("Assembling the runtime and testing it")
            missing = _assemble_and_prove(name, folder, installed, progress)
            shutil.rmtree(folder / "scratch")
            description = {
                "packages": dict(sorted(installed.versions.items())),
                "python": sys.version.split()[0],
                "built_at": datetime.now(UTC).isoformat(timespec="seconds"),
                "data_files_left_out": {each: n for each, n in sorted(installed.left_out.items()) if n},
                "missing_libraries": missing,
            }
            (folder / _DESCRIPTION).write_text(json.dumps(description))
            store.publish(name, folder)
            return _described(name, folder)
    except (SandboxError, OSError) as error:
        raise BuildError(f"the runtime {name} was not built: {error}") from error


def listing(cache: Path | None = None) -> list[Built]:
    found = []
    for name, folder in NamedStore(cache_folder(cache)).builds().items():
        with suppress(OSError, ValueError):  # It is being removed, or its files were deleted by hand.
            found.append(_described(name, folder))
    return found


def remove(name: str, cache: Path | None = None) -> None:
    """Jobs that are running in it finish in it."""
    _require_name(name)
    if not NamedStore(cache_folder(cache)).remove(name):
        raise BuildError(f"there is no runtime called {name}; `proctor runtime list` shows them")


def _require_name(name: str) -> None:
    if name == DEFAULT_RUNTIME:
        raise BuildError(f"{name} is the default runtime, which mlproctor keeps itself; choose another name")
    if not re.fullmatch(RUNTIME_NAME, name):
        raise BuildError(
            f"{name[:80]!r} cannot name a runtime; give the name first, in up to 128 letters, digits, '.', '_' "
            "and '-', starting with a letter or digit"
        )


def _pip_arguments(requirements: Sequence[str], files: Sequence[Path], allow_source: bool) -> list[str]:
    if not requirements and not files:
        raise BuildError("a runtime needs requirements, such as numpy==2.2.6, or a requirements file (-r)")
    for requirement in requirements:
        if not requirement.strip() or requirement.lstrip().startswith("-") or "\0" in requirement:
            raise BuildError(
                f"{requirement[:80]!r} is not a requirement; pip's options go in its configuration or in a "
                "requirements file"
            )
    for file in files:
        if not file.is_file():
            raise BuildError(f"the requirements file {file} does not exist, or is not a file")
    wheels_only = [] if allow_source else ["--only-binary=:all:"]
    return [*wheels_only, *(f"--requirement={file.absolute()}" for file in files), *requirements]


def _assemble_and_prove(
    name: str, folder: Path, installed: Installed, progress: Callable[[str], None]
) -> list[str]:
    """Returns the missing libraries. The packages' code runs outside a sandbox only where there is none."""
    plain = _sealed(name, folder / "none", build_venv(folder / "none", installed.files))
    try:
        program = working_bubblewrap()
    except SandboxUnavailable as obstacle:
        progress(f"Only `--sandbox none` will be able to use it: {obstacle}")
        prove_imports(UnisolatedSandbox(plain), installed.modules)
        return []
    root = _sealed(name, folder / "bubblewrap", build_root(folder / "bubblewrap", installed.files))
    # No cgroups: making them can move this process, and the test needs no limits.
    sandbox = BubblewrapSandbox(program, root, Cgroups({}))
    prove_isolation(sandbox, [], numpy=False)
    prove_imports(sandbox, installed.modules)
    present = {file.name for file in (*installed.files, *(root.folder / "usr/lib").iterdir())}
    return sorted(system.missing_libraries(installed.files.values()) - present)


def _sealed(name: str, folder: Path, sha256: str) -> Runtime:
    (folder / HASH_FILE).write_text(f"{sha256}\n")
    return Runtime(folder, name)


def _described(name: str, folder: Path) -> Built:
    found = {sandbox: identity(name, folder, sandbox) for sandbox in ("bubblewrap", "none")}
    hashes = {sandbox: each.sha256 for sandbox, each in found.items() if each}
    return Built(name, hashes, **json.loads((folder / _DESCRIPTION).read_text()))
