"""The style sheet, script and icon. Each is served under a name that changes with it, and so is cached for good."""

import functools
import hashlib
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

TYPES = {"style.css": "text/css", "script.js": "text/javascript", "icon.svg": "image/svg+xml"}
_SERVED = TYPES | {"run.css": "text/css", "run.js": "text/javascript"}
"""A run's pages need two more, which the static site leaves out."""


@functools.cache
def content(name: str) -> bytes:
    return (Path(__file__).with_name("static") / name).read_bytes()


@functools.cache
def url(name: str) -> str:
    return f"/static/{name}?v={hashlib.sha256(content(name)).hexdigest()[:12]}"


async def _serve(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _SERVED:
        raise HTTPException(404)
    # During an upgrade, an old gateway may be asked for the new file.
    current = url(name) == f"/static/{name}?{request.url.query}"
    kept = "public, max-age=31536000, immutable" if current else "no-cache"
    return Response(
        content(name), 200, {"Cache-Control": kept, "X-Content-Type-Options": "nosniff"}, _SERVED[name]
    )


route = Route("/static/{name}", _serve, include_in_schema=False)
