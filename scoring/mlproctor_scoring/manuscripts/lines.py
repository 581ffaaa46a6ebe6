"""A paper as lines of plain text, each with the place that it came from."""

import re
from typing import Literal

from pydantic import BaseModel

from mlproctor_scoring import decoding
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.manuscripts.rules import Format
from mlproctor_scoring.wording import quote

MAX_TEXT_BYTES = 2 * 2**20
CITATION = "[cite]"
"""What a reader leaves where a citation stood."""

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\d_]+(?:['\u2019-][^\W\d_]+)*")
_BACK_MATTER = re.compile(r"[\dIVX. ]*(references|bibliography|works cited|literature cited):?", re.I)


class Line(BaseModel):
    file: str
    number: int
    """Within the file, or within the page of a PDF."""
    page: int | None = None
    kind: Literal["prose", "heading", "row"] = "prose"
    text: str
    """A row's cells are parted by tabs. An empty line ends a paragraph."""


class Paper(BaseModel):
    format: Format
    path: str
    pages: int | None = None
    lines: list[Line]
    """Without markup, code listings and the bibliography."""
    text: str
    """The whole paper as a reviewer reads it, without comments and without the fields that name its authors."""
    sources: list[str]
    """The files that it was read from."""
    code: list[str] = []

    @property
    def words(self) -> int:
        return sum(len(_WORD.findall(line.text.replace(CITATION, ""))) for line in self.lines)


def decode(data: bytes, name: str) -> str:
    """The text, with line feeds, however it was saved."""
    if len(data) > MAX_TEXT_BYTES:
        raise ScoringError(f"{quote(name)} is larger than {MAX_TEXT_BYTES >> 20} MiB")
    try:
        return decoding.plain(decoding.decode(data))
    except ScoringError as error:
        raise ScoringError(f"{quote(name)} {error}") from None


def blank(pattern: str, text: str, left: str = " ") -> str:
    """Take out what matches, and keep every line at its number."""
    return re.sub(pattern, lambda found: left + "\n" * found[0].count("\n"), text)


def without_bibliography(lines: list[Line]) -> list[Line]:
    """It runs from its heading, which stays, to the next one."""
    kept, inside = [], False
    for line in lines:
        if line.kind == "heading":
            inside = bool(_BACK_MATTER.fullmatch(line.text.strip()))
        if line.kind == "heading" or not inside:
            kept.append(line)
    return kept
