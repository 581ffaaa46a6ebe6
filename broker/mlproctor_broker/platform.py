"""What the broker needs of a scoring platform."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from mlproctor._errors import Error
from mlproctor_scoring.spec import Verdict

if TYPE_CHECKING:  # a command that only talks to a platform need not load the controller
    from mlproctor_controller.evaluations.deliveries import Delivery
    from mlproctor_controller.storage.blobs import Blobs


class PlatformError(Error):
    """The platform did not answer, or not usefully. The call may or may not have taken effect."""

    retry_after: float = 0
    """The seconds for which the platform asked to be left alone."""


class NoEffect(PlatformError):
    """It is certain that the call did nothing: it never left, or the platform refused it."""


class Pending(PlatformError):
    """Nothing is wrong. The platform is at work, and the message says on what."""


class Working(Pending):
    """Its work ends within limits of its own, so waiting for it uses none of our patience."""


class PermanentError(PlatformError):
    """The platform failed in a way that waiting will not mend."""


class Rejected(Error):
    """The artifact is invalid. `problems` are our words, for the agent; the message may quote the platform."""

    def __init__(self, problems: tuple[str, ...], message: str, repairs: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.verdict = Verdict(valid=False, problems=problems, repairs=repairs)


@dataclass(frozen=True)
class Pace:
    """Pauses between two tries, in seconds. They double from the first to the longest."""

    first: float
    longest_waiting: float
    longest_troubled: float
    at_once: int
    """How many of a broker's threads the platform may occupy."""


@dataclass(frozen=True)
class Staged:
    handle: str
    """Whatever `submit` needs to name it."""
    sha256: str
    """Of the bytes that were sent."""
    repairs: tuple[str, ...] = ()
    size: int = 0


class Notes:
    """What an adapter knows of one evaluation between tries. A note is committed before `keep` returns."""

    def __init__(self, known: Mapping[str, Any], commit: Callable[[dict[str, Any]], None]) -> None:
        self._known = dict(known)
        self._commit = commit

    def get(self, name: str) -> Any:
        return self._known.get(name)

    def keep(self, **values: Any) -> None:
        self._known = self._known | values
        self._commit(self._known)


class Platform(Protocol):
    """Every method raises PlatformError for a fault on the platform's side, and Rejected for the artifact's."""

    pace: Pace

    def stage(self, delivery: "Delivery", blobs: "Blobs", notes: Notes) -> Staged:
        """Transfer the artifact. This spends no submission, so it may be repeated."""

    def submit(self, delivery: "Delivery", staged: Staged) -> str:
        """Spend a submission on what was staged, tagged with the evaluation's id. Returns the platform's id."""

    def find(self, delivery: "Delivery", notes: Notes) -> str | None:
        """The submission that bears the tag. None only if it is certain that there is none."""

    def verdict(self, delivery: "Delivery", submission_id: str) -> Verdict:
        """Raises Pending while the platform is still scoring. Returns within a few seconds."""
