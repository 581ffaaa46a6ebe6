"""One archive's files, written under a folder. Nothing that the archive says of itself is trusted."""

import bz2
import errno
import gzip
import lzma
import os
import re
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Callable
from io import BufferedIOBase
from pathlib import Path
from typing import Self

import py7zr

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.disk import require_room
from mlproctor_catalog.files.progress import Progress, size_text
from mlproctor_catalog.format.files import MAX_PATH_BYTES
from mlproctor_scoring.archive.unpack import require_whole_directory, zip_lists_over
from mlproctor_scoring.wording import quote

MAX_FILES = 10_000_000

_BLOCK_BYTES = 2**20
_MAX_FOLDER_DEPTH = 64
_MAX_TAR_HEADER_BYTES = 2**20
_TAR_HEADERS = (
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
)
_STREAMS: dict[bytes, Callable[[Path], BufferedIOBase]] = {
    b"\x1f\x8b": gzip.GzipFile,
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ\0": lzma.LZMAFile,
}
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EIO, errno.EMFILE)


class Damaged(TaskError):
    """Not a whole archive of a kind that we read."""


class _Refusal(Exception):
    """Continues a sentence that begins with the archive's name."""


class Allowance:
    """What an archive, and all the archives inside it, may unpack to together."""

    def __init__(self, folder: Path, max_bytes: int, progress: Progress) -> None:
        self._folder, self._max_bytes, self._progress = folder, max_bytes, progress
        self._bytes = self._files = 0

    def spend(self, size: int, files: int = 0) -> None:
        """Before anything is written. The libraries write no more of a file than the size that it declares."""
        self._bytes += size
        self._files += files
        if self._bytes > self._max_bytes:
            raise _Refusal(
                f"unpacks to more than {size_text(self._max_bytes)}, which could fill the disk; if that "
                "size is right, raise --max-unpacked-gb"
            )
        if self._files > MAX_FILES:
            raise _Refusal(_CROWDED)
        require_room(self._folder, size, "unpacking")

    def report(self, left: int | None = None) -> None:
        """`left` bytes are spent but not yet written. Only an archive that lists its files first can say."""
        self._progress("unpacking", self._bytes - (left or 0), None if left is None else self._bytes)


def extract(archive: Path, shown: str, into: Path, allowance: Allowance) -> None:
    """The content tells the kind. A folder is copied under the same rules."""
    try:
        into.mkdir()
        _extract(archive, into, allowance)
    except _Refusal as refusal:
        raise TaskError(f"{shown} {refusal}") from None
    except (TaskError, MemoryError):
        raise
    except py7zr.PasswordRequired:
        raise TaskError(f"{shown} {_ENCRYPTED}") from None
    except Exception as error:  # Damage surfaces from these libraries as a dozen unrelated types.
        if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
            raise TaskError(f"{shown} cannot be unpacked: {error.strerror}") from error
        raise Damaged(
            f"{shown} is damaged or cut short ({str(error) or type(error).__name__:.200})"
        ) from error


_ENCRYPTED = "needs a password; unpack it yourself, and give the folder with --archive"
_CROWDED = f"holds more than {MAX_FILES:,} files"


def _reserve(into: Path, name: str) -> str:
    """Make an empty file for the entry, since the libraries would replace one or rename it. Returns its path."""
    path = "/".join(_parts(name))
    try:
        (into / path).parent.mkdir(parents=True, exist_ok=True)
        (into / path).touch(exist_ok=False)
    except (FileExistsError, NotADirectoryError):
        raise _Refusal(f"has two entries that collide at {quote(name)}") from None
    return path


def _parts(name: str) -> list[str]:
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
    if ".." in parts or re.match(r"[/\\]|[A-Za-z]:[/\\]", name):
        raise _Refusal(f"has an entry that leads out of its folder: {quote(name)}")
    if not parts or re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", name):
        raise _Refusal(f"has an entry whose name is not printable UTF-8: {quote(name)}")
    longest = max(len(part.encode()) for part in parts)
    if longest > 255 or len(name.encode()) > MAX_PATH_BYTES or len(parts) > _MAX_FOLDER_DEPTH:
        raise _Refusal(f"has an entry whose path is too long or too deep: {quote(name)}")
    return parts


def _not_a_file(name: str) -> _Refusal:
    return _Refusal(f"has a link or a device, {quote(name)}; only files and folders are unpacked")


def _extract(archive: Path, into: Path, allowance: Allowance) -> None:
    if archive.is_dir():
        _copy_folder(archive, into, allowance)
        return
    with archive.open("rb") as file:
        start = file.read(512)
    opener = next((opener for magic, opener in _STREAMS.items() if start.startswith(magic)), None)
    if opener:
        with opener(archive) as stream:
            start = stream.read(512)
    if start[257:262] == b"ustar":
        _extract_tar(archive, into, allowance)
    elif opener:
        with opener(archive) as stream:
            _decompress(stream, into / _reserve(into, archive.stem), allowance)
    elif start.startswith(b"PK"):
        _extract_zip(archive, into, allowance)
    elif start.startswith(b"7z\xbc\xaf\x27\x1c"):
        _extract_7z(archive, into, allowance)
    else:
        raise ValueError("it is not a zip, 7z, tar, gzip, bzip2 or xz archive")


def _decompress(stream: BufferedIOBase, path: Path, allowance: Allowance) -> None:
    """A bare stream declares no size, so it is counted as it comes."""
    allowance.spend(0, files=1)
    with path.open("wb") as file:
        while block := stream.read(_BLOCK_BYTES):
            allowance.spend(len(block))
            file.write(block)
            allowance.report()


def _extract_zip(path: Path, into: Path, allowance: Allowance) -> None:
    with path.open("rb") as file:
        if zip_lists_over(file, MAX_FILES):
            raise _Refusal(_CROWDED)
    with zipfile.ZipFile(path) as archive:
        require_whole_directory(archive)
        members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
        for member in members:
            # A file that was zipped from a pipe keeps the pipe's type, and is plain data all the same.
            if stat.S_ISLNK(member.external_attr >> 16):
                raise _not_a_file(member.filename)
            if member.flag_bits & 1:
                raise _Refusal(_ENCRYPTED)
            # zipfile lacks Deflate64, and puts no bound on what one read of bzip2 or LZMA data unpacks to.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise _Refusal(
                    "uses a compression other than deflate; unpack it yourself, and give the folder with --archive"
                )
        allowance.spend(left := sum(member.file_size for member in members), len(members))
        for member in members:
            allowance.report(left)
            member.filename = _reserve(into, member.filename)
            archive.extract(member, into)
            left -= member.file_size


def _extract_7z(path: Path, into: Path, allowance: Allowance) -> None:
    # Given a file rather than a path, py7zr unpacks one member after another, in this thread.
    with path.open("rb") as file, py7zr.SevenZipFile(file) as archive:
        if archive.needs_password():
            raise _Refusal(_ENCRYPTED)
        members = [member for member in archive.list() if not member.is_directory]
        if odd := next((member for member in members if not member.is_file), None):
            raise _not_a_file(odd.filename)
        allowance.spend(size := sum(member.uncompressed for member in members), len(members))
        allowance.report(size)
        paths = [into / _reserve(into, member.filename) for member in members]
        archive.extract(into, [member.filename for member in members])
    for path in paths:  # py7zr gives each file the mode that the archive names, set-user-ID and all.
        path.chmod(into.stat().st_mode & 0o666)


class _WholeHeader(tarfile.TarInfo):
    """tarfile takes a header that is damaged or cut short for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from None

    def _proc_member(self, archive: tarfile.TarFile) -> Self:
        """tarfile's hook for subclasses. It would read a long name, or a pax header, of any size into memory."""
        if self.type in _TAR_HEADERS and self.size > _MAX_TAR_HEADER_BYTES:
            raise _Refusal(f"has an entry whose header is larger than {_MAX_TAR_HEADER_BYTES >> 20} MiB")
        return super()._proc_member(archive)  # type: ignore[misc, no-any-return]


def _extract_tar(path: Path, into: Path, allowance: Allowance) -> None:
    with tarfile.open(path, tarinfo=_WholeHeader) as archive:
        # Debian 12's Python lacks the filter. What it stops is refused here in any case.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # It would keep every one.
            if member.isdir():
                allowance.spend(tarfile.BLOCKSIZE)
            elif member.isreg():
                # A sparse file is written by its map, whatever size it declares.
                mapped: list[tuple[int, int]] = member.sparse or []  # type: ignore[assignment]
                allowance.spend(max(member.size, sum(abs(size) for _, size in mapped)), files=1)
                member.name = _reserve(into, member.name)
                archive.extract(member, into, set_attrs=False)
                allowance.report()
            else:
                raise _not_a_file(member.name)
        # The checksum of a compressed stream comes at its very end.
        while padding := archive.fileobj.read(_BLOCK_BYTES):
            if len(padding) == _BLOCK_BYTES:
                allowance.spend(_BLOCK_BYTES)


def _copy_folder(top: Path, into: Path, allowance: Allowance) -> None:
    if into.resolve().is_relative_to(top.resolve()):
        raise _Refusal("holds the folder that tasks are prepared in; give the data's own folder")
    pending = [top]
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                name = Path(entry.path).relative_to(top).as_posix()
                if entry.is_dir(follow_symlinks=False):
                    pending.append(Path(entry.path))
                elif entry.is_file(follow_symlinks=False):
                    allowance.spend(entry.stat().st_size, files=1)
                    shutil.copyfile(entry, into / _reserve(into, name))
                    allowance.report()
                else:
                    raise _not_a_file(name)
