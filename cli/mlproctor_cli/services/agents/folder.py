"""The files of an agent's folder, none of which may be labels or secrets."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mlproctor._admin.agents import PLACEHOLDER, AgentSpec
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.services.labels import notes
from mlproctor_controller import limits
from mlproctor_controller.schemas import paths
from mlproctor_controller.schemas.agents import FOLDER

FOLDER_BYTES = 512 * limits.MIB
FOLDER_FILES = 5000

_LEFT_OUT = {".git", ".hg", ".DS_Store", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
_SERVICE_SECRETS = {"operator.token", "log.secret"}
_SETTINGS = re.compile(
    r"(.*\.env|\.env\..*|\.envrc|\.npmrc|\.pypirc)(?<!\.example)(?<!\.sample)(?<!\.template)"
)
_SECRET_LINE = re.compile(
    rb"(?im)^[^#=\n]{0,200}(key|token|secret|password|credentials?)(_\w{1,50})?[ \t]*=[ \t]*['\"]?[^\s'\"$]{6}"
)
_SCRIPT = re.compile(r"[^/].*\.(py|sh|js|mjs)")
_CREDENTIALS = {".netrc", ".git-credentials", ".credentials.json", "kaggle.json"}
_PRIVATE_KEY = re.compile(rb"\s*-----BEGIN [A-Z ]*PRIVATE KEY-----")


@dataclass(frozen=True)
class Link:
    target: str


Files = dict[str, Path | Link]
"""By their paths in an agent's manifest."""


def read(folder: Path, spec: AgentSpec) -> Files:
    root, files, size = folder.resolve(), Files(), 0
    labels = set(notes.read(notes.LABELS))
    for above in (root, *root.parents):
        if above in labels or (above.name == "private" and (above.parent / "task.toml").exists()):
            raise CommandError(
                f"{folder} is in {above}, which holds a task's labels; move the agent out of it"
            )
    for file in _walk(root):
        path = f"{FOLDER}/{file.relative_to(root)}"
        if fault := paths.fault_in(path) or _fault(file, root, labels):
            raise CommandError(f"{folder / file.relative_to(root)} {fault}")
        if file.is_symlink():
            files[path] = Link(os.path.relpath(file.resolve(), file.parent))
        elif file.is_file():
            files[path] = file
            size += file.stat().st_size
        if len(files) > FOLDER_FILES or size > FOLDER_BYTES:
            raise CommandError(
                f"{folder} has over {FOLDER_FILES:,} files or {FOLDER_BYTES // limits.MIB} MiB; name its packages in "
                "agent.toml instead of copying them in, and give models to `proctor weights add`"
            )
    _require_named(root, spec)
    return files


def _walk(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        is_folder = entry.is_dir() and not entry.is_symlink()
        if entry.name not in _LEFT_OUT and not (is_folder and (entry / "pyvenv.cfg").exists()):
            yield entry
            if is_folder:
                yield from _walk(entry)


def _fault(file: Path, root: Path, labels: set[Path]) -> str | None:
    is_private = file.name == "private" and (
        (file.parent / "task.toml").exists() or any(file.glob("answers.*"))
    )
    if is_private or file in labels:
        return "holds a task's labels, which no agent may have; move it out of the agent's folder"
    if file.is_symlink():
        if not Path(os.path.realpath(file)).is_relative_to(root):
            return "is a link out of the agent's folder; replace it with a copy of its target, or remove it"
        return None if file.exists() else "is a link to nothing; remove it"
    if file.is_dir():
        return None
    if not file.is_file():
        return "is not a file, a folder or a link; remove it"
    with file.open("rb") as content:
        start = content.read(64 * 1024)
    if (
        file.name in _SERVICE_SECRETS | _CREDENTIALS
        or _PRIVATE_KEY.match(start)
        or (_SETTINGS.fullmatch(file.name) and _SECRET_LINE.search(start))
    ):
        return (
            "seems to hold a secret, which would be stored permanently and which the agent's model could read; "
            "move it out of the folder, since a hosted agent needs no key"
        )
    return None


def _require_named(root: Path, spec: AgentSpec) -> None:
    """A slip in `command` would otherwise show only after the clock has started."""
    for at, argument in enumerate(spec.command):
        if re.fullmatch(rf"/{FOLDER}/\S+", argument) and not PLACEHOLDER.search(argument):
            file = root / posixpath.normpath(argument).removeprefix(f"/{FOLDER}").lstrip("/")
            if not os.path.exists(file):
                raise CommandError(
                    f"command names {argument}, but there is no {file}; /agent is the agent's folder"
                )
            if at == 0 and not (file.is_file() and file.stat().st_mode & 0o100):
                raise CommandError(
                    f"command starts with {argument}, which is not executable; run `chmod +x {file}`, "
                    "or put its interpreter first"
                )
        elif at < 2 and _SCRIPT.fullmatch(argument) and os.path.isfile(root / argument):
            raise CommandError(
                f"command names {argument}, but it starts in /work; write /agent/{posixpath.normpath(argument)}"
            )
