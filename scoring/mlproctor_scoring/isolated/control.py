"""Tells a file that crashes its reader from a reader that is broken."""

from collections.abc import Callable
from typing import TypeVar

from mlproctor_scoring.errors import CheckCrashed, TaskFault

T = TypeVar("T")

CRASHES_THE_CHECKER = (
    "the file cannot be read within the checker's limits of time and memory; write a plainer one"
)


def unless_it_crashes(
    read: Callable[[], T], control: Callable[[], object], crash: type[CheckCrashed] = CheckCrashed
) -> T | None:
    """None if `read` crashes both before and after `control`, which reads a harmless file in the same way.

    If the control crashes too, that is raised, and so is a `TaskFault`.
    """
    for between in (control, lambda: None):
        try:
            return read()
        except TaskFault:
            raise
        except crash:
            between()
    return None
