"""The runner's own errors."""

from mlproctor._errors import Error

RESUME = "run this command again to resume"


class RunnerError(Error):
    """An agent cannot be started, or the work cannot go on."""


class ModelLost(RunnerError):
    """The agent closed its run for want of its model, so the score says nothing of the policy."""
