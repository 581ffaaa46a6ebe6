"""What stands before every route: the token, its allowance, the role, and only then a body of bounded size and time."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute

from mlproctor_controller.auth import tokens
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.http import allowances, bodies, credentials, urls

_Endpoint = TypeVar("_Endpoint")
_LISTING: set[object] = set()


async def _controller(request: Request) -> Controller:
    controller: Controller = request.app.state.controller
    return controller


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


TheController = Annotated[Controller, Depends(_controller)]
AnyCaller = Annotated[Caller | None, Depends(_caller)]
TheCaller = Annotated[Caller, Depends(_caller)]


def router(*roles: Role, direct: bool = False) -> APIRouter:
    """Routes for these roles and for operators. Those for every role are not for reviewers, who stay blind.

    A `direct` route takes the request and gives the response, which spares it FastAPI's look for dependencies.
    """
    if set(roles) == set(Role):
        roles = tuple(role for role in roles if role is not Role.REVIEWER)

    class Guarded(APIRoute):
        def __init__(
            self, *arguments: Any, openapi_extra: dict[str, Any] | None = None, **options: Any
        ) -> None:
            allowed = [role.value for role in Role if role in (Role.OPERATOR, *roles)]
            super().__init__(
                *arguments, openapi_extra={**(openapi_extra or {}), "x-roles": allowed}, **options
            )

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = self.endpoint if direct else super().get_route_handler()
            read = bodies.read_file_list if self.endpoint in _LISTING else bodies.read_json

            async def guarded(request: Request) -> Response:
                caller = await credentials.authenticate(request)
                admit(request, caller)
                caller.require(*roles)
                urls.require_text(request)
                request.state.caller = caller
                return await handle(
                    bodies.WithJson(request, await read(request)) if self.body_field else request
                )

            return guarded

    return APIRouter(route_class=Guarded)


def lists_files(endpoint: _Endpoint) -> _Endpoint:
    """Marks a route whose body has the bounds of a list of files, and not the usual ones."""
    _LISTING.add(endpoint)
    return endpoint


def public_router() -> APIRouter:
    """Routes that need no token. One that is sent must be good, and may show more."""

    class Public(APIRoute):
        def __init__(
            self, *arguments: Any, openapi_extra: dict[str, Any] | None = None, **options: Any
        ) -> None:
            optional: dict[str, Any] = {"security": [{}, {"token": []}]}
            super().__init__(*arguments, openapi_extra=(openapi_extra or {}) | optional, **options)

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def identified(request: Request) -> Response:
                shown = "authorization" in request.headers
                caller = await credentials.authenticate(request) if shown else None
                admit(request, caller)
                # A reviewer is shown no more than a stranger is.
                request.state.caller = None if caller and caller.role is Role.REVIEWER else caller
                urls.require_text(request)
                return await handle(request)

            return identified

    return APIRouter(route_class=Public)


def admit(request: Request, caller: Caller | None) -> None:
    """Count the request against its caller's allowance, and hold what it changes to the caller's token."""
    client = request.scope.get("client")
    allowances.of(request).admit(caller, client[0] if client else "")
    if caller:
        tokens.check_at_commit(caller)
