"""The zip of an opened bundle. Beside the bundle, each file is named by its hash, so the log says what belongs."""

import contextlib
import hashlib
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from mlproctor_scoring.archive import safe_path
from mlproctor_scoring.archive.unpack import (
    BLOCK_BYTES,
    ZIP_MAGIC,
    damage_refused,
    is_junk,
    require_whole_directory,
    zip_directory_bytes,
)
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.wording import quote

BUNDLE = "bundle.json"
MAX_RATIO = 100
_TRUSTED_BYTES = 32 * 2**20
_MAX_DIRECTORY_BYTES = 32 * 2**20  # room for 200,000 of our names


def task_name(sha256: str) -> str:
    return f"tasks/{sha256}.json"


def labels_name(sha256: str) -> str:
    return f"labels/{sha256}"


def artifact_name(sha256: str) -> str:
    return f"artifacts/{sha256}"


def is_zip(path: Path) -> bool:
    """A pipe is not looked into, since that would use up its first bytes."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(4) in ZIP_MAGIC
    return False


def spool(chunks: Iterable[bytes], destination: Path) -> str:
    """Gives the hash of what was written."""
    digest = hashlib.sha256()
    with destination.open("wb") as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
    return digest.hexdigest()


def pack(archive: zipfile.ZipFile, name: str, source: Path) -> None:
    """A file that shrinks very well is stored as it is, so that no honest zip is taken for a bomb."""
    with source.open("rb") as file:
        packed = sum(len(zlib.compress(block, 1)) for block in iter(lambda: file.read(BLOCK_BYTES), b""))
    swells = source.stat().st_size > packed * MAX_RATIO / 2
    archive.write(source, name, zipfile.ZIP_STORED if swells else zipfile.ZIP_DEFLATED, compresslevel=1)


class OpenedZip:
    """Opening it reads only the list of files, and refuses a zip that is unsafe to read further."""

    def __init__(self, path: Path) -> None:
        size = path.stat().st_size
        with path.open("rb") as file, damage_refused():
            if zip_directory_bytes(file, size) > _MAX_DIRECTORY_BYTES:
                raise ScoringError("the zip archive lists more files than any experiment has")
            self._archive = zipfile.ZipFile(path)
        try:
            self.files = self._listed(size)
        except ScoringError:
            self.close()
            raise

    def close(self) -> None:
        self._archive.close()

    def blocks(self, name: str) -> Iterator[bytes]:
        """zipfile stops at the size that the entry declares."""
        with damage_refused(), self._archive.open(self.files[name]) as stream:
            yield from iter(lambda: stream.read(BLOCK_BYTES), b"")

    def _listed(self, size: int) -> dict[str, zipfile.ZipInfo]:
        with damage_refused():
            require_whole_directory(self._archive)
        entries = self._archive.infolist()
        if sum(entry.file_size for entry in entries) > _TRUSTED_BYTES + MAX_RATIO * size:
            raise ScoringError(
                f"the zip archive unpacks to over {MAX_RATIO} times its size, so it is not from `proctor "
                "experiment export --open`"
            )
        files: dict[str, zipfile.ZipInfo] = {}
        for entry in entries:
            name = safe_path(entry)
            if name in files:
                raise ScoringError(f"the zip archive holds {quote(name)} twice")
            if not (entry.is_dir() or is_junk(name)):
                files[name] = entry
        # Packing an unpacked export again often puts its folder at the top.
        top = next(iter(files), "").partition("/")[0] + "/"
        if all(name.startswith(top) for name in files):
            files = {name.removeprefix(top): entry for name, entry in files.items()}
        if BUNDLE not in files:
            raise ScoringError(
                f"the zip archive has no {BUNDLE}, so it is not from `proctor experiment export --open`"
            )
        return files
