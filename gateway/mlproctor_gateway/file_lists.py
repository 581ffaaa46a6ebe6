"""The bounds on a body that lists files. The list is held in memory whole, so they follow a setting."""

from mlproctor_controller import limits
from mlproctor_controller.refusals import Code, Refusal
from mlproctor_controller.settings import Settings

_OTHER_BYTES = 16 * limits.MIB  # a job's output with every character escaped, or a task's brief and board


def most_bytes(settings: Settings) -> int:
    return settings.listed_files * limits.LISTED_FILE_BYTES + _OTHER_BYTES


def most_values(settings: Settings) -> int:
    return settings.listed_files * limits.LISTED_FILE_VALUES + limits.REQUEST_VALUES


def require_few(settings: Settings, files: int) -> None:
    if files > settings.listed_files:
        raise too_long(settings)


def too_long(settings: Settings) -> Refusal:
    return Refusal(
        Code.TOO_LARGE,
        f"a list may have {settings.listed_files:,} files, of {limits.LISTED_FILE_BYTES} bytes each as JSON; "
        "the operator can raise PROCTOR_LISTED_FILES, if the service has 5 KiB of memory for each",
    )
