"""An agent's packages as files, kept in the user's cache so that the same agent is not resolved twice."""

import contextlib
import hashlib
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from mlproctor._admin.agents import AgentSpec, PackageTarget
from mlproctor_catalog.files.progress import Progress
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.services import user_state
from mlproctor_cli.services.agents import node, npm, sdk_wheels, wheels
from mlproctor_cli.services.agents.folder import Files, Link
from mlproctor_controller import limits
from mlproctor_controller.schemas.agents import PROGRAMS, WHEELS

_NEEDS_NODE = "needs-node"


@contextlib.contextmanager
def resolved(spec: AgentSpec, target: PackageTarget, progress: Progress, *, afresh: bool) -> Iterator[Files]:
    """The files last until it is left."""
    requirements, files, needs_node = list(spec.packages), Files(), spec.command[0] == "node"
    with contextlib.ExitStack() as held:
        if spec.sdk:
            made = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="proctor-agent-")))
            sdk_wheels.write_sdk(made / WHEELS)
            if requirements:  # they may need other versions than ours
                requirements += sdk_wheels.RANGES
            elif _is_like_this_machine(target):
                sdk_wheels.write_requirements(made / WHEELS)
            else:
                requirements += sdk_wheels.pinned_requirements()
            files |= _listed(made)
        if requirements or spec.packages_without_deps or spec.npm:
            key = repr((requirements, spec.packages_without_deps, spec.npm, target))
            folder = _cache() / hashlib.sha256(key.encode()).hexdigest()[:32]
            held.enter_context(FileLock(folder.with_suffix(".lock")))
            if afresh or not folder.exists():
                _download(spec, requirements, target, folder, progress)
            files |= _listed(folder)
            needs_node |= files.pop(_NEEDS_NODE, None) is not None
        if needs_node and not spec.image and f"{PROGRAMS}/node" not in files:
            files[f"{PROGRAMS}/node"] = node.find(target)
        yield files


def _download(
    spec: AgentSpec, requirements: list[str], target: PackageTarget, folder: Path, progress: Progress
) -> None:
    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=folder.parent) as name:
        scratch, root, unpacked = Path(name), Path(name, "root"), []
        root.mkdir()
        if requirements or spec.packages_without_deps:
            progress("downloading its Python packages")
            unpacked.append(
                wheels.download(requirements, spec.packages_without_deps, target, root / WHEELS, scratch)
            )
        if spec.npm:
            progress("downloading its npm packages")
            downloaded = npm.download(spec.npm, target, root, scratch)
            unpacked.append(downloaded.unpacked)
            if downloaded.needs_node:
                (root / _NEEDS_NODE).touch()
        if (
            sum(each.disk_bytes for each in unpacked) > limits.AGENT_UNPACKED_BYTES
            or sum(each.files for each in unpacked) > limits.AGENT_UNPACKED_FILES
        ):
            raise CommandError(
                f"the agent's packages unpack to over {limits.AGENT_UNPACKED_BYTES // limits.GIB} GiB or "
                f"{limits.AGENT_UNPACKED_FILES:,} files; leave large ones to the runtime, with packages_without_deps"
            )
        shutil.rmtree(folder, ignore_errors=True)
        root.rename(folder)


def _listed(root: Path) -> Files:
    found = Files()
    for file in root.rglob("*"):
        if file.is_symlink() or file.is_file():
            found[str(file.relative_to(root))] = Link(os.readlink(file)) if file.is_symlink() else file
    return found


def _is_like_this_machine(target: PackageTarget) -> bool:
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return ("Linux", target.python, target.machine) == (platform.system(), python, platform.machine())


def _cache() -> Path:
    folder = user_state.caches() / "mlproctor/agents"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
