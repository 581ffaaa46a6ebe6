"""A file's bytes in blocks, unpacked if it is gzip or zip. The content tells the kind, not the name."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

from mlproctor_scoring.errors import ScoringError, UnreadableFile

BLOCK_BYTES = 2**20
MAX_BYTES = 4 * 2**30
ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_ZIP_ENTRY = b"PK\x01\x02"
_ZIP_ENTRY_BYTES = 46  # at the least
_ZIP_END_BYTES = 98  # the closing records, without a comment
_MAX_GZIP_MEMBERS = 100_000
_TRUSTED_BYTES, _TRUSTED_RATIO = 32 * 2**20, 20
_MAX_ZIP_DIRECTORY_BYTES = 2**16
_DAMAGED_ZIP = "the zip archive is damaged or cut short; write it again"


def unpacked_blocks(path: Path, max_bytes: int, repairs: list[str]) -> Iterator[bytes]:
    """Stops with a refusal once `max_bytes` have come out, whatever an archive claims about its size."""
    try:
        with open(path, "rb") as file:
            magic = file.read(4)
            size = file.seek(0, 2)
            file.seek(0)
            if size > max_bytes:
                raise _too_large("is", max_bytes)
            if magic.startswith(b"\x1f\x8b"):
                repairs.append("unpacked a gzip file")
                blocks = _gunzip_no_bomb(file, max_bytes)
            elif magic in ZIP_MAGIC:
                repairs.append("unpacked a zip archive of one file")
                blocks = _unzip(file, size, max_bytes)
            else:
                blocks = iter(lambda: file.read(BLOCK_BYTES), b"")
            yield from _in_full_blocks(blocks, max_bytes)
    except OSError as error:
        raise UnreadableFile(f"the file cannot be read: {error.strerror}") from None


def _in_full_blocks(pieces: Iterator[bytes], max_bytes: int) -> Iterator[bytes]:
    total, pending = 0, bytearray()
    for piece in pieces:
        total += len(piece)
        if total > max_bytes:
            raise _too_large("unpacks to a size", max_bytes)
        if len(piece) >= BLOCK_BYTES and not pending:
            yield piece
            continue
        pending += piece
        if len(pending) >= BLOCK_BYTES:
            yield bytes(pending)
            pending.clear()
    if pending:
        yield bytes(pending)


def _too_large(verb: str, max_bytes: int) -> ScoringError:
    return ScoringError(
        f"the file {verb} too large for this table: the limit is {max_bytes / 2**20:,.0f} MiB; "
        "write only the expected rows and columns"
    )


def _gunzip_no_bomb(file: BinaryIO, max_bytes: int) -> Iterator[bytes]:
    """Gzip declares no size, and the caller keeps what it is given. So a file that swells is first measured."""
    total, measured = 0, False
    for piece in _gunzip(file):
        total += len(piece)
        if not measured and total > _TRUSTED_BYTES + _TRUSTED_RATIO * (place := file.tell()):
            file.seek(0)
            if any(size > max_bytes for size in accumulate(map(len, _gunzip(file)))):
                raise _too_large("unpacks to a size", max_bytes)
            file.seek(place)
            measured = True
        yield piece


def _gunzip(file: BinaryIO) -> Iterator[bytes]:
    # The gzip module walks names, padding and empty members byte by byte, which a crafted file makes endless.
    data = b""
    for _ in range(_MAX_GZIP_MEMBERS):
        member = zlib.decompressobj(wbits=31)
        while not member.eof:
            data = data or file.read(2**16)
            try:
                piece = member.decompress(data, BLOCK_BYTES)
            except zlib.error:
                raise ScoringError("the gzip file is damaged; write it again") from None
            if not (data or piece or member.eof):
                raise ScoringError("the gzip file is cut short; write it again")
            yield piece
            data = member.unconsumed_tail
        data = member.unused_data or file.read(2**16)
        if not data:
            return
    raise ScoringError(f"the gzip file has more than {_MAX_GZIP_MEMBERS:,} parts; pack it in one go")


def _unzip(file: BinaryIO, size: int, max_bytes: int) -> Iterator[bytes]:
    if zip_directory_bytes(file, size) > _MAX_ZIP_DIRECTORY_BYTES:
        raise ScoringError("the zip archive holds many files; it must hold exactly one")
    with damage_refused(), zipfile.ZipFile(file) as archive:
        require_whole_directory(archive)
        member = _only_member(archive)
        if member.file_size > max_bytes:
            raise _too_large("unpacks to a size", max_bytes)
        with archive.open(member) as stream:
            yield from iter(lambda: stream.read(BLOCK_BYTES), b"")


@contextmanager
def damage_refused() -> Iterator[None]:
    try:
        yield
    except (ScoringError, MemoryError):
        raise
    except Exception:
        # Damage surfaces from zipfile as a dozen unrelated types, OSError (a negative seek) among them.
        raise ScoringError(_DAMAGED_ZIP) from None


def zip_directory_bytes(file: BinaryIO, size: int) -> int:
    """zipfile loads every entry on opening, so the closing records are asked first how much that is."""
    file.seek(max(0, size - 2**17))
    tail = file.read()
    end = tail.rfind(b"PK\x05\x06", 0, len(tail) - 18)
    if end < 0:
        return 0
    (length,) = struct.unpack_from("<I", tail, end + 12)
    if tail[max(0, end - 20) : end].startswith(b"PK\x06\x07"):
        wide = tail[max(0, end - 76) : end]
        plain = len(wide) == 76 and wide.startswith(b"PK\x06\x06")
        if not plain or struct.unpack_from("<Q", wide, 64)[0] != size - len(tail) + end - 76:
            raise ScoringError(_DAMAGED_ZIP)
        (length,) = struct.unpack_from("<Q", wide, 40)
    return int(length)


def zip_lists_over(file: BinaryIO, most: int) -> bool:
    """Whether there are more entries than that, counted without loading them."""
    size = file.seek(0, 2)
    try:
        length = zip_directory_bytes(file, size)
    except ScoringError:
        return False  # Opening it will tell whether it is damaged.
    if length <= most * _ZIP_ENTRY_BYTES:
        return False
    file.seek(max(0, size - length - _ZIP_END_BYTES))
    entries, rest = 0, b""
    while entries <= most and (block := file.read(BLOCK_BYTES)):
        entries += (rest + block).count(_ZIP_ENTRY)
        rest = block[1 - len(_ZIP_ENTRY) :]
    return entries > most


def require_whole_directory(archive: zipfile.ZipFile) -> None:
    """If an entry's lengths are damaged, zipfile takes the entries after it for its comment, and says nothing."""
    if any(_ZIP_ENTRY in entry.comment + entry.extra for entry in archive.infolist()):
        raise zipfile.BadZipFile("its list of files is broken")


def is_junk(name: str) -> bool:
    """What macOS adds to an archive unasked."""
    return name.startswith("__MACOSX/") or name.rpartition("/")[2] == ".DS_Store"


def _only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [member for member in archive.infolist() if not (member.is_dir() or is_junk(member.filename))]
    if any(member.filename in ("xl/workbook.xml", "content.xml") for member in members):
        raise ScoringError("the file is a spreadsheet workbook; save it as CSV")
    if len(members) != 1:
        raise ScoringError(f"the zip archive holds {len(members)} files; it must hold exactly one")
    (member,) = members
    if member.flag_bits & 1:
        raise ScoringError("the zip archive is encrypted; pack it without a password")
    # zipfile puts no bound on what one read of bzip2 or LZMA data unpacks to.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ScoringError("the zip archive uses a compression other than deflate; use deflate, or plain CSV")
    return member
