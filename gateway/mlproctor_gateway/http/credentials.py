"""Finds whose a token is. It is read afresh for each request, so a revocation acts at once."""

import time

from mlproctor_controller.auth import tokens
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.storage.context import Controller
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
