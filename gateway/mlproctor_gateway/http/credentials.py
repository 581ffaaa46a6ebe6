"""Finds whose a token is. It is read afresh for each request, so a revocation acts at once."""

import time

from starlette.requests import Request

from mlproctor_controller.auth import tokens
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.storage.context import Controller
from mlproctor_gateway.http import lease_port, urls
from mlproctor_gateway.http.batched_reads import SharedReads

_LONE_SECONDS = 0.01


class Credentials:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._reads = SharedReads(controller, tokens.by_secret)
        self._last_asked = 0.0

    async def caller(self, secret: str) -> Caller:
        """Requests that follow each other closely share a read. On SQLite, a lone one reads at once."""
        before, self._last_asked = self._last_asked, time.monotonic()
        database = self._controller.database
        if database.has_one_writer and self._last_asked > before + _LONE_SECONDS:
            return tokens.authenticate_on_sqlite(database, secret)
        return await self._reads.read(secret, tokens.caller_of)


async def authenticate(request: Request) -> Caller:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        raise Refusal(Code.UNAUTHORIZED, "send a token in the header `Authorization: Bearer TOKEN`")
    if lease_port.has(request):
        urls.require_text(request)
        return await lease_port.authenticate(request, secret.strip())
    credentials: Credentials = request.app.state.credentials
    return await credentials.caller(secret.strip())
