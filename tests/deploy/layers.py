"""Image layers of this machine's files.

Copying a gigabyte into an engine takes a minute. So an engine is given a layer with only a marker in it, and the files
are then hard-linked into the folder where it unpacked that.
"""

import compileall
import hashlib
import io
import os
import shutil
import stat
import tarfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import cache_from_source
from pathlib import Path


@dataclass(frozen=True)
class Layer:
    sources: object
    """Whatever changes when the files do."""
    files: Callable[[], dict] = dict
    """Gives them by their places. A symbolic link stays one."""
    entries: Sequence = ()
    """Each is a `tar_entry`, for what this machine has no file for."""

    @classmethod
    def of(cls, files, entries=()):
        """For files that are quick to list."""
        sources = [(str(place), file.stat().st_mtime_ns) for place, file in sorted(files.items())]
        return cls(sources, lambda: files, entries)

    @property
    def _marker(self):
        return f".unfilled-{fingerprint(self.sources)}"

    def archive(self):
        return archive_of([*self.entries, tar_entry(self._marker)])

    def fill(self, store, pattern):
        """In each folder below an engine's `store` that matches `pattern`, and has the marker."""
        for marker in list(store.glob(f"{pattern}/{self._marker}")):
            files = {Path(str(place).lstrip("/")): file for place, file in self.files().items()}
            for folder in sorted({each for place in files for each in place.parents}):
                with suppress(FileExistsError):
                    (marker.parent / folder).mkdir()
                    (marker.parent / folder).chmod(0o755)
            for place, file in files.items():
                _link(file, marker.parent / place)
            marker.unlink()


def fingerprint(*sources):
    return hashlib.sha256(repr(sources).encode()).hexdigest()[:20]


def tar_entry(name, content="", **facts):
    content = content.encode() if isinstance(content, str) else content
    entry = tarfile.TarInfo(name.lstrip("/"))
    entry.mode, entry.size = 0o755, len(content)
    for fact, value in facts.items():
        setattr(entry, fact, value)
    return entry, content


def archive_of(entries):
    written = io.BytesIO()
    with tarfile.open(fileobj=written, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for entry, content in entries:
            tar.addfile(entry, io.BytesIO(content))
    return written.getvalue()


def with_bytecode(files):
    """Containers are read-only, so each start would compile again whatever is not compiled here."""
    return files | {
        Path(cache_from_source(place)): Path(cache_from_source(file))
        for place, file in files.items()
        if file.suffix == ".py" and "tests" not in place.parts and compileall.compile_file(file, quiet=2)
    }


def _link(file, target):
    if (mode := file.lstat().st_mode) & stat.S_IROTH:
        with suppress(OSError):  # on another file system
            return os.link(file, target, follow_symlinks=False)
    # With its time, by which bytecode is matched to its source.
    shutil.copy2(file, target, follow_symlinks=False)
    if stat.S_ISREG(mode):
        target.chmod(0o755)
    return None
