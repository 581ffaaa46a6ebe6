"""The log for a watcher, which trusts nothing: no token is sent, and each answer is bounded and left as text."""

import httpx

from mlproctor._client import wire
from mlproctor._errors import ProctorError

MAX_ANSWER_BYTES = 2**20
_TIMEOUT_SECONDS = 30


class NoAnswer(ProctorError):
    """The service could not be asked, which says nothing about its log."""


class Declined(NoAnswer):
    """The service understood, and said no."""


def key() -> str:
    return _get("/v1/audit/key")


def keys() -> str:
    return _get("/v1/audit/keys")


def checkpoint() -> str:
    return _get("/v1/audit/checkpoint")


def consistency_proof(old: int, new: int) -> str:
    return _get(f"/v1/audit/proofs/consistency?old={old}&new={new}")


def _get(route: str) -> str:
    settings = wire.connection(None, "unused", _TIMEOUT_SECONDS)
    del settings["headers"]["Authorization"]
    body = b""
    try:
        with httpx.Client(**settings) as http, http.stream("GET", route) as response:
            for chunk in response.iter_bytes():
                if len(body := body + chunk) > MAX_ANSWER_BYTES:
                    raise Declined(
                        f"{response.url} sent over {MAX_ANSWER_BYTES >> 20} MiB; check PROCTOR_URL"
                    )
    except httpx.HTTPError as error:
        cause = str(error) or type(error).__name__
        raise NoAnswer(f"no answer from {settings['base_url']} ({cause}); is the service running?") from None
    if not response.is_success:
        transient = response.is_server_error or response.status_code in (408, 429)
        raise (NoAnswer if transient else Declined)(f"{response.url} answered {response.status_code}")
    return body.decode(errors="replace")
