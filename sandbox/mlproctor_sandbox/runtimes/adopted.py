"""Takes a runtime's Python and packages from an environment that exists, and leaves that as it is."""

import inspect
import json
import shutil
import subprocess
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement
from packaging.utils import canonicalize_name

from mlproctor_sandbox.runtimes import describe_python, python_ml, system
from mlproctor_sandbox.runtimes.packages import BuildError, Installed, is_editable, is_ours
from mlproctor_sandbox.runtimes.python import METADATA_FOLDERS, Python, closure, files_under, listed_files

_ANSWER_SECONDS = 60
_SYSTEM_FOLDERS = ("/usr/lib/", "/usr/lib64/")


def describe(program: Path) -> Python:
    """`program` is an environment's Python, by its path or its name on the PATH."""
    # It is not resolved: a virtual environment's Python is a link, and is known by where the link is.
    found = str(program) if program.exists() else shutil.which(program)
    if found is None or Path(found).is_dir():
        cause = "is a broken link" if program.is_symlink() else "is not a program"
        raise BuildError(f"{program} {cause}; give an environment's Python, such as /opt/venv/bin/python")
    argv = [str(Path(found).absolute()), "-E", "-B", "-c", inspect.getsource(describe_python)]
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", timeout=_ANSWER_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise BuildError(f"{program} did not answer in {_ANSWER_SECONDS} s") from None
    except OSError as error:
        raise BuildError(f"{program} cannot be run: {error.strerror}") from None
    try:
        return Python.described(json.loads(done.stdout.splitlines()[-1]))
    except (IndexError, KeyError, TypeError, ValueError):
        said = done.stderr.decode(errors="replace").strip().splitlines() or ["it gave no answer"]
        cause = next((line for line in said if line.startswith("Fatal Python error")), said[-1])
        raise BuildError(f"{program} is not a Python that works: {cause[:400]}") from None


def take(python: Python, only: Sequence[str], scratch: Path) -> Installed:
    """All of its packages, or `only` some and what they require."""
    present = _distributions(python)
    installed = Installed(python, scratch)
    installed.editable = sorted(name for name, (found, _) in present.items() if is_editable(found))
    usable = {name: found for name, (found, _) in present.items() if name not in installed.editable}
    asked: list[str] = [canonicalize_name(name) for name in only]
    if absent := sorted(set(asked) - set(usable)):
        raise BuildError(f"the environment lacks {', '.join(absent)}, or has only an editable install")
    if asked:
        try:
            usable = closure(asked, usable.get, python)
        except InvalidRequirement as error:
            raise BuildError(f"a package of the environment has a bad requirement: {error}") from None
    for site in filter(Path.is_dir, map(Path, python.sites)):
        _take_conda_libraries(site, installed)
        if str(site).startswith(_SYSTEM_FOLDERS):
            _take_unlisted_modules(site, [found for found, _ in present.values()], installed)
    for name, found in usable.items():
        installed.add(found, present[name][1])
    if not installed.versions:
        raise BuildError("the environment has no package that a runtime may hold")
    # A large environment has hundreds, and some never import without a display or a device.
    standard = [name for name in python_ml.packages() if name in usable]
    own = [
        name for name, found in usable.items() if not str(found.locate_file("")).startswith(_SYSTEM_FOLDERS)
    ]
    installed.asked_for = asked or standard or own
    return installed


def _distributions(python: Python) -> dict[str, tuple[metadata.Distribution, list[PurePosixPath]]]:
    """By name, the one that Python finds first, with the files that conda lists for it."""
    found: dict[str, tuple[metadata.Distribution, list[PurePosixPath]]] = {}
    for site in filter(Path.is_dir, map(Path, python.sites)):
        from_conda = _conda_files(site)
        for entry in sorted(site.iterdir()):
            if entry.suffix in METADATA_FOLDERS:
                distribution = metadata.PathDistribution(entry)
                # An interrupted uninstall leaves an empty folder.
                has_metadata = any(map(distribution.read_text, ("METADATA", "PKG-INFO", "")))
                if has_metadata and "Name" in distribution.metadata and not is_ours(distribution.name):
                    name = canonicalize_name(distribution.name)
                    found.setdefault(name, (distribution, from_conda.get(entry.name, [])))
    return found


def _take_unlisted_modules(
    site: Path, present: Sequence[metadata.Distribution], installed: Installed
) -> None:
    """A system's package manager installs some modules with no metadata, as Debian does cffi's compiled part."""
    listed = {
        each.parts[0] for found in present if found.locate_file("") == site for each in listed_files(found)
    }
    for entry in site.iterdir():
        if entry.name not in listed and (entry.suffix in (".py", ".so") or (entry / "__init__.py").is_file()):
            files = (PurePosixPath(file.relative_to(site)) for file in files_under(entry))
            installed.add_files(entry.name, site, files)


def _conda_prefix(site: Path) -> Path | None:
    prefix = site.parent.parent.parent
    return prefix if (prefix / "conda-meta").is_dir() else None


def _conda_files(site: Path) -> dict[str, list[PurePosixPath]]:
    """conda's packages often have no true list of pip's kind. Its own lists, by the metadata folders in them."""
    found: dict[str, list[PurePosixPath]] = {}
    if prefix := _conda_prefix(site):
        inside = f"{site.relative_to(prefix)}/"
        for record in prefix.glob("conda-meta/*.json"):
            try:
                listed = json.loads(record.read_bytes()).get("files", ())
            except ValueError:
                raise BuildError(f"{record} is damaged") from None
            files = [PurePosixPath(each.removeprefix(inside)) for each in listed if each.startswith(inside)]
            found |= {file.parts[0]: files for file in files if file.parts[0].endswith(METADATA_FOLDERS)}
    return found


def _take_conda_libraries(site: Path, installed: Installed) -> None:
    """Its packages share the libraries of the prefix, and open some, such as MKL's parts, by name."""
    if prefix := _conda_prefix(site):
        for file in prefix.glob("lib/*.so*"):
            if file.is_file() and not system.is_gpu_driver(file.name):
                installed.files[PurePosixPath("lib", file.name)] = file.resolve()
