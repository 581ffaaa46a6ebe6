"""The protocol's constants and states. `operations` exports them; here they cost no import of pydantic."""

from collections.abc import Sequence
from enum import StrEnum

PROTOCOL = "mleb-ssh-v1"
EXPERIMENT_RUNS = 10_000
FILES_PER_REQUEST = 10_000
DEFAULT_SEED = 17
MAX_WAIT_SECONDS = 20.0
MOST_RERUNS = 2
MOST_CRASHES = 3
QUICK_SECONDS = 10
"""An agent that fails this soon crashed at its start. The runner and the service share these three limits."""
STREAMED_BYTES = 32 * 2**20
"""From this size a file is sent with its hash, so that the gateway need not hold all of it before it stores it."""
SHELL, SHELL_JOB = "proctor-shell", "proctor-job"
"""The last word of `["bash", "-c", LINE, NAME]`. Such a job starts from the folder and exported variables that the
run's last `SHELL` left."""


def shell_name(argv: Sequence[str]) -> str | None:
    is_ours = len(argv) == 4 and tuple(argv[:2]) == ("bash", "-c") and argv[3] in (SHELL, SHELL_JOB)
    return argv[3] if is_ours else None


class Area(StrEnum):
    DATA = "data"
    WORK = "work"
    MODELS = "models"


class EntryType(StrEnum):
    FILE = "file"
    DIRECTORY = "directory"
    SYMLINK = "symlink"


class Purpose(StrEnum):
    """What a run's score is used for. All but `examination` feed back into the agent, and are learning runs."""

    EXAMINATION = "examination"
    REWARD = "reward"
    PROMOTION = "promotion"


class RunState(StrEnum):
    ACTIVE = "active"
    FINALIZING = "finalizing"
    FINISHED = "finished"


class StopReason(StrEnum):
    FINISHED = "finished"
    DEADLINE = "deadline"
    CANCELLED = "cancelled"


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    OUT_OF_MEMORY = "out_of_memory"
    CANCELLED = "cancelled"
    LOST = "lost"

    @property
    def final(self) -> bool:
        return self not in (JobState.QUEUED, JobState.RUNNING)


class EvaluationState(StrEnum):
    PENDING = "pending"
    SCORED = "scored"
    INVALID = "invalid"
    BLOCKED = "blocked"

    @property
    def final(self) -> bool:
        return self is not EvaluationState.PENDING
