"""The label-free check of a code submission: a zip that is safe to unpack, with its script at the top.

Nothing in the archive is run, and nothing is unpacked to disk. Importing this loads no numerics.
"""

import re
import shutil
import stat
import unicodedata
import warnings
import zipfile
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import BinaryIO

from mlproctor_scoring.archive.unpack import (
    BLOCK_BYTES,
    ZIP_MAGIC,
    damage_refused,
    is_junk,
    require_whole_directory,
    zip_directory_bytes,
)
from mlproctor_scoring.errors import ScoringError, UnreadableFile
from mlproctor_scoring.spec import Check
from mlproctor_scoring.wording import quote, some

REQUIRED = ("inference.py",)
MAX_UNPACKED_BYTES = 8 * 2**30
MAX_ENTRIES = 20_000
MAX_SCRIPT_BYTES = 2 * 2**20
_MAX_DIRECTORY_BYTES = 512 * MAX_ENTRIES
_MAX_PATH_BYTES, _MAX_NAME_BYTES = 1024, 255
_OUTSIDE = re.compile(r"^/|^[A-Za-z]:/|(^|/)\.\.(/|$)")

_Files = dict[str, zipfile.ZipInfo]


def check(path: Path, required: Sequence[str] = REQUIRED) -> Check:
    """A fault in the archive is an invalid `Check`; a file that cannot be opened raises `UnreadableFile`."""
    repairs: list[str] = []
    try:
        with _opened(path) as file, damage_refused():
            archive = _as_zip(file)
            for name, entry in _files(archive, required, repairs).items():
                if name in required and name.endswith(".py"):
                    _require_python(archive, name, entry)
                    continue
                # Reading to the end tests the checksum. zipfile stops at the size that the entry declares.
                with archive.open(entry) as stream:
                    while stream.read(BLOCK_BYTES):
                        pass
    except UnreadableFile:
        raise
    except ScoringError as error:
        return Check(valid=False, problems=(str(error),))
    return Check(valid=True, repairs=tuple(repairs))


def repair(path: Path, destination: Path, required: Sequence[str] = REQUIRED) -> Check:
    """The check; a valid archive that needed repairs is also packed again, in the layout that is run."""
    result = check(path, required)
    if result.valid and result.repairs:
        with zipfile.ZipFile(path) as source, zipfile.ZipFile(destination, "w") as target:
            for name, entry in sorted(_files(source, required, []).items()):
                plain = zipfile.ZipInfo(name)  # Dated 1980, so that the same input gives the same bytes.
                plain.compress_type, plain.file_size = entry.compress_type, entry.file_size
                plain.external_attr = (stat.S_IFREG | 0o644 | (entry.external_attr >> 16 & 0o111)) << 16
                with source.open(entry) as reading, target.open(plain, "w") as writing:
                    shutil.copyfileobj(reading, writing, BLOCK_BYTES)
    return result


def _opened(path: Path) -> BinaryIO:
    try:
        return open(path, "rb")
    except OSError as error:
        raise UnreadableFile(f"the file cannot be read: {error.strerror}") from None


def _as_zip(file: BinaryIO) -> zipfile.ZipFile:
    if file.read(4) not in ZIP_MAGIC:
        raise ScoringError(
            "the file is not a zip archive; pack the code and weights with `python3 -m zipfile -c`"
        )
    if zip_directory_bytes(file, file.seek(0, 2)) <= _MAX_DIRECTORY_BYTES:
        archive = zipfile.ZipFile(file)
        require_whole_directory(archive)
        if len(archive.infolist()) <= MAX_ENTRIES:
            return archive
    raise ScoringError(f"the zip archive holds too many files; the limit is {MAX_ENTRIES:,}")


def _files(archive: zipfile.ZipFile, required: Sequence[str], repairs: list[str]) -> _Files:
    """Each file under the path that it has when the code is run."""
    if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise ScoringError(
            f"the zip archive unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB"
        )
    files: _Files = {}
    folders: set[str] = set()
    for entry in archive.infolist():
        name = safe_path(entry)
        if entry.filename.endswith(("/", "\\")):
            folders.add(name)
        elif not is_junk(name):
            if name in files:
                raise ScoringError(f"the zip archive holds {quote(name)} twice; pack it again")
            files[name] = entry
    # Sorted by their parts, a path comes just before the first one that lies under it.
    paths = sorted({*files, *folders}, key=lambda name: name.split("/"))
    for name, following in zip(paths, [*paths[1:], ""], strict=False):
        if name in files and (name in folders or following.startswith(f"{name}/")):
            raise ScoringError(f"the zip archive holds {quote(name)} both as a file and as a folder")
    if any("\\" in entry.filename for entry in files.values()):
        repairs.append("read backslashes in paths as slashes")
    return _unwrapped(files, required, repairs)


def safe_path(entry: zipfile.ZipInfo) -> str:
    written = entry.orig_filename.replace("\\", "/")
    parts = [part for part in written.split("/") if part not in ("", ".")]
    if _OUTSIDE.search(written):
        fault = "leads outside the archive's folder; use relative paths without '..'"
    elif any(unicodedata.category(mark) == "Cc" for mark in written) or not (parts or written.endswith("/")):
        fault = "has no usable name; rename it"
    elif len(written.encode()) > _MAX_PATH_BYTES or any(len(p.encode()) > _MAX_NAME_BYTES for p in parts):
        fault = "has too long a name; rename it"
    elif stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        fault = "is a link or a special file; pack the file itself"
    elif entry.flag_bits & 1:
        fault = "is encrypted; pack it without a password"
    elif entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # zipfile puts no bound on what one read of bzip2 or LZMA data unpacks to.
        fault = "uses a compression other than deflate; use deflate, or none"
    else:
        return "/".join(parts)
    raise ScoringError(f"{quote(entry.orig_filename)} in the zip archive {fault}")


def _missing(files: _Files, required: Sequence[str]) -> list[str]:
    """Each of `required` is a name, or a glob in which `*` crosses slashes."""
    unnamed = (glob for glob in required if glob not in files)
    return [glob for glob in unnamed if not any(fnmatchcase(name, glob) for name in files)]


def _unwrapped(files: _Files, required: Sequence[str], repairs: list[str]) -> _Files:
    missing = _missing(files, required)
    if not missing:
        return files
    tops = {name.partition("/")[0] for name in files}
    if len(tops) == 1:
        (top,) = tops
        inner = {name.partition("/")[2]: entry for name, entry in files.items()}
        if not _missing(inner, required):
            repairs.append(f"took the folder {quote(top)} as the top of the archive")
            return inner
    near = [name for name in files if name.rpartition("/")[2].lower() == missing[0].lower()]
    held = some(sorted(near or files)) or "no files"
    raise ScoringError(f"the zip archive lacks {some(missing)} at its top; it holds {held}")


def _require_python(archive: zipfile.ZipFile, name: str, entry: zipfile.ZipInfo) -> None:
    if entry.file_size > MAX_SCRIPT_BYTES:
        raise ScoringError(
            f"{name} is larger than {MAX_SCRIPT_BYTES >> 20} MiB; keep weights and data in files of their own"
        )
    with archive.open(entry) as stream:
        source = stream.read(MAX_SCRIPT_BYTES + 1)
    if not source.strip():
        raise ScoringError(f"{name} is empty")
    if b"\0" in source:
        raise ScoringError(f"{name} holds NUL bytes, so Python cannot run it; save it as UTF-8")
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, name, "exec", dont_inherit=True)
    except SyntaxError as error:
        place = f" on line {error.lineno}" if error.lineno else ""
        raise ScoringError(f"{name} is not valid Python{place}: {error.msg[:200]!r}") from None
    except (ValueError, RecursionError, MemoryError):
        raise ScoringError(f"{name} cannot be compiled: it is nested too deeply, or is not text") from None
