"""What preparation needs of the platform that hosts a competition."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import Protocol

from mlproctor_catalog.errors import TaskError


class Cause(Enum):
    CREDENTIALS = auto()
    RULES = auto()
    """The account has not accepted the competition's rules."""
    UNKNOWN = auto()
    """There is no such competition, or the account may not see it."""
    THROTTLED = auto()
    OUTAGE = auto()
    INTERRUPTED = auto()
    """A download broke off, and may be resumed."""


class Unavailable(TaskError):
    """The platform did not give what was asked. The message says what to do."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


@dataclass(frozen=True)
class Competition:
    deadline: datetime | None
    teams: int | None
    rules_accepted: bool
    takes_code: bool
    submissions_closed: bool


@dataclass(frozen=True)
class BoardPage:
    rows: tuple[tuple[str, str], ...]
    """Each team's id and score, as the platform wrote them."""
    next_token: str


@dataclass(frozen=True)
class Transfer:
    start: int
    """Where `chunks` begins in the archive: the offset asked for, or 0 if that could not be honoured."""
    size: int | None
    """Of the whole archive."""
    version: str | None
    """Changes when the archive does."""
    chunks: Iterator[bytes]


class Competitions(Protocol):
    """Every method raises `Unavailable`, and only that, for a fault on the platform's side."""

    def competition(self, slug: str) -> Competition: ...

    def board_page(self, slug: str, token: str, *, public: bool) -> BoardPage:
        """Unless `public`, the private board where there is one, and else, unannounced, the public one."""

    def board_file(self, slug: str) -> bytes:
        """The public board as a download. It is no reference, but it alone marks the host's benchmark rows."""

    def archive(self, slug: str, offset: int, version: str | None) -> AbstractContextManager[Transfer]:
        """All the data in one archive, from `offset` on if the archive is still that `version`."""
