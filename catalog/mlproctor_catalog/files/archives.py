"""One archive's files, written under a folder. Nothing that the archive says of itself is trusted."""

import bz2
import errno
import gzip
import lzma
import os
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Self

import py7zr
from py7zr.io import Py7zIO, WriterFactory

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.disk import require_room
from mlproctor_catalog.files.progress import Progress, size_text
from mlproctor_catalog.format.files import MAX_PATH_BYTES
from mlproctor_scoring.archive.unpack import require_whole_directory, zip_lists_over
from mlproctor_scoring.wording import quote

MAX_FILES = 10_000_000

_BLOCK_BYTES = 2**20
_BYTES_BETWEEN_DISK_CHECKS = 64 * 2**20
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
        self._bytes = self._files = self._checked_at = self._expected = 0

    def expect(self, size: int, files: int) -> None:
        """Refuse early, by what an archive declares. `spend` holds it to the limits whatever it declared."""
        self._require(self._bytes + size, self._files + files)
        require_room(self._folder, size, "unpacking")
        self._expected = self._bytes + size

    def spend(self, size: int, files: int = 0) -> None:
        self._bytes += size
        self._files += files
        self._require(self._bytes, self._files)
        if self._bytes - self._checked_at >= _BYTES_BETWEEN_DISK_CHECKS:
            self._checked_at = self._bytes
            require_room(self._folder, size, "unpacking")
        self._progress("unpacking", self._bytes, self._expected if self._expected >= self._bytes else None)

    def _require(self, size: int, files: int) -> None:
        if size > self._max_bytes:
            raise _Refusal(
                f"unpacks to more than {size_text(self._max_bytes)}, as an archive made to fill a disk would; "
                "if that size is right, raise --max-unpacked-gb"
            )
        if files > MAX_FILES:
            raise _Refusal(_CROWDED)


def extract(archive: Path, shown: str, into: Path, allowance: Allowance) -> None:
    """The content tells the kind. A folder is copied under the same rules."""
    writer = _Writer(into, allowance)
    try:
        into.mkdir()
        _extract(archive, writer)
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
    finally:
        writer.close()


_ENCRYPTED = "needs a password; unpack it yourself, and give the folder with --archive"
_CROWDED = f"holds more than {MAX_FILES:,} files"


class _Writer(WriterFactory):
    """Makes plain files only, one at a time, and never replaces one."""

    def __init__(self, folder: Path, allowance: Allowance) -> None:
        self.folder, self.allowance = folder, allowance
        self._file: IO[bytes] | None = None

    def begin(self, name: str) -> None:
        self.close()
        path = self.folder.joinpath(*_parts(name))
        self.allowance.spend(0, files=1)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("xb")
        except (FileExistsError, NotADirectoryError):
            raise _Refusal(f"has two entries that collide at {quote(name)}") from None

    def write(self, block: bytes | bytearray) -> int:
        assert self._file is not None
        self.allowance.spend(len(block))
        return self._file.write(block)

    def close(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            file.close()

    def copy(self, name: str, stream: IO[bytes] | BufferedIOBase) -> None:
        with stream:
            self.begin(name)
            while block := stream.read(_BLOCK_BYTES):
                self.write(block)

    def create(self, filename: str) -> Py7zIO:
        self.begin(filename)
        return _SevenZipSink(self)


class _SevenZipSink(Py7zIO):
    def __init__(self, writer: _Writer) -> None:
        self._writer, self._size = writer, 0

    def write(self, s: bytes | bytearray) -> int:
        self._size += len(s)
        return self._writer.write(s)

    def read(self, size: int | None = None) -> bytes:
        return b""

    def seek(self, offset: int, whence: int = 0) -> int:
        return 0

    def flush(self) -> None:
        pass

    def size(self) -> int:
        return self._size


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


def _extract(archive: Path, writer: _Writer) -> None:
    if archive.is_dir():
        _copy_folder(archive, writer)
        return
    with archive.open("rb") as file:
        start = file.read(512)
    opener = next((opener for magic, opener in _STREAMS.items() if start.startswith(magic)), None)
    if opener:
        with opener(archive) as stream:
            start = stream.read(512)
    if start[257:262] == b"ustar":
        _extract_tar(archive, writer)
    elif opener:
        writer.copy(archive.stem, opener(archive))
    elif start.startswith(b"PK"):
        _extract_zip(archive, writer)
    elif start.startswith(b"7z\xbc\xaf\x27\x1c"):
        _extract_7z(archive, writer)
    else:
        raise ValueError("it is no zip, 7z, tar, gzip, bzip2 or xz archive")


def _extract_zip(path: Path, writer: _Writer) -> None:
    with path.open("rb") as file:
        if zip_lists_over(file, MAX_FILES):
            raise _Refusal(_CROWDED)
    with zipfile.ZipFile(path) as archive:
        require_whole_directory(archive)
        members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
        for member in members:
            _parts(member.filename)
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
        writer.allowance.expect(sum(member.file_size for member in members), len(members))
        for member in members:
            writer.copy(member.filename, archive.open(member))


def _extract_7z(path: Path, writer: _Writer) -> None:
    # Given a file rather than a path, py7zr unpacks one member after another, in this thread.
    with path.open("rb") as file, py7zr.SevenZipFile(file) as archive:
        if archive.needs_password():
            raise _Refusal(_ENCRYPTED)
        members = [member for member in archive.list() if not member.is_directory]
        seen = set()
        for member in members:
            _parts(member.filename)
            if not member.is_file:
                raise _not_a_file(member.filename)
            if member.filename in seen:  # py7zr would rename the second.
                raise _Refusal(f"has two entries that collide at {quote(member.filename)}")
            seen.add(member.filename)
        writer.allowance.expect(sum(member.uncompressed for member in members), len(members))
        archive.extractall(factory=writer)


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


def _extract_tar(path: Path, writer: _Writer) -> None:
    with tarfile.open(path, tarinfo=_WholeHeader) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # It would keep every one.
            if member.isdir():
                writer.allowance.spend(tarfile.BLOCKSIZE)
            elif member.isreg() and (stream := archive.extractfile(member)):
                writer.allowance.expect(member.size, 1)
                writer.copy(member.name, stream)
            else:
                raise _not_a_file(member.name)
        # The checksum of a compressed stream comes at its very end.
        while padding := archive.fileobj.read(_BLOCK_BYTES):
            if len(padding) == _BLOCK_BYTES:
                writer.allowance.spend(_BLOCK_BYTES)


def _copy_folder(top: Path, writer: _Writer) -> None:
    if writer.folder.resolve().is_relative_to(top.resolve()):
        raise _Refusal("holds the folder that tasks are prepared in; give the data's own folder")
    pending = [top]
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                name = Path(entry.path).relative_to(top).as_posix()
                if entry.is_dir(follow_symlinks=False):
                    pending.append(Path(entry.path))
                elif entry.is_file(follow_symlinks=False):
                    writer.copy(name, Path(entry.path).open("rb"))  # noqa: SIM115 - `copy` closes it
                else:
                    raise _not_a_file(name)
