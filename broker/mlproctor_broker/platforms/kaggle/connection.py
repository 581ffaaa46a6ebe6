"""Calls to Kaggle through `kagglesdk`, with what that client lacks: timeouts, backoff and errors that say why."""

import contextlib
import functools
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import requests
from kagglesdk import KaggleClient, KaggleEnv
from requests.adapters import HTTPAdapter
from urllib3.exceptions import ConnectTimeoutError

from mlproctor import __version__
from mlproctor_broker.platform import NoEffect
from mlproctor_broker.platforms.kaggle import errors
from mlproctor_broker.platforms.kaggle.errors import (
    KaggleTrouble,
    RateLimited,
    Refused,
    Unauthorized,
    Unreachable,
)
from mlproctor_broker.platforms.kaggle.settings import NO_CREDENTIALS, KaggleSettings

T = TypeVar("T")

_CONNECT_SECONDS = 10
_LONGEST_PAUSE_POLLS = 24
_USER_AGENT = f"mlproctor/{__version__}"


class Connection:
    """Threads may share it. Each call has a socket of its own, so none is left in doubt by a stale one."""

    def __init__(self, settings: KaggleSettings, *, tries: int = 5) -> None:
        if not settings.has_credentials:
            raise Refused(f"there are no Kaggle credentials; {NO_CREDENTIALS}")
        self.settings = settings
        self._tries = tries

    def call(self, method: str, *, headers: Mapping[str, str] | None = None, **fields: Any) -> Any:
        """`call("GetCompetition", competition_name="x")` gives the SDK's reply, or raises a KaggleTrouble.

        A download gives a streaming `requests.Response`, which the caller closes. A call that creates something
        is tried again only when it certainly did nothing.
        """
        creates = method.startswith(("Create", "Save"))
        return self.with_backoff(lambda: self._call(method, headers or {}, fields), repeatable=not creates)

    def with_backoff(self, attempt: Callable[[], T], *, repeatable: bool = True) -> T:
        """Waits for longer each time, on top of any Retry-After. A wait of minutes is left to the caller."""
        first = self.settings.kaggle_poll_seconds
        for failures in range(self._tries - 1):
            try:
                return attempt()
            except KaggleTrouble as trouble:
                is_transient = isinstance(trouble, RateLimited) or not isinstance(trouble, Refused)
                is_safe = repeatable or isinstance(trouble, NoEffect)
                if not (is_transient and is_safe) or trouble.retry_after > 120:
                    raise
                pause = first * min(2**failures, _LONGEST_PAUSE_POLLS)
                time.sleep(trouble.retry_after + pause * random.uniform(0.75, 1))
        return attempt()

    @functools.cached_property
    def username(self) -> str:
        """The owner of the data sets and notebooks that we make."""
        if not (token := self.settings.bearer):
            return str(self.settings.kaggle_username)
        reply = self.call("IntrospectToken", token=token)
        if not reply.active or not reply.username:
            raise Unauthorized("Kaggle says that the token is revoked or has expired")
        return str(reply.username)

    @contextlib.contextmanager
    def storage(self) -> Iterator[requests.Session]:
        """A session for the storage host's signed addresses. It has our timeouts, and no credentials."""
        with requests.Session() as session, self.translating("the storage host"):
            self._equip(session)
            session.headers["User-Agent"] = _USER_AGENT
            session.auth = lambda request: request  # or ~/.netrc would be consulted
            yield session

    @contextlib.contextmanager
    def translating(self, what: str) -> Iterator[None]:
        """Turns the errors of `requests` into ours. Their texts hold addresses, which may be signed."""
        try:
            yield
        except requests.RequestException as error:
            raise KaggleTrouble(f"no complete answer came from {what}: {_cause(error)}") from None

    def _call(self, method: str, headers: Mapping[str, str], fields: dict[str, Any]) -> Any:
        client = KaggleClient(
            env=KaggleEnv.TEST if self.settings.kaggle_endpoint else KaggleEnv.PROD,
            # With no token the SDK would look for one in the environment, and prefer it to our username and key.
            api_token=self.settings.bearer or "unused",
            user_agent=_USER_AGENT,
        )
        send = _method(client, method)
        request = send.__annotations__["request"]()
        for name, value in fields.items():
            setattr(request, name, value)
        answers: list[requests.Response] = []
        with client:
            http = client.http_client()
            http._endpoint = self.settings.kaggle_endpoint or http._endpoint
            if not self.settings.bearer and self.settings.kaggle_key:
                key = self.settings.kaggle_key.get_secret_value()
                http._session.auth = (self.settings.kaggle_username, key)
            http._session.headers.update(headers)
            self._equip(http._session, answers)
            try:
                reply = send(request)
            except requests.HTTPError:
                raise self._failure(method, answers) from None
            except requests.RequestException as error:
                if answers and not answers[-1].ok:
                    raise self._failure(method, answers) from None
                if not answers and _never_left(error):
                    raise Unreachable(f"Kaggle could not be reached for {method}: {_cause(error)}") from None
                raise KaggleTrouble(f"Kaggle did not answer {method}: {_cause(error)}") from None
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                # The SDK trusts the body: HTML, or the name of a state that it does not know, ends up here.
                if answers and (not answers[-1].ok or _error_in(answers[-1])):
                    raise self._failure(method, answers) from None
                if not answers:
                    raise
                cause = self._scrubbed(f"{type(error).__name__}: {errors.one_line(error)}")
                raise KaggleTrouble(f"Kaggle's answer to {method} could not be read ({cause})") from None
        # The SDK reads a nested error inside a 200 as a reply whose every field is empty.
        if not isinstance(reply, requests.Response) and _error_in(answers[-1]):
            raise self._failure(method, answers)
        return reply

    def _failure(self, method: str, answers: list[requests.Response]) -> KaggleTrouble:
        response = answers[-1]
        with self.translating(f"Kaggle to {method}"):
            code, reason = _error_in(response) or (None, "" if "<" in response.text[:20] else response.text)
        status = (code or 500) if response.ok else response.status_code
        trouble = errors.of_status(
            method, status, self._scrubbed(reason), response.headers.get("Retry-After")
        )
        if len(answers) > 1 and method.startswith("Create"):  # what refused was not what we called
            return KaggleTrouble(str(trouble), status=status)
        return trouble

    def _scrubbed(self, text: str) -> str:
        for secret in filter(None, (self.settings.kaggle_token, self.settings.kaggle_key)):
            text = text.replace(secret.get_secret_value(), "[secret]")
        return text

    def _equip(self, session: requests.Session, answers: list[requests.Response] | None = None) -> None:
        adapter = _Timed(self.settings.kaggle_timeout_seconds, [] if answers is None else answers)
        session.mount("https://", adapter)
        session.mount("http://", adapter)
        # A proxy is for the way to Kaggle, not to a stand-in.
        session.trust_env = not (self.settings.kaggle_endpoint or "").startswith("http://")


class _Timed(HTTPAdapter):
    def __init__(self, seconds: float, answers: list[requests.Response]) -> None:
        super().__init__()
        self._seconds = seconds
        self._answers = answers

    def send(self, request: requests.PreparedRequest, *_: Any, **options: Any) -> requests.Response:
        # While a body is being sent, the first of the two applies.
        connect = self._seconds if request.method == "PUT" else min(_CONNECT_SECONDS, self._seconds)
        options["timeout"] = (connect, self._seconds)
        self._answers.append(response := super().send(request, **options))
        return response


def _method(client: Any, method: str) -> Any:
    name = re.sub(r"(?<!^)(?=[A-Z])", "_", method).lower()
    services = (
        client.competitions.competition_api_client,
        client.kernels.kernels_api_client,
        client.datasets.dataset_api_client,
        client.blobs.blob_api_client,
        client.security.oauth_client,
    )
    for service in services:
        if hasattr(service, name):
            return getattr(service, name)
    raise AttributeError(f"kagglesdk has no method {method}")


def _error_in(response: requests.Response) -> tuple[int | None, str] | None:
    try:
        return errors.error_in(response.json())
    except ValueError:
        return None


def _never_left(error: requests.RequestException) -> bool:
    """A refused connection and an unknown name are both a ConnectTimeoutError to urllib3."""
    reason = getattr(error.args[0], "reason", None) if error.args else None
    return isinstance(getattr(reason, "original_error", reason), ConnectTimeoutError)


def _cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    if isinstance(error, OSError) and not isinstance(error, requests.RequestException):
        return errors.one_line(error.strerror or error)
    return type(error).__name__
