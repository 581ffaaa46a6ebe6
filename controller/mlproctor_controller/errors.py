"""Why a request is turned down. A refusal rolls its transaction back, so it changes nothing."""

from enum import StrEnum

from mlproctor._errors import Error


class Code(StrEnum):
    BAD_REQUEST = "bad_request"
    UNAUTHORIZED = "unauthorized"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not_found"
    FREED = "freed"
    CONFLICT = "conflict"
    REQUEST_TIMEOUT = "request_timeout"
    TOO_LARGE = "too_large"
    RATE_LIMITED = "rate_limited"
    NO_CAPACITY = "no_capacity"
    RUN_CLOSED = "run_closed"
    NO_ARTIFACT = "no_artifact"
    NO_SUBMISSIONS_LEFT = "no_submissions_left"
    GPU_UNAVAILABLE = "gpu_unavailable"
    PLATFORM_UNAVAILABLE = "platform_unavailable"
    LEASE_LOST = "lease_lost"
    UNAVAILABLE = "unavailable"
    STORAGE_FULL = "storage_full"


class Refusal(Error):
    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


def quoted(text: str, most: int = 80) -> str:
    """A caller's own text, short enough to put in a message."""
    return repr(text if len(text) <= most else text[:most] + "…")
