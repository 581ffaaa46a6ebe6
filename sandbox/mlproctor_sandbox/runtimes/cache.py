"""The cache of runtimes. Each is built once, whichever of several services gets there first.

The sandbox calls `flock` itself, since it needs shared locks, which `filelock` lacks.
"""

import fcntl
import hashlib
import inspect
import json
import os
import shutil
import stat
import sys
import tempfile
import time
import weakref
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from mlproctor_sandbox.interface import DEFAULT_RUNTIME, RuntimeIdentity, SandboxUnavailable
from mlproctor_sandbox.runtimes import build, python, system
from mlproctor_sandbox.runtimes.build import HASH_FILE, PACKAGES_FILE, build_default

_RECIPES = (build, python, system)
_KEEP_UNUSED_SECONDS = 14 * 24 * 3600


class Runtime:
    """A built runtime, which stays in the cache for as long as this object lives."""

    def __init__(self, folder: Path, name: str = DEFAULT_RUNTIME) -> None:
        self.folder = folder
        self.identity = RuntimeIdentity(name, (folder / HASH_FILE).read_text().strip())
        in_use = os.open(folder / HASH_FILE, os.O_RDONLY)
        weakref.finalize(self, os.close, in_use)
        fcntl.flock(in_use, fcntl.LOCK_SH)
        os.utime(in_use)


def prepare_runtime(cache: Path | None, *, isolated: bool) -> Runtime:
    """The runtime that matches this installation: a whole root if `isolated`, else a virtual environment."""
    try:
        cache = cache_folder(cache)
        folder = cache / f"{DEFAULT_RUNTIME}-{_fingerprint(isolated)}"
        with (cache / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / HASH_FILE).exists():
                _build(folder, isolated)
            runtime = Runtime(folder)
            _prune(cache)
            return runtime
    except OSError as error:
        raise SandboxUnavailable(
            f"the jobs' runtime could not be made in {cache or 'any cache folder'}: {error}; "
            "set XDG_CACHE_HOME to a writable folder with 700 MB free"
        ) from error


def packages_in(folder: Path, sha256: str) -> dict[str, str]:
    """Empty if the folder holds another runtime by now, or one that 0.1.0 built."""
    with suppress(OSError):
        if (folder / HASH_FILE).read_text().strip() == sha256:
            return dict(json.loads((folder / PACKAGES_FILE).read_text()))
    return {}


def cache_folder(chosen: Path | None) -> Path:
    cache = (chosen or _default_cache()).resolve()
    cache.mkdir(parents=True, exist_ok=True, mode=0o700)
    return cache


def _build(folder: Path, isolated: bool) -> None:
    unfinished = folder.with_name("unfinished")
    for leftover in (unfinished, folder):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        build_default(unfinished, isolated=isolated)
        unfinished.rename(folder)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def _fingerprint(isolated: bool) -> str:
    """Changes when a build would give something else, and is quick to work out."""
    programs = [python.OWN.program, *(system.tools().values() if isolated else ())]
    sources = [
        sys.version,
        sorted((str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in programs),
        [(found.name, found.version, _record(found)) for found in python.distributions()],
        [Path(inspect.getfile(recipe)).read_bytes() for recipe in _RECIPES],
    ]
    return hashlib.sha256(repr(sources).encode()).hexdigest()[:16]


def _record(package: metadata.Distribution) -> list[str]:
    """Without its scripts. Those name their own environment, which would then need a runtime to itself."""
    return [line for line in (package.read_text("RECORD") or "").splitlines() if not line.startswith("../")]


def _prune(cache: Path) -> None:
    for marker in cache.glob(f"{DEFAULT_RUNTIME}-*/{HASH_FILE}"):
        with suppress(OSError), marker.open("r+") as in_use:
            if time.time() - marker.stat().st_mtime > _KEEP_UNUSED_SECONDS:
                fcntl.flock(in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
                marker.unlink()
                shutil.rmtree(marker.parent)


def _default_cache() -> Path:
    with suppress(OSError, RuntimeError):
        configured = Path(os.environ.get("XDG_CACHE_HOME", ""))
        cache = (configured if configured.is_absolute() else Path.home() / ".cache") / "mlproctor/runtimes"
        cache.mkdir(parents=True, exist_ok=True, mode=0o700)
        if os.access(cache, os.W_OK):
            return cache
    # Anyone can make this name first, and what is in it gets run.
    cache = Path(tempfile.gettempdir(), f"mlproctor-runtimes-{os.geteuid()}")
    with suppress(FileExistsError):
        cache.mkdir(mode=0o700)
    status = cache.lstat()
    if status.st_uid == os.geteuid() and status.st_mode == stat.S_IFDIR | 0o700:
        return cache
    return Path(tempfile.mkdtemp(prefix="mlproctor-runtimes-"))
