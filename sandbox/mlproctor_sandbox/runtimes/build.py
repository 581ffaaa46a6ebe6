"""Assembles a runtime in a folder, from files that are already on this machine.

The runtime is a root of its own, and no system folder of the host is mounted. So it does not matter where mlproctor
and its starter labels are installed, and the first start needs no network.
"""

import hashlib
import json
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import TypeVar

from packaging.utils import canonicalize_name

from mlproctor_sandbox.interface import SandboxUnavailable
from mlproctor_sandbox.runtimes import python as runtime_python
from mlproctor_sandbox.runtimes import system
from mlproctor_sandbox.runtimes.python import Python

Files = dict[PurePosixPath, Path]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

HASH_FILE = "sha256"
PACKAGES_FILE = "packages.json"
_PREFIX = PurePosixPath("usr/local")
_THREADS = min(os.cpu_count() or 1, 16)
# Jobs cannot write bytecode, and compiling everything takes long, so what is commonly imported is compiled.
_COMMON_IMPORTS = (
    "import scipy.stats, sklearn.compose, sklearn.datasets, sklearn.ensemble, sklearn.gaussian_process, "
    "sklearn.impute, sklearn.linear_model, sklearn.neural_network, sklearn.pipeline, sklearn.svm",
    "import argparse, concurrent.futures.process, multiprocessing.pool, pandas, pandas.io.formats.csvs, "
    "pandas.io.formats.string, statistics",
    "import matplotlib.backends.backend_agg, matplotlib.pyplot, PIL.JpegImagePlugin, pyarrow.dataset, "
    "pyarrow.parquet",
)


@dataclass(frozen=True)
class Contents:
    """What sets one runtime apart from another. The host's everyday commands and libraries do not."""

    python: Python
    files: Files
    """The packages', by their place below a prefix."""
    versions: Mapping[str, str]
    compiler: Files = field(default_factory=dict)
    """By place in a root."""

    def sha256(self) -> str:
        """Bytecode is derived, and each installer words the scripts in bin in its own way, so neither counts."""
        places = sorted((place for place in self.files if place.parts[0] != "bin"), key=str)
        hashes = _each(_sha256, [self.files[place] for place in places])
        listing = "".join(f"{sha256} {place}\n" for sha256, place in zip(hashes, places, strict=True))
        return hashlib.sha256(
            os.fsencode(f"{self.python.version} {bool(self.compiler)}\n{listing}")
        ).hexdigest()


def build_default(folder: Path, *, isolated: bool) -> None:
    """From this installation's own Python and packages."""
    found = runtime_python.distributions()
    files = {
        runtime_python.SITE_PACKAGES / place: file
        for distribution in found
        for place, file in runtime_python.package_files(distribution)
    }
    contents = Contents(
        runtime_python.OWN, files, {canonicalize_name(each.name): each.version for each in found}
    )
    (build_root if isolated else build_venv)(folder, contents)
    _compile_common((folder / _PREFIX if isolated else folder) / "bin/python3")
    seal(folder, contents, contents.sha256())


def build_root(folder: Path, contents: Contents) -> None:
    """Make a whole /usr and /etc, so that a sandbox mounts nothing of the host."""
    python, name = contents.python, contents.python.stdlib.name
    own = {_PREFIX / place: file for place, file in (contents.files | dict(python.stdlib_files())).items()}
    own[_PREFIX / "bin/python3"] = python.program
    tools = system.tools()
    files = own | tools | contents.compiler | dict(system.data_files())

    in_wheels = set(own.values())
    for library, file in system.libraries(system.native(in_wheels) | {python.program}).items():
        if file not in in_wheels:
            files[PurePosixPath("usr/lib", library)] = file
            # Relocatable Pythons (conda's, uv's) look beside themselves first, for their own versions.
            if file.parent == python.base_prefix / "lib" and python.base_prefix != Path("/usr"):
                files[_PREFIX / "lib" / library] = file
    programs = [
        file for place, file in contents.compiler.items() if "include" not in place.parts and not place.suffix
    ]
    for library, file in system.libraries([*tools.values(), *programs]).items():
        files[PurePosixPath("usr/lib", library)] = file
    _place_all(files, folder, python)

    (folder / "etc").mkdir()
    for setting, text in system.ETC.items():
        (folder / "etc" / setting).write_text(text)
    links = {
        "etc/mtab": "/proc/self/mounts",
        "usr/lib64": "lib",
        "usr/bin/python": "../local/bin/python3",
        "usr/bin/python3": "../local/bin/python3",
        "usr/local/bin/python": "python3",
        f"usr/local/bin/{name}": "python3",
        # Debian's Python looks under this name.
        f"usr/local/lib/{name}/dist-packages": "site-packages",
    }
    for link, target in links.items():
        (folder / link).symlink_to(target)


def build_venv(folder: Path, contents: Contents) -> Contents:
    """Make a virtual environment, for unisolated jobs. Returns the same contents, as they now lie in it."""
    program = contents.python.program
    _place_all(contents.files, folder, contents.python)
    (folder / "pyvenv.cfg").write_text(f"home = {program.parent}\ninclude-system-site-packages = false\n")
    (folder / "bin").mkdir(exist_ok=True)
    for name in ("python", "python3"):
        (folder / "bin" / name).symlink_to(program)
    return replace(contents, files={place: folder / place for place in contents.files})


def compile_all(python: Python, folder: Path) -> None:
    """Make the bytecode that is missing below a folder. Nothing there is imported."""
    # Packages ship templates that are not Python, so some files always fail.
    argv = [str(python.program), "-I", "-S", "-m", "compileall", "-qq", f"-j{_THREADS}", "-x/tests/"]
    subprocess.run([*argv, folder.name], cwd=folder.parent, capture_output=True, check=False)


def seal(folder: Path, contents: Contents, sha256: str) -> None:
    packages = {"python": contents.python.version, **dict(sorted(contents.versions.items()))}
    (folder / PACKAGES_FILE).write_text(json.dumps(packages))
    (folder / HASH_FILE).write_text(f"{sha256}\n")


def _place_all(files: Files, folder: Path, python: Python) -> None:
    for parent in {place.parent for place in files}:
        (folder / parent).mkdir(parents=True, exist_ok=True)
    # Some systems' tools are one large program under a hundred names. It is copied once.
    places: dict[Path, list[Path]] = {}
    for place, file in files.items():
        places.setdefault(file, []).append(folder / place)

    def put(file: Path) -> None:
        first, *others = places[file]
        _place(file, first)
        for other in others:
            _place(first, other)
        if first.suffix == ".py":
            bytecode = f"__pycache__/{file.stem}.{python.cache_tag}.pyc"
            with suppress(OSError):
                (first.parent / "__pycache__").mkdir(exist_ok=True)
                _place(file.parent / bytecode, first.parent / bytecode)

    _each(put, list(places))


def _each(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """In batches, since most files are so small that handing one to a thread costs more than the work."""
    batches = [items[at : at + 8] for at in range(0, len(items), 8)]
    with ThreadPoolExecutor(_THREADS) as pool:
        return [each for done in pool.map(lambda batch: list(map(work, batch)), batches) for each in done]


def _place(source: Path, target: Path) -> None:
    status = source.stat()
    if status.st_mode & (stat.S_ISUID | stat.S_ISGID | stat.S_IROTH) == stat.S_IROTH:
        with suppress(OSError):
            os.link(source.resolve() if source.is_symlink() else source, target)
            return
    shutil.copyfile(source, target)
    target.chmod(0o755 if status.st_mode & stat.S_IXUSR else 0o644)
    # Bytecode is valid only for a source with the same time.
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _compile_common(python: Path) -> None:
    def run(imports: str) -> subprocess.CompletedProcess[str]:
        with tempfile.TemporaryDirectory() as scratch:
            # matplotlib would list the host's fonts, and keep that in the user's home.
            environment = os.environ | {"MPLCONFIGDIR": scratch, "MPL_IGNORE_SYSTEM_FONTS": "1"}
            argv = [str(python), "-I", "-c", imports]
            return subprocess.run(argv, capture_output=True, text=True, errors="replace", env=environment)

    with ThreadPoolExecutor() as pool:
        for result in pool.map(run, _COMMON_IMPORTS):
            if result.returncode != 0:
                reason = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
                raise SandboxUnavailable(
                    f"the jobs' runtime cannot import its packages ({reason}); "
                    "install mlproctor with pip or uv into a virtual environment of its own"
                )
