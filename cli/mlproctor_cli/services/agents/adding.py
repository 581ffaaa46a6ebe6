"""Storing an agent in the service."""

import hashlib
import os
import stat
from pathlib import Path
from typing import NamedTuple

from mlproctor._admin.agents import AddedAgent, AgentFile, AgentSpec, NewAgent, StoredAgent
from mlproctor._admin.client import AdminClient
from mlproctor_catalog import agents as ready_made
from mlproctor_catalog.files.progress import Progress, silent, size_text
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.services import uploads
from mlproctor_cli.services.agents import folder as folders
from mlproctor_cli.services.agents import packages, sdk_wheels
from mlproctor_cli.services.agents import spec as specs
from mlproctor_cli.services.agents.folder import Files, Link
from mlproctor_controller import limits
from mlproctor_controller.schemas.agents import FOLDER, PROGRAMS, part


class Described(NamedTuple):
    spec: AgentSpec
    is_stored: bool
    """If not, `ensure` may have much to download."""


def ensure(client: AdminClient, name_or_folder: str | os.PathLike[str], progress: Progress = silent) -> str:
    """The id of an agent that the service has. A folder is added each time, and a ready-made agent on its first use.

    A bare name is looked up among the ready-made agents, then as a folder here, and then among the stored agents.
    """
    found = _find(client, os.fspath(name_or_folder))
    return add(client, found, progress, afresh=False).id if isinstance(found, Path) else found.id


def describe(client: AdminClient | None, name_or_folder: str) -> Described:
    """The agent that `ensure` would give, checked as far as it can be with nothing downloaded or stored."""
    found = _find(client, name_or_folder)
    if not isinstance(found, Path):
        return Described(found.spec, is_stored=True)
    folders.read(found, spec := specs.read(found))
    return Described(spec, is_stored=False)


def _find(client: AdminClient | None, name: str) -> StoredAgent | Path:
    listed = client.agents.list() if client else []
    stored = next((each for each in listed if each.id == name and each.available), None)
    shipped = ready_made.folders().get(name)
    if not shipped and Path(name, "agent.toml").is_file():
        return Path(name)
    # A team's own agent may have a ready-made one's name, and is then left alone.
    if stored and not (shipped and stored.ready_made not in (None, _fingerprint(shipped))):
        return stored
    if not (shipped or os.path.isdir(name)):
        raise CommandError(
            f"there is no agent {name!r}; name one of `proctor agent list`, a folder with an agent.toml, "
            f"or a ready-made one: {', '.join(ready_made.folders())}"
        )
    return shipped or Path(name)


def add(
    client: AdminClient,
    folder: Path,
    progress: Progress = silent,
    *,
    python: str | None = None,
    afresh: bool = True,
) -> AddedAgent:
    """Unless `afresh`, its packages are those that this user last resolved for the same pins."""
    spec = specs.read(folder)
    own = folders.read(folder, spec)
    target = client.agents.target()
    target = target.model_copy(update={"python": python or target.python})
    with packages.resolved(spec, target, progress, afresh=afresh) as archives:
        files = own | archives
        listed = [_described(path, file) for path, file in sorted(files.items())]
        if (size := sum(each.size for each in listed)) > limits.AGENT_BYTES:
            raise CommandError(
                f"the agent and its packages take {size_text(size)}, and the limit is "
                f"{limits.AGENT_BYTES // limits.GIB} GiB; leave large packages to the task's runtime, with "
                "packages_without_deps"
            )
        _upload(client, listed, files, progress)
    is_shipped = folder in ready_made.folders().values()
    return client.agents.add(
        NewAgent(spec=spec, files=listed, ready_made=_fingerprint(folder) if is_shipped else None)
    )


def _fingerprint(shipped: Path) -> str:
    """The reference agents' code is in the SDK, so that counts too."""
    files = [file for file in shipped.iterdir() if file.is_file()]
    if specs.read(shipped).sdk:
        files += sdk_wheels.sdk_files().values()
    return hashlib.sha256(repr(sorted((file.name, file.read_bytes()) for file in files)).encode()).hexdigest()


def _described(path: str, file: Path | Link) -> AgentFile:
    if isinstance(file, Link):
        return AgentFile(path=path, target=file.target)
    with file.open("rb") as content:
        status = os.fstat(content.fileno())
        sha256 = hashlib.file_digest(content, "sha256").hexdigest()
    executable = part(path) in (FOLDER, PROGRAMS) and bool(status.st_mode & stat.S_IXUSR)
    return AgentFile(path=path, sha256=sha256, size=status.st_size, executable=executable)


def _upload(client: AdminClient, listed: list[AgentFile], files: Files, progress: Progress) -> None:
    by_hash = {
        each.sha256: file for each in listed if each.sha256 and isinstance(file := files[each.path], Path)
    }
    for body, headers, some in uploads.in_requests(by_hash, client.agents.missing(by_hash), progress):
        client.agents.send_files(body, headers, len(some), sum(file.stat().st_size for file in some))
