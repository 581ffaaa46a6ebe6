"""Has npm resolve and download an agent's npm packages. None of their scripts runs."""

import base64
import hashlib
import json
import os
import posixpath
import re
import shutil
import subprocess
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlproctor._admin.agents import PackageTarget
from mlproctor_cli.output.errors import CommandError
from mlproctor_controller.schemas import paths
from mlproctor_controller.schemas.agents import NPM, PROGRAMS
from mlproctor_sandbox.interface import Content

# npm prepares a dependency from git by running it, so it gets no git.
_SETTINGS = {
    "ignore_scripts": "true",
    "git": "false",
    "audit": "false",
    "fund": "false",
    "update_notifier": "false",
}
_CPUS = {"x86_64": "x64", "aarch64": "arm64"}
_PIN = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*@\d[\w.+-]*")
_NPM_LINES = 8


@dataclass(frozen=True)
class Downloaded:
    unpacked: Content
    needs_node: bool


@dataclass
class _Tarball:
    file: Path
    described: dict[str, Any] = field(default_factory=dict)
    """Its package.json."""
    compiled: list[str] = field(default_factory=list)
    size: int = 0
    files: int = 0


def download(pins: Sequence[str], target: PackageTarget, root: Path, scratch: Path) -> Downloaded:
    """Fills `node_modules` and `bin` of a manifest's layout below `root`."""
    (scratch / "package.json").write_text("{}")
    _npm(["install", "--package-lock-only", "--package-lock", "--save", "--save-exact", *pins], scratch)
    locked = json.loads((scratch / "package-lock.json").read_text()).get("packages")
    if locked is None:
        raise CommandError("an agent's npm packages need npm 7 or later; upgrade it")
    asked = [f"{NPM}/{pin.rpartition('@')[0]}" for pin in pins]
    wanted = {
        place: entry
        for place, entry in locked.items()
        if place and not entry.get("inBundle") and _suits(entry, target)
    }
    if unsuited := [place for place in asked if place not in wanted]:
        raise CommandError(
            f"{_name(unsuited[0])} is not made for Linux on {target.machine}; choose another package"
        )
    _npm(["pack", *sorted({_pin(place, entry) for place, entry in wanted.items()})], scratch)
    tarballs = _by_integrity(sorted(scratch.glob("*.tgz")))
    found = {}
    for place, entry in wanted.items():
        tarball = next(
            (tarballs[each] for each in entry.get("integrity", "").split() if each in tarballs), None
        )
        if tarball is None:
            raise CommandError(
                f"the registry's {_pin(place, entry)} is not the file that npm resolved; try again"
            )
        if _suits(tarball.described, target):  # older locks leave out `libc`
            found[place] = tarball
            (root / place).mkdir(parents=True, exist_ok=True)
            (root / place / f"{entry['version']}.tgz").hardlink_to(tarball.file)
    (root / PROGRAMS).mkdir(exist_ok=True)
    all_compiled = [_link_programs(place, wanted[place], found, root) for place in asked]
    unpacked = Content(sum(each.size for each in found.values()), sum(each.files for each in found.values()))
    return Downloaded(unpacked, needs_node=not all(all_compiled))


def _link_programs(place: str, entry: dict[str, Any], found: dict[str, _Tarball], root: Path) -> bool:
    """Whether it has programs, and all are compiled.

    A command often only launches the compiled program of a package for one platform, or is replaced with it by a
    script. That program is then taken, if it has the command's name.
    """
    owners = [place, *(f"{NPM}/{name}" for name in entry.get("optionalDependencies", ()))]
    compiled = {
        posixpath.basename(path): f"{owner}/{path}"
        for owner in owners
        if owner in found and (owner == place or "cpu" in found[owner].described)
        for path in found[owner].compiled
    }
    programs = entry.get("bin", {})
    for name, script in programs.items():
        path = compiled.get(name) or posixpath.normpath(f"{place}/{script}")
        if "/" not in name and not paths.fault_in(name) and not (root / PROGRAMS / name).is_symlink():
            (root / PROGRAMS / name).symlink_to(f"../../{path}")
    return bool(programs) and compiled.keys() >= programs.keys()


def _suits(described: dict[str, Any], target: PackageTarget) -> bool:
    for key, ours in {
        "os": "linux",
        "cpu": _CPUS.get(target.machine, target.machine),
        "libc": "glibc",
    }.items():
        listed = described.get(key) or []
        listed = [listed] if isinstance(listed, str) else listed
        allowed = [each for each in listed if not each.startswith("!")]
        if f"!{ours}" in listed or (allowed and {ours, "any"}.isdisjoint(allowed)):
            return False
    return True


def _name(place: str) -> str:
    return place.rpartition(f"{NPM}/")[2]


def _pin(place: str, entry: dict[str, Any]) -> str:
    pin = f"{entry.get('name') or _name(place)}@{entry.get('version')}"
    is_published = entry.get("resolved", "http").startswith("http") and "integrity" in entry
    if not (is_published and _PIN.fullmatch(pin) and paths.ancestors(place)[:1] == [NPM]) or paths.fault_in(
        place
    ):
        raise CommandError(
            f"the npm package {_name(place)} comes from git or a folder, and would have to be built; "
            "choose versions whose dependencies are all in a registry"
        )
    return pin


def _by_integrity(files: Sequence[Path]) -> dict[str, _Tarball]:
    found = {}
    for file in files:
        tarball = _read(file)
        for algorithm in ("sha512", "sha1"):
            with file.open("rb") as content:
                digest = hashlib.file_digest(content, algorithm).digest()
            found[f"{algorithm}-{base64.b64encode(digest).decode()}"] = tarball
    return found


def _read(file: Path) -> _Tarball:
    tarball = _Tarball(file)
    try:
        with tarfile.open(file, "r:gz") as archive:
            for member in archive:
                if member.isfile() and (content := archive.extractfile(member)):
                    path = posixpath.normpath(member.name.partition("/")[2])
                    tarball.size, tarball.files = tarball.size + member.size, tarball.files + 1
                    if path == "package.json":
                        tarball.described = dict(json.load(content))
                    elif content.read(4) == b"\x7fELF":
                        tarball.compiled.append(path)
    except (tarfile.TarError, EOFError, ValueError) as error:
        raise CommandError(f"the npm package {file.name} is damaged: {error}") from None
    return tarball


def _npm(arguments: list[str], folder: Path) -> None:
    """npm reads the user's own configuration."""
    if not (npm := shutil.which("npm")):
        raise CommandError(
            "this agent has npm packages, which are fetched with npm; install Node.js, which includes it"
        )
    settings = {f"npm_config_{key}": value for key, value in _SETTINGS.items()}
    inherited = {key: value for key, value in os.environ.items() if key.lower() not in settings}
    done = subprocess.run(
        [npm, *arguments, "--loglevel=error"],
        cwd=folder,
        env=inherited | settings,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode != 0:
        said = "".join(f"  {line[:400]}\n" for line in done.stderr.strip().splitlines()[:_NPM_LINES])
        raise CommandError(
            f"npm could not get the agent's packages:\n{said}"
            "Check the names and versions. Dependencies from git are not fetched, since that would run their code"
        )
