"""Counts and times requests by route. No label holds an id, so their number is bounded."""

import time

from prometheus_client import Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECONDS = Histogram(
    "proctor_request_seconds",
    "Time to the start of a reply, long-polls included",
    ["route", "op", "status"],
    buckets=(0.005, 0.02, 0.1, 0.5, 2, 10, 30),
)


class Measured:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def measuring(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "unknown")
                op = scope.get("state", {}).get("op", "")
                _SECONDS.labels(route, op, message["status"]).observe(time.perf_counter() - started)
            await send(message)

        await self._app(scope, receive, measuring)
