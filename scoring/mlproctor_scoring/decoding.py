"""From bytes to text. Beautiful Soup tells the encoding; it is slow to import, so ASCII does without it.

Statistical detectors are not used, since they misread too many small tables.
"""

import codecs
import logging

from mlproctor_scoring.errors import ScoringError

WINDOWS = "windows-1252"
HOLDS_NUL = "is binary, not text, or is UTF-16 with no byte-order mark (it holds NUL bytes); save it as UTF-8"

_NOT_ASCII = bytes(range(0x80, 0x100))

# It warns of replaced characters when a file holds nothing but a byte-order mark.
logging.getLogger("bs4.dammit").disabled = True


def encoding_of(data: bytes) -> str:
    """What a byte-order mark says, or else the first of UTF-8, Windows-1252 and Latin-1 that fits."""
    if data.isascii():
        return "utf-8"
    from bs4.dammit import UnicodeDammit

    # Any bytes fit Latin-1, so the library never goes on to an XML declaration or to chardet.
    found = UnicodeDammit(data, user_encodings=["utf-8", WINDOWS, "latin-1"])
    return str(found.detector.sniffed_encoding or found.original_encoding)


def decode(data: bytes, encoding: str | None = None) -> str:
    """Whole lines, in `encoding` if earlier ones settled it. A refusal reads on from the name of the file."""
    settled, encoding = encoding, encoding or encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = None
    # UTF-8 with one bad byte fits Windows-1252 too, but every other accent in it would be garbled.
    garbled = not settled and encoding == WINDOWS and not data.decode(errors="ignore").isascii()
    if text is None or garbled or encoding == "latin-1":
        raise ScoringError("is not text in one known encoding; save it as UTF-8")
    if "\0" in text:
        raise ScoringError(HOLDS_NUL)
    return text


def decode_start(data: bytes, *, whole: bool, windows: bool = True) -> str | None:
    """For showing or searching, so damage is passed over. None if the file is not text.

    Without `windows`, bytes that are not UTF-8 are escaped, so that one of them cannot garble the rest.
    """
    encoding = encoding_of(data if whole else data.rstrip(_NOT_ASCII))  # The cut may have split a character.
    encoding = encoding if windows or encoding.startswith("utf") else "utf-8"
    text = codecs.getincrementaldecoder(encoding)("backslashreplace").decode(data, whole)
    return None if "\0" in text else plain(text)


def plain(text: str) -> str:
    """With line feeds, and without a byte-order mark."""
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
