"""Text files as editors save them."""

from pathlib import Path

from mlproctor_catalog.errors import TaskError
from mlproctor_scoring import decoding

MAX_TEXT_BYTES = 1024 * 1024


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
    found = decoding.encoding_of(content)
    encoding = found if found.startswith("utf") else "utf-8"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise TaskError(f"{name} line {line} is not valid {encoding.upper()}; save it as UTF-8") from error
    # A trailing Ctrl-Z is the end-of-file mark of old Windows tools.
    text = decoding.plain(text).rstrip("\0\x1a")
    if "\0" in text:
        raise TaskError(f"{name} {decoding.HOLDS_NUL}")
    return text


def peek_text(path: Path, limit: int) -> str | None:
    """The start of a file for searching, or None if the file is not text."""
    with path.open("rb") as file:
        content = file.read(limit)
    return decoding.decode_start(content, whole=len(content) < limit)
