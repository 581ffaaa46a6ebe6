"""A collection of papers as the service stores it, and the `[literature]` table of a task that asks for one.

A collection is one file with a line of JSON for each paper, in the order of their ids. Its hash is that file's.
"""

import calendar
import re
from collections.abc import Iterator
from datetime import date
from typing import IO, Annotated

from pydantic import Field, ValidationError, field_validator

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.frozen import Frozen

MAX_PAPERS = 20_000
MAX_BYTES = 256 * 2**20
MAX_ID = 200
MAX_TITLE = 300
_MAX_LINE_BYTES = 16 * 2**20


class Literature(Frozen):
    collection: str
    """Its hash."""
    cutoff: date
    """The last day on which a paper may have appeared."""

    @field_validator("collection")
    @classmethod
    def _is_a_hash(cls, value: str) -> str:
        if not re.fullmatch("[0-9a-f]{64}", value):
            raise ValueError("must be a collection's whole hash, as `proctor papers list` shows it")
        return value

    @field_validator("cutoff", mode="before")
    @classmethod
    def _is_a_day(cls, value: object) -> date:
        """pydantic would read a number as seconds since 1970."""
        try:
            return date.fromisoformat(str(value))
        except ValueError:
            raise ValueError("must be a day, such as 2024-06-30") from None


def last_day(written: str) -> date:
    """A paper of which only the year or the month is known may have appeared at its very end."""
    year, *rest = map(int, written.split("-"))
    month = rest[0] if rest else 12
    return date(year, month, rest[1] if rest[1:] else calendar.monthrange(year, month)[1])


class Paper(Frozen):
    id: Annotated[str, Field(min_length=1, max_length=MAX_ID)]
    title: Annotated[str, Field(max_length=MAX_TITLE)]
    date: Annotated[str, Field(pattern=r"^[0-9]{4}(-[0-9]{2}){0,2}$")]
    """A day, a month or a year."""
    text: Annotated[str, Field(min_length=1)]

    @field_validator("date")
    @classmethod
    def _is_in_the_calendar(cls, value: str) -> str:
        last_day(value)
        return value

    def line(self) -> bytes:
        return self.model_dump_json().encode() + b"\n"


def read_collection(file: IO[bytes]) -> Iterator[Paper]:
    previous = ""
    for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1):
        if number > MAX_PAPERS:
            raise TaskError(f"it has more than {MAX_PAPERS:,} papers")
        try:
            paper = Paper.model_validate_json(line)
        except ValidationError:
            raise TaskError(f"its line {number} is not a paper") from None
        if paper.id <= previous:
            raise TaskError(f"its line {number} repeats an id, or is out of order")
        previous = paper.id
        yield paper
