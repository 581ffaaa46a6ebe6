"""The ways scoring can fail: the input is refused, or the checker itself broke."""

from mlproctor._errors import Error


class ScoringError(Error, ValueError):
    """A snapshot, result or table was refused. The message names the cause."""


class CheckCrashed(Error, RuntimeError):
    """The checker could not reach a verdict. That is the service's fault, never the submission's."""


class UnreadableFile(ScoringError):
    """The file could not be opened at all, which says nothing about its content."""


class TaskFault(CheckCrashed, ScoringError):
    """An isolated check reached no verdict because the task's own files, or a stored file, are at fault."""
