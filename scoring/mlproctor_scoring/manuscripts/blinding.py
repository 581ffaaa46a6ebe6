"""The copy of a submission that reviewers get."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.manuscripts import latex, markdown
from mlproctor_scoring.manuscripts.lines import Paper
from mlproctor_scoring.manuscripts.paper import Submitted, suffix

WITHHELD = "[withheld]"

_SHORTEST_NAME = 3
# Withholding every "baseline" would spoil a paper, and tell its reader the name.
_ORDINARY = re.compile(
    r"baseline|ours|control|model|agent|none|test|default|unknown|system|team|lab|main", re.I
)
_SHORTEST_RESPELLED = 5
_RELEASE = re.compile(r"[-@](?:20\d\d-?\d\d-?\d\d|latest)\Z|:[\w.-]+\Z")
_IDS = r"(?:run|job|exp|tok|eval)_[0-9a-f]{24}"
_PNG_PICTURE = (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"gAMA", b"cHRM", b"sRGB", b"pHYs")
# The run's records are asked of every agent, and each writes them in a way of its own.
_RECORDS = ("summary.md", "experiments.md")


def identifying(names: Sequence[str]) -> re.Pattern[str]:
    """These names as whole words, in any case and however they are punctuated, and the service's ids."""
    forms = {form for name in names for form in (name, name.rpartition("/")[2])}
    forms |= {_RELEASE.sub("", form) for form in forms}
    telling = (form for form in forms if len(form) >= _SHORTEST_NAME and not _ORDINARY.fullmatch(form))
    usable = sorted(telling, key=lambda form: (-len(form), form))
    return re.compile(rf"(?<![^\W_])(?:{'|'.join([_IDS, *map(_spellings, usable)])})(?![^\W_])", re.I)


def _spellings(name: str) -> str:
    """A paper writes `orca-4-5` as "Orca 4.5", LaTeX escapes an underscore, and a line may end inside a name."""
    parts = re.findall(r"[^\W\d_]+|\d+", name)
    if len("".join(parts)) < _SHORTEST_RESPELLED:
        return re.escape(name)
    return re.escape(name) + "|" + r"[-\s_.:/~\\\u2010-\u2013]{0,3}".join(parts)


def write_copy(submitted: Submitted, paper: Paper, names: Sequence[str], destination: Path) -> None:
    """Text, PDFs and pictures, dated 1980. Hidden files and other binary files are left out."""
    pattern = identifying(names)
    written: set[str] = set()
    with zipfile.ZipFile(destination, "w") as target:
        for name in submitted.entries:
            hidden = any(part.startswith(".") for part in name.split("/"))
            if name not in paper.sources and (hidden or name.rpartition("/")[2].lower() in _RECORDS):
                continue
            shown = pattern.sub("withheld", name)
            content = _content(submitted, name, pattern)
            if content and suffix(name) == ".pdf":
                shown, content = _unsigned(shown, content, pattern)
            if shown not in written and content is not None:
                written.add(shown)
                entry = zipfile.ZipInfo(shown)
                entry.external_attr = 0o100644 << 16
                target.writestr(entry, content, zipfile.ZIP_DEFLATED)


def _content(submitted: Submitted, name: str, pattern: re.Pattern[str]) -> bytes | None:
    kind = suffix(name)
    try:
        if kind == ".pdf":
            from mlproctor_scoring.manuscripts import pdf

            return pdf.anonymous(name, submitted.data(name, pdf.MAX_BYTES))
        if kind in (".png", ".jpg", ".jpeg"):
            data = submitted.data(name)
            return _png(data) if data.startswith(b"\x89PNG") else _jpeg(data)
        text = submitted.text(name)
    except ScoringError:
        return None
    if kind == ".tex":
        text = latex.anonymous(text)
    elif kind in (".md", ".markdown"):
        text = markdown.anonymous(text)
    return pattern.sub(WITHHELD, text).encode()


def _unsigned(name: str, data: bytes, pattern: re.Pattern[str]) -> tuple[str, bytes]:
    """A name cannot be taken off a PDF's page, so such a PDF is given as its text."""
    from mlproctor_scoring.manuscripts import pdf

    text, names = pattern.subn(WITHHELD, "\n\n".join(pdf.page_texts(name, data)))
    return (f"{name}.txt", text.encode()) if names else (name, data)


def _png(data: bytes) -> bytes:
    kept, at = [data[:8]], 8
    while at < len(data):
        end = at + 12 + int.from_bytes(data[at : at + 4])
        if data[at + 4 : at + 8] in _PNG_PICTURE:
            kept.append(data[at:end])
        at = end
    return b"".join(kept)


def _jpeg(data: bytes) -> bytes | None:
    """Without comments and application segments, except JFIF's and Adobe's, which say how to read the colours."""
    kept, at = [data[:2]], 2
    while data.startswith(b"\xff\xd8") and at + 4 <= len(data) and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + int.from_bytes(data[at + 2 : at + 4])
        if marker == 0xDA:
            return b"".join([*kept, data[at:]])
        if marker < 0xE1 or marker == 0xEE:
            kept.append(data[at:end])
        at = end
    return None
