"""What can go wrong with a call to Kaggle. The messages quote Kaggle, so they are for operators alone.

PlatformError
└── KaggleTrouble            as such: the call may or may not have taken effect
    ├── Unreachable          no connection was made
    └── Refused              Kaggle said no
        ├── Unauthorized, Forbidden, RulesNotAccepted, NotFound
        ├── QuotaSpent, SubmissionsClosed, WrongKind
        └── RateLimited
"""

import contextlib
import email.utils
import math
import time
from typing import Any

from mlproctor_broker.platform import NoEffect, PlatformError

NO_REASON = "it gave no reason"
_LONGEST_REASON = 400


class KaggleTrouble(PlatformError):
    advice = ""

    def __init__(self, message: str, *, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(f"{message}; {self.advice}" if self.advice else message)
        self.status = status
        self.retry_after = retry_after


class Unreachable(KaggleTrouble, NoEffect):
    pass


class Refused(KaggleTrouble, NoEffect):
    pass


class Unauthorized(Refused):
    advice = "check PROCTOR_KAGGLE_TOKEN, or PROCTOR_KAGGLE_USERNAME and PROCTOR_KAGGLE_KEY"


class Forbidden(Refused):
    advice = "Kaggle gives the same answer for a name that does not exist, so check its spelling"


class RulesNotAccepted(Refused):
    advice = "accept the competition's rules on its web page, signed in to this account"


class NotFound(Refused):
    pass


class QuotaSpent(Refused):
    advice = "a day's allowance is renewed at 00:00 UTC"


class SubmissionsClosed(Refused):
    advice = "the competition takes no late submissions, so the task cannot be scored"


class WrongKind(Refused):
    advice = "the task's `submission.kind` must match what the competition accepts"


class RateLimited(Refused):
    pass


_BY_WORDS: list[tuple[tuple[str, ...], type[Refused]]] = [
    # One refusal can join several reasons. Those that waiting cannot mend come first.
    (("submissions have been disabled",), SubmissionsClosed),
    (("only accepts submissions from notebooks",), WrongKind),
    (("accept", "rules"), RulesNotAccepted),
    (("submission allowance",), QuotaSpent),
]
_BY_STATUS: dict[int, type[Refused]] = {
    400: Refused,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    412: Refused,
    413: Refused,
    429: RateLimited,
}


def one_line(text: object) -> str:
    printable = "".join(each if each.isprintable() else " " for each in str(text)[: 10 * _LONGEST_REASON])
    return " ".join(printable.split())[:_LONGEST_REASON]


def refusal_named_in(reason: str) -> type[Refused] | None:
    said = one_line(reason).lower()
    return next((kind for words, kind in _BY_WORDS if all(word in said for word in words)), None)


def error_in(body: Any) -> tuple[int | None, str] | None:
    """The code and the reason of an error body, of the nested shape or the older flat one."""
    if not isinstance(body, dict):
        return None
    nested = isinstance(body.get("error"), dict)
    error = body["error"] if nested else body
    code = error.get("code")
    if isinstance(code, int) and code >= 400:
        return code, str(error.get("message") or "")
    return (None, str(error.get("message") or "")) if nested else None


def of_status(call: str, status: int, reason: str, retry_after: str | None) -> KaggleTrouble:
    """Any status that is not a plain refusal leaves it open whether the call took effect."""
    kind: type[KaggleTrouble] = _BY_STATUS.get(status, KaggleTrouble)
    if status in (400, 403, 412):
        kind = refusal_named_in(reason) or kind
    message = f"Kaggle answered {call} with {status}: {one_line(reason) or NO_REASON}"
    return kind(message, status=status, retry_after=_seconds(retry_after or ""))


def _seconds(retry_after: str) -> float:
    """The header holds seconds or a date."""
    seconds = 0.0
    try:
        seconds = float(retry_after)
    except ValueError:
        with contextlib.suppress(ValueError, OverflowError):
            seconds = email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    return max(seconds, 0) if math.isfinite(seconds) else 0
