"""From a file's bytes to blocks of whole UTF-8 lines that end in a line feed, however the file was saved."""

import codecs
from collections.abc import Iterator
from itertools import chain

import numpy as np

from mlproctor_scoring import decoding
from mlproctor_scoring.errors import ScoringError

MAX_LINE_BYTES = 4 * 2**20

_OTHER_FORMATS = (
    (0, b"PAR1\x15", "a Parquet file"),
    (0, b"ARROW1\0", "an Arrow file"),
    (0, b"\x93NUMPY", "a NumPy array"),
    (0, b"\x80\x04\x95", "a pickle"),
    (0, b"\x80\x05\x95", "a pickle"),
    (0, b"\xd0\xcf\x11\xe0", "a spreadsheet workbook"),
    (0, b"\xfd7zXZ\0", "packed with xz"),
    (0, b"\x28\xb5\x2f\xfd", "packed with Zstandard"),
    (4, b"1AY&SY", "packed with bzip2"),
    (257, b"ustar\0", "a tar archive"),
    (257, b"ustar  \0", "a tar archive"),
    (0, b"\x1f\x8b", "an archive inside an archive"),
    (0, b"PK\x03\x04", "an archive inside an archive"),
)


def line_blocks(raw: Iterator[bytes], repairs: list[str]) -> Iterator[bytes]:
    first = next(raw, b"")
    for offset, magic, kind in _OTHER_FORMATS:
        if first.startswith(magic, offset):
            raise ScoringError(f"the file is {kind}; write plain CSV, or one gzip or zip of it")
    encoding = decoding.encoding_of(first)
    if encoding.startswith(("utf-16", "utf-32")):
        repairs.append(f"read the text as {encoding[:6].upper()}")
        blocks = _transcoded(chain([first], raw), encoding)
    else:
        if first.startswith(codecs.BOM_UTF8):
            repairs.append("dropped a byte-order mark (BOM)")
        blocks = chain([first.removeprefix(codecs.BOM_UTF8)], raw)
    yield from _as_utf8(_whole_lines(blocks, repairs), repairs)


def occurrences(block: bytes, character: str) -> int:
    """Several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(character)))


def line_too_long() -> ScoringError:
    return ScoringError(
        f"the file has a row longer than {MAX_LINE_BYTES >> 20} MiB; "
        "write one line for each id, and close every quotation mark"
    )


def _transcoded(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    try:
        pieces = codecs.iterdecode(blocks, encoding)
        yield next(pieces).removeprefix("\ufeff").encode()
        yield from map(str.encode, pieces)
    except UnicodeError:
        raise ScoringError(f"the file is damaged {encoding[:6].upper()} text; save it as UTF-8") from None


def _whole_lines(blocks: Iterator[bytes], repairs: list[str]) -> Iterator[bytes]:
    rest, after_return = b"", False
    for block in blocks:
        if b"\0" in block:
            raise ScoringError(f"the file {decoding.HOLDS_NUL}")
        if after_return:  # The block before may have ended inside a CRLF.
            block = block.removeprefix(b"\n")
        after_return = block.endswith(b"\r")
        if b"\r" in block:
            repairs.append("read CRLF or CR line ends")
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = block.rfind(b"\n") + 1
        if len(rest) + (block.index(b"\n") if end else len(block)) > MAX_LINE_BYTES:
            raise line_too_long()
        if end:
            yield b"".join((rest, memoryview(block)[:end]))
            rest = b""
        rest += block[end:]
    if rest:
        yield rest + b"\n"


def _as_utf8(blocks: Iterator[bytes], repairs: list[str]) -> Iterator[bytes]:
    encoding = None  # Settled by the first block that is not ASCII.
    for block in blocks:
        if block.isascii():
            yield block
            continue
        settled = encoding
        if encoding is None:
            encoding = decoding.encoding_of(block)
            if encoding == decoding.WINDOWS:
                repairs.append("read the text as Windows-1252, since it is not UTF-8")
        try:
            yield decoding.decode(block, settled).encode()
        except ScoringError as error:
            raise ScoringError(f"the file {error}") from None
