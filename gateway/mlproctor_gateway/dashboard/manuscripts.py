"""Reading a manuscript's paper, which takes a child process that may fail."""

from collections.abc import Callable
from typing import TypeVar

import structlog

from mlproctor_controller.errors import Code, Refusal
from mlproctor_scoring.errors import CheckCrashed
from mlproctor_scoring.manuscripts.desk import UnreadablePaper

T = TypeVar("T")


def readable(work: Callable[[], T]) -> T:
    try:
        return work()
    except (CheckCrashed, UnreadablePaper) as error:
        # The cause may quote a file's name, which a reviewer is not to see.
        structlog.get_logger().error("paper_unreadable", exc_info=error)
        raise Refusal(
            Code.UNAVAILABLE, "the paper could not be read; the service's log has the cause"
        ) from None
