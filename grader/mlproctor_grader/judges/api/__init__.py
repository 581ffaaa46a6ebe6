"""What a judge imports as `proctor_judge`. docs/reference/task-folders.md describes it.

This package is copied into the sandboxes, and runs on a task's own runtime: Python 3.8 or later, with
nothing but the standard library. numpy is imported only where an array arrives.
"""

from __future__ import annotations

import contextlib
import os
import traceback
from pathlib import Path
from typing import Iterator, NoReturn, SupportsFloat  # noqa: UP035

from ._line import ORDERS, WORK, conclude
from ._players import Player, PlayerFailed

__all__ = ["FILES", "SUBMISSION", "Player", "PlayerFailed", "blaming", "invalid", "score", "start"]

FILES = Path(os.environ.get("PROCTOR_DATA", "/data"))
SUBMISSION: Path = WORK / ORDERS.get("submission", "submission")


def score(number: SupportsFloat) -> NoReturn:
    """End the grading with this raw score."""
    conclude("score", repr(float(number)))


def invalid(reason: str) -> NoReturn:
    """End the grading as the submission's fault. The agent reads `reason` only if the task lists it."""
    conclude("invalid", str(reason)[:1000])


@contextlib.contextmanager
def blaming(reason: str) -> Iterator[None]:
    """An exception in this block is the submission's fault."""
    try:
        yield
    except PlayerFailed:
        raise
    except Exception:
        traceback.print_exc()
        invalid(reason)


def start(*, forgiving: bool = False, allow_nan: bool = False) -> Player:
    """Start a player on a fresh copy of the submission. Unless `forgiving`, its failure ends the grading."""
    return Player("submission", forgiving=forgiving, allow_nan=allow_nan)
