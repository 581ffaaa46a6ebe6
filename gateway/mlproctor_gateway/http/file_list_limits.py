"""The bounds on a body that lists files. The list is held in memory whole, so they follow a setting."""

from mlproctor_catalog.format.protocol import TIER_BUDGETS
from mlproctor_catalog.format.task import Task
from mlproctor_controller import limits
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.settings import Settings

_OTHER_BYTES = 16 * limits.MIB  # a job's output with every character escaped, or a task's brief and board


def most_bytes(settings: Settings) -> int:
    return settings.listed_files * limits.LISTED_FILE_BYTES + _OTHER_BYTES


def most_values(settings: Settings) -> int:
    return settings.listed_files * limits.LISTED_FILE_VALUES + limits.REQUEST_VALUES


def require_few(settings: Settings, files: int) -> None:
    if files > settings.listed_files:
        raise too_long(settings)


def require_room_for(settings: Settings, task: Task) -> None:
    """A task may not promise more files than a job may change. The standard budget passes even a lowered setting."""
    require_few(settings, len(task.data) + len(task.starter))
    if task.budget.files > max(settings.listed_files, TIER_BUDGETS[task.tier].files):
        raise Refusal(
            Code.TOO_LARGE,
            f"the budget allows {task.budget.files:,} files in /work, but a job may change at most "
            f"{settings.listed_files:,}; lower `files` in task.toml, or raise PROCTOR_LISTED_FILES",
        )


def too_long(settings: Settings) -> Refusal:
    return Refusal(
        Code.TOO_LARGE,
        f"a list may have at most {settings.listed_files:,} files, of {limits.LISTED_FILE_BYTES} bytes each as "
        "JSON; the operator can raise PROCTOR_LISTED_FILES, if the service has 5 KiB of memory for each",
    )
