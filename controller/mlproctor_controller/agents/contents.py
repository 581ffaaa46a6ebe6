"""What an agent's manifest may hold, and which packages it names."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence

from packaging import tags
from packaging.utils import parse_wheel_filename

from mlproctor._admin.agents import AgentFile
from mlproctor.operations import EntryType
from mlproctor_controller import limits
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.schemas import paths
from mlproctor_controller.schemas.agents import FOLDER, NPM, PROGRAMS, WHEELS, part
from mlproctor_controller.schemas.worker import FileEntry


def tree(manifest_sha256: str) -> str:
    return f"agent-{manifest_sha256}"


def manifest(files: Sequence[AgentFile]) -> dict[str, FileEntry]:
    require_within_limits(len(files), sum(file.size for file in files))
    entries = {file.path: _entry(file) for file in files}
    folders: set[str] = set()
    for path in entries:
        folders.update(paths.ancestors(path))
        require_within_limits(len(files) + len(folders), 0)
    if len(entries) < len(files) or not folders.isdisjoint(entries):
        raise Refusal(Code.BAD_REQUEST, "one path is listed twice, or as both a file and a folder")
    return entries


def require_within_limits(files: int, size: int) -> None:
    if files > limits.AGENT_FILES or size > limits.AGENT_BYTES:
        raise Refusal(
            Code.TOO_LARGE,
            f"an agent may have at most {limits.AGENT_FILES:,} files, folders and packages, of "
            f"{limits.AGENT_BYTES // limits.GIB} GiB in all; leave large packages to the task's runtime, and "
            "models to `proctor weights add`",
        )


def packages(entries: Mapping[str, FileEntry]) -> list[str]:
    """In the forms that pip and npm take."""
    found = {"{}=={}".format(*parse_wheel_filename(name)[:2]) for name in _wheels(entries)}
    for path in entries:
        if part(path) == NPM:
            name, _, file = path.rpartition(f"{NPM}/")[2].rpartition("/")
            found.add(f"{name}@{file.removesuffix('.tgz')}")
    return sorted(found)


def unfit_wheel(entries: Iterable[str], python: str) -> str | None:
    """One that this version of Python cannot import."""
    version = tuple(map(int, python.split(".")[:2]))
    abi = f"cp{version[0]}{version[1]}"
    usable = {
        (tag.interpreter, tag.abi)
        for tag in (*tags.cpython_tags(version, [abi], ["any"]), *tags.compatible_tags(version, abi, ["any"]))
    }
    for name in sorted(_wheels(entries)):
        if usable.isdisjoint((tag.interpreter, tag.abi) for tag in parse_wheel_filename(name)[3]):
            return name
    return None


def _wheels(entries: Iterable[str]) -> list[str]:
    return [path.removeprefix(f"{WHEELS}/") for path in entries if path.startswith(f"{WHEELS}/")]


def _entry(file: AgentFile) -> FileEntry:
    paths.require_plain(file.path)
    if fault := _fault(file):
        raise Refusal(Code.BAD_REQUEST, f"{quoted(file.path)} {fault}")
    if file.target:
        return FileEntry(
            type=EntryType.SYMLINK, target=file.target, size=len(file.target.encode()), mode=0o777
        )
    return FileEntry(
        type=EntryType.FILE, sha256=file.sha256, size=file.size, mode=0o755 if file.executable else 0o644
    )


def _fault(file: AgentFile) -> str | None:
    top, *below = file.path.split("/")
    if (file.sha256 is None) == (file.target is None):
        return "must have either a hash or a link's target"
    if top == FOLDER and below:
        reached = posixpath.normpath(posixpath.join(paths.parent(file.path), file.target or "."))
        return None if part(reached) == FOLDER else "is a link out of the agent's folder"
    if top == PROGRAMS and len(below) == 1:
        return None
    if top == NPM and len(below) > 1 and file.sha256 and file.path.endswith(".tgz"):
        return None
    if top == WHEELS and len(below) == 1 and file.sha256:
        try:
            parse_wheel_filename(below[0])
        except ValueError:
            return "is not the name of a wheel"
        return None
    return "is neither in the agent's folder, nor a package or a program"
