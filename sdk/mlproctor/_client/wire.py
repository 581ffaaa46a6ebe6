"""What the sync and async clients share: settings, encoding, decoding and when to try again."""

from __future__ import annotations

import hashlib
import os
import random
import ssl
import time
import uuid
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast
from urllib.parse import quote

import httpx

from mlproctor._errors import BadArgument, Refused, Unreachable, WaitTimeout
from mlproctor._terms import MAX_WAIT_SECONDS
from mlproctor._version import __version__

# pydantic and the models are imported where they are used: `mleb-remote` needs neither, and they double its start.
if TYPE_CHECKING:
    from mlproctor.operations import Reply, Request

P = ParamSpec("P")
R = TypeVar("R", bound="Reply")
T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8750"
CHUNK = 2**20
TRANSIENT_STATUSES = {408, 429, 502, 503, 504}
# These say "not now" too, but waiting a few seconds will not help.
_PERMANENT_CODES = {"no_capacity", "platform_unavailable"}
_TRANSIENT_FAULTS = (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError)
FAULTS = (Refused, httpx.HTTPError, httpx.InvalidURL, UnicodeEncodeError)
"""What an attempt can raise, for `Retries` to judge."""


def service_url() -> str:
    return os.environ.get("PROCTOR_URL") or DEFAULT_URL


def connection(url: str | None, token: str | None, timeout: float) -> dict[str, Any]:
    """The arguments of an httpx client."""
    url = url or service_url()
    token = (token or os.environ.get("PROCTOR_TOKEN") or "").strip()
    try:
        address = httpx.URL(url.strip())
    except (httpx.InvalidURL, UnicodeError) as error:
        raise BadArgument(f"{url!r} is not a URL ({error}); write it like {DEFAULT_URL}") from None
    if address.scheme not in ("http", "https") or not address.host:
        raise BadArgument(f"{url!r} is not an http or https URL; write it like {DEFAULT_URL}")
    if not 0 <= (address.port or 0) <= 65535:
        raise BadArgument(f"{url!r} has an invalid port; write it like {DEFAULT_URL}")
    if not token:
        raise BadArgument("no token was given; pass one, or set PROCTOR_TOKEN")
    if not (token.isascii() and token.isprintable()):
        raise BadArgument("the token contains invalid characters; copy it again")
    return {
        "base_url": address,
        "headers": {"Authorization": f"Bearer {token}", "User-Agent": f"mlproctor/{__version__}"},
        "timeout": httpx.Timeout(timeout, connect=10),
        **trust(address),
    }


def trust(address: httpx.URL) -> dict[str, Any]:
    """The arguments that say which proxies and certificates an httpx client for this address accepts."""
    return {
        # A proxy in the environment cannot reach this machine's loopback, and should not see the token.
        "trust_env": address.host not in ("127.0.0.1", "localhost", "::1"),
        # Reading the authorities' certificates is slow, and plain HTTP needs none. This context trusts nobody.
        "verify": address.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    }


def checked(request: Callable[P, T], *arguments: P.args, **fields: P.kwargs) -> T:
    """Build a request from a caller's arguments."""
    from pydantic import ValidationError

    try:
        return request(*arguments, **fields)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise BadArgument("; ".join(faults)) from None


def run_id(given: str | None) -> str:
    from mlproctor.operations import Status

    if found := given or os.environ.get("PROCTOR_RUN"):
        return checked(Status, run=found).run
    raise BadArgument("no run was named; pass its id, or set PROCTOR_RUN")


def encode(request: Request[Any]) -> dict[str, Any]:
    """An operation that starts something gets a request id, so that sending it twice starts it once."""
    body = {"op": request.op, **request.model_dump(exclude_none=True)}
    if "request_id" in type(request).model_fields:
        body.setdefault("request_id", uuid.uuid4().hex)
    return body


def timeout_for(request: Request[Any], usual: httpx.Timeout) -> httpx.Timeout:
    """A long-poll's silence is not the service's fault, so it does not count against the timeout."""
    wait = min(getattr(request, "wait", 0), MAX_WAIT_SECONDS)
    return httpx.Timeout(**usual.as_dict() | {"read": usual.read and usual.read + wait})


def decode(request: Request[R], answer: Any) -> R:
    return cast(R, result(request.reply, answer))


def result(kind: type[R], answer: Any) -> R:
    return parsed(kind, answer.get("result") if isinstance(answer, dict) else None)


def parsed(kind: type[R], answer: Any) -> R:
    from pydantic import ValidationError

    try:
        return kind.model_validate(answer)
    except ValidationError as error:
        message = (
            f"the reply is not a valid {kind.__name__}; check the URL, and the versions of client and service"
        )
        raise Refused(message, "bad_reply", 200) from error


def body(response: httpx.Response) -> Any:
    """The JSON of a good response, or the refusal that a bad one carries."""
    try:
        answer = response.json()
    except ValueError:
        answer = None
    if response.is_success and answer is not None:
        return answer
    if isinstance(answer, dict) and "code" in answer and "error" in answer:
        raise Refused(str(answer["error"]), str(answer["code"]), response.status_code, _retry_after(response))
    raise _foreign(response)


def _foreign(response: httpx.Response) -> Refused:
    message = f"{response.url} answered {response.status_code}, but not as mlproctor does; check the URL"
    return Refused(message, "bad_reply", response.status_code, _retry_after(response))


def _retry_after(response: httpx.Response) -> float:
    seconds = response.headers.get("retry-after", "")
    return float(seconds) if seconds.isdecimal() else 0


def file_sha256(response: httpx.Response) -> str:
    """Only the gateway sends this header, so a proxy's page is never taken for a file."""
    if "x-content-sha256" not in response.headers:
        raise _foreign(response)
    return response.headers["x-content-sha256"]


def require_intact(found: str, expected: str) -> None:
    if found != expected:
        raise httpx.RemoteProtocolError("the file arrived damaged")


def first(limit: int | None) -> dict[str, str]:
    if limit is not None and (type(limit) is not int or limit < 0):
        raise BadArgument(f"limit must be a number of bytes, not {limit!r}")
    return {} if limit is None else {"Range": f"bytes=0-{max(limit, 1) - 1}"}


def content(response: httpx.Response, limit: int | None) -> bytes:
    if not response.is_success:
        body(response)
    expected = file_sha256(response)
    if response.status_code == 200:  # the hash is the whole file's, so a range cannot be checked
        require_intact(hashlib.sha256(response.content).hexdigest(), expected)
    return response.content[:limit]


def argv(words: Sequence[str]) -> list[str]:
    if isinstance(words, str):
        raise BadArgument(f"argv must be a list; to run a shell line, pass {['sh', '-c', words]!r}")
    if not isinstance(words, Sequence):
        raise BadArgument(f"argv must be a list of strings, not {type(words).__name__}")
    return list(words)


def first_wait(wait: bool) -> float:
    """The operation's `wait` is seconds, so a number here would be taken for a timeout that it is not."""
    if not isinstance(wait, bool):
        raise BadArgument(
            f"wait must be True or False, not {wait!r:.80}; for a timeout, use job(...).wait(seconds)"
        )
    return MAX_WAIT_SECONDS if wait else 0


def updated(handle: R, latest: Reply) -> R:
    for name, value in latest:
        setattr(handle, name, value)
    return handle


def segment(text: str) -> str:
    """Dots are escaped too, or `..` would be resolved here instead of being refused by the service."""
    return quote(utf8(text), safe="").replace(".", "%2E")


def utf8(text: str) -> bytes:
    if not isinstance(text, str):
        raise BadArgument(f"a string was expected, not {type(text).__name__}")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise not_unicode(error) from None


def not_unicode(error: UnicodeEncodeError) -> BadArgument:
    near = error.object[max(0, error.start - 20) : error.start + 20]
    return BadArgument(f"the text {near!a} is not valid Unicode, so it cannot be sent")


def file_route(run: str, path: str) -> str:
    area, rest = ("work", path)
    if utf8(path).startswith((b"/work/", b"/data/", b"/models/")):
        _, area, rest = path.split("/", 2)
    return f"/v1/runs/{segment(run)}/files/{area}/{segment(rest)}"


class Retries:
    """Backs off after each transient fault, for `seconds` from the first one."""

    def __init__(self, url: httpx.URL, seconds: float) -> None:
        self._url = url
        self._seconds = seconds
        self._give_up: float | None = None
        self._pause = 0.05

    def pause_after(self, error: Exception) -> float:
        """How long to sleep before the next try. Raises if there is to be none."""
        if isinstance(error, UnicodeEncodeError):
            raise not_unicode(error) from None
        if isinstance(error, httpx.InvalidURL):
            raise BadArgument(f"a path or id does not fit in a URL: {error}") from None
        if isinstance(error, Refused):
            transient = error.status in TRANSIENT_STATUSES and error.code not in _PERMANENT_CODES
        else:
            transient = isinstance(error, _TRANSIENT_FAULTS)
        now = time.monotonic()
        self._give_up = self._give_up or now + self._seconds
        asked = error.retry_after if isinstance(error, Refused) else 0
        if transient and now + asked < self._give_up:
            self._pause = min(2 * self._pause, 2.0)
            return min(asked + random.uniform(self._pause / 2, self._pause), self._give_up - now)
        if isinstance(error, Refused):
            raise error
        cause = str(error) or type(error).__name__
        raise Unreachable(f"no answer from {self._url} ({cause}); is the service running there?") from error


class LongPolls:
    """Cuts a caller's timeout into long-polls."""

    def __init__(self, timeout: float | None, what: str) -> None:
        self._end = None if timeout is None else time.monotonic() + timeout
        self._what = what
        self._asked = False

    def next_wait(self) -> float:
        left = MAX_WAIT_SECONDS if self._end is None else self._end - time.monotonic()
        if left <= 0 and self._asked:
            raise WaitTimeout(f"{self._what} has not ended yet; wait again")
        self._asked = True
        return max(0.0, min(left, MAX_WAIT_SECONDS))
