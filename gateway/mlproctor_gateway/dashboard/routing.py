"""What stands before every page: the session, the role, and for a form its size and its proof."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import parse_qsl, quote, urlencode

import structlog
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from mlproctor_controller import limits
from mlproctor_controller.auth import sessions
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.dashboard import cookies
from mlproctor_gateway.dashboard.visit import Visit, redirect
from mlproctor_gateway.http import auth, bodies, errors, urls

ANYONE = None
READERS = (Role.TEAM, Role.AUDITOR)
OPERATORS = ()
FORM_BYTES = 2 * limits.MIB
# Agents write much of what pages show, so a page loads only the gateway's own files, and runs nothing inline.
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Handler = Callable[[Visit], Response]
Again = Callable[[Visit, int, str], Response]
H = TypeVar("H", bound=Handler)


class _PageRoute(Route):
    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A method that the page lacks gets a page in a browser, and the API's refusal elsewhere."""

        def wrong_method(visit: Visit) -> Response:
            message = f"this page takes no {scope['method']} request, so nothing was done"
            page = visit.show("refused.html", 405, code=Code.BAD_REQUEST, message=message)
            page.headers["Allow"] = ", ".join(sorted(methods))
            return page

        methods = self.methods or set()
        if scope["method"] in methods or not _wants_html(scope):
            await super().handle(scope, receive, send)
        else:
            await _answer_with(wrong_method, scope, receive, send)


@dataclass(frozen=True)
class Page:
    method: str
    path: str
    roles: tuple[Role, ...] | None
    """Beside the operator. None lets strangers in."""
    handler: Handler
    heavy: bool = False
    """It queues with the gateway's other slow work, and leaves threads free for agents."""
    body_bytes: int = FORM_BYTES
    again: Again | None = None
    """Shows a refused form as it was typed, given the status and the reason. Any form that is typed into has one."""

    def route(self) -> Route:
        return _PageRoute(self.path, self.answer, methods=[self.method], include_in_schema=False)

    async def answer(self, request: Request) -> Response:
        visit = Visit(request, request.app.state.controller, cookies.read(request))
        held = visit.secret
        try:
            urls.require_text(request)
            await run_in_threadpool(self._identify, visit)
            auth.admit(request, visit.signed_in)
            if self.again:
                await _read_form(visit, self.body_bytes)
            self._require_role(visit)
            if self.method == "POST":
                if not self.again:
                    await _read_form(visit, self.body_bytes)
                cookies.require_own_form(request, visit.secret, visit.form.get("proof", ""))
            response = await self._in_turn(visit, lambda: self.handler(visit))
        except (Refusal, *errors.OUTAGES) as error:
            if not isinstance(error, Refusal):
                structlog.get_logger().error("storage failed", cause=repr(getattr(error, "orig", error)))
            response = await self._refilled(visit, error) or _refused(visit, error)
        response.headers.update(HEADERS)
        if visit.secret and visit.secret != held:
            cookies.write(request, response, visit.secret)
        return response

    def _require_role(self, visit: Visit) -> None:
        if self.roles is not None:
            visit.caller.require(*self.roles)

    async def _in_turn(self, visit: Visit, work: Callable[[], Response]) -> Response:
        state = visit.request.app.state
        response: Response = await (state.checkers if self.heavy else state.threads).take(
            visit.signed_in, work
        )
        return response

    async def _refilled(self, visit: Visit, error: Exception) -> Response | None:
        """The form again or, if that cannot be shown, a page that holds what was typed until it can.

        Another site's form is never filled in, or one click would send it.
        """
        if (again := self.again) is None or cookies.is_from_elsewhere(visit.request):
            return None
        code, message = errors.explained(error)
        try:
            if not visit.form and not isinstance(error, Refusal):  # The session could not be looked up.
                auth.admit(visit.request, None)
                await _read_form(visit, self.body_bytes)
            elif visit.form:
                self._require_role(visit)
                return await self._in_turn(
                    visit, lambda: again(visit, errors.STATUSES.get(code, 500), message)
                )
        except (Refusal, *errors.OUTAGES) as further:
            code, message = errors.explained(further)
        if not (typed := visit.typed()):
            return None
        status = errors.STATUSES.get(code, 500)
        if code not in (Code.UNAUTHORIZED, Code.FORBIDDEN):
            return visit.show("refused.html", status, code=code, message=message, typed=typed)
        problem = (
            message if visit.signed_in else "your session has ended, so nothing was sent; sign in to go on"
        )
        return visit.show("sign_in.html", status, next=visit.here(), problem=problem, code=None)

    def _identify(self, visit: Visit) -> None:
        if visit.secret:
            with visit.controller.read() as tx:
                visit.signed_in = sessions.caller_of(tx, visit.secret)


class Pages(list[Page]):
    def get(self, path: str, roles: tuple[Role, ...] | None, *, heavy: bool = False) -> Callable[[H], H]:
        return self._adding(lambda handler: Page("GET", path, roles, handler, heavy))

    def post(
        self,
        path: str,
        roles: tuple[Role, ...] | None,
        *,
        heavy: bool = False,
        body_bytes: int = FORM_BYTES,
        again: Again | None = None,
    ) -> Callable[[H], H]:
        return self._adding(lambda handler: Page("POST", path, roles, handler, heavy, body_bytes, again))

    def _adding(self, page: Callable[[Handler], Page]) -> Callable[[H], H]:
        def add(handler: H) -> H:
            self.append(page(handler))
            return handler

        return add


def redirects_from_forms(pages: list[Page]) -> list[Page]:
    """A browser may be left at an address that only takes a form. Opening it leads to the page above."""

    def up(visit: Visit) -> Response:
        return redirect(quote(visit.request.scope["path"].rpartition("/")[0]) or "/")

    shown = {page.path for page in pages if page.method == "GET"}
    return [Page("GET", page.path, ANYONE, up) for page in pages if page.path not in shown]


async def not_found(scope: Scope, receive: Receive, send: Send) -> None:
    """A page for a browser, and the API's refusal for anything else."""

    def missing(visit: Visit) -> Response:
        raise Refusal(Code.NOT_FOUND, "there is no such page")

    if scope["type"] != "http" or scope["path"].startswith("/v1/") or not _wants_html(scope):
        raise HTTPException(404)
    await _answer_with(missing, scope, receive, send)


def _wants_html(scope: Scope) -> bool:
    return "text/html" in Request(scope).headers.get("accept", "")


async def _answer_with(handler: Handler, scope: Scope, receive: Receive, send: Send) -> None:
    response = await Page("GET", scope["path"], ANYONE, handler).answer(Request(scope, receive))
    await response(scope, receive, send)


def _refused(visit: Visit, error: Exception) -> Response:
    code, message = errors.explained(error)
    if code == Code.UNAUTHORIZED and visit.signed_in:
        code, message = Code.FORBIDDEN, "nothing with this name has been released"
    elif code == Code.UNAUTHORIZED and visit.request.method != "POST":
        return redirect(f"/sign-in?{urlencode({'next': visit.here()})}")
    elif code == Code.UNAUTHORIZED:
        message = "you are not signed in, so nothing was done"
    page = visit.show("refused.html", errors.STATUSES.get(code, 500), code=code, message=message)
    page.headers.update(errors.HEADERS.get(code, {}))
    return page


async def _read_form(visit: Visit, most: int) -> None:
    request = visit.request
    too_large = f"a form may be at most {most // limits.MIB} MiB; `proctor verify` checks larger files"
    body = await bodies.read(request, most, Refusal(Code.TOO_LARGE, too_large))

    async def replay() -> Message:
        return {"type": "http.request", "body": body}

    try:
        if request.headers.get("content-type", "").startswith("multipart/form-data"):
            async with Request(request.scope, replay).form(max_files=1, max_fields=10) as form:
                for name, value in form.items():
                    if isinstance(value, UploadFile):
                        visit.files[name] = await value.read()
                    else:
                        visit.form[name] = value
        else:
            visit.form = dict(parse_qsl(body.decode(), errors="strict", max_num_fields=200))
    except (HTTPException, ValueError, LookupError):
        raise Refusal(Code.BAD_REQUEST, "the form is malformed, or is not UTF-8") from None
    if any("\0" in value for value in visit.form.values()):
        raise Refusal(Code.BAD_REQUEST, "the form holds a NUL character")
