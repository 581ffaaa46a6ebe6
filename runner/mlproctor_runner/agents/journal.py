"""Which runs were cut short by a fault that the service cannot know of. Training must not learn from those."""

from pathlib import Path

from mlproctor import Run
from mlproctor.operations import StopReason
from mlproctor_runner.files import save_json_lines

_UNATTENDED, _MODEL_LOST = "unattended", "model-lost"


class Journal:
    """It is kept in a folder, so that it outlasts the command."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def agent_started(self, run: Run) -> None:
        save_json_lines(self._folder / _UNATTENDED / run.id, [])

    def agent_ended(self, run: Run) -> None:
        """By itself or with its run, and not through an outage, a lost model or an interrupt."""
        (self._folder / _UNATTENDED / run.id).unlink(missing_ok=True)

    def model_lost(self, run: Run) -> None:
        save_json_lines(self._folder / _MODEL_LOST / run.id, [])

    def fault(self, run: Run) -> str | None:
        """Why the run's score says nothing of the policy, if that is so."""
        if (self._folder / _MODEL_LOST / run.id).exists():
            return "was closed by an agent that could not use its model"
        was_left = (self._folder / _UNATTENDED / run.id).exists()
        if was_left and run.status().stop_reason not in (None, StopReason.FINISHED):
            return "closed while its agent was not running"
        return None
