"""Text files as editors save them."""

import codecs
from pathlib import Path

from mlproctor_catalog.errors import TaskError

MAX_TEXT_BYTES = 1024 * 1024

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(root: Path, name: str) -> str:
    """The whole of a small file, with plain line ends. An unmarked 8-bit encoding is refused, not guessed."""
    path = root / name
    try:
        if not path.is_file():
            raise TaskError(f"{name} is missing; `proctor task new DIR` writes a complete example")
        with path.open("rb") as file:
            content = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise TaskError(f"{name} cannot be read: {error.strerror}") from error
    if len(content) > MAX_TEXT_BYTES:
        raise TaskError(f"{name} is larger than 1 MiB; shorten it, and put long material in data/")
    encoding = _encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise TaskError(f"{name} line {line} is not valid {encoding.upper()}; save it as UTF-8") from error
    # A trailing Ctrl-Z is the end-of-file mark of old Windows tools.
    text = _plain(text).rstrip("\0\x1a")
    if "\0" in text:
        raise TaskError(f"{name} is not plain text; save it as UTF-8")
    return text


def peek_text(path: Path, limit: int) -> str | None:
    """The start of a file for searching, or None if the file is not text."""
    with path.open("rb") as file:
        content = file.read(limit)
    encoding = _encoding(content)
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(content)
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    return None if "\0" in text else _plain(text)


def _encoding(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    even, odd = content[0:400:2], content[1:400:2]
    if odd.count(0) > len(odd) / 2 and even.count(0) < len(even) / 10:
        return "utf-16-le"
    if even.count(0) > len(even) / 2 and odd.count(0) < len(odd) / 10:
        return "utf-16-be"
    return "utf-8"


def _plain(text: str) -> str:
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
