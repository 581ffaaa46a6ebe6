"""What the calls of every resource share: sending a request, and reading its answer as a typed value."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar, cast

import httpx
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from mlproctor._client import wire
from mlproctor._client.blocking import Client
from mlproctor._errors import Refused

P = ParamSpec("P")
T = TypeVar("T")
Model = TypeVar("Model", bound=BaseModel)
"""A model that another package owns. This one cannot import it, so the caller names it."""
Document = dict[str, Any]
"""JSON as the service sent it. What is signed or hashed must not pass through a model, which could change it."""

_adapter: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)


def unchecked(request: Callable[P, Model], *_: P.args, **fields: P.kwargs) -> Model:
    """Build a request from what a user typed. The service checks it, and so refuses it alike for every client."""
    return cast(type[Model], request).model_construct(**cast(Any, fields))


def jsonable(value: object) -> Any:
    """A model has the fields that it was given: those that a newer service added, and none that an older one lacks."""
    return json.loads(json.dumps(value, default=_plain))


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return {name: field for name, field in value if name in value.model_fields_set}
    return to_jsonable_python(value)


class Resource:
    def __init__(self, client: Client) -> None:
        self._client = client

    def _get(self, kind: type[T], route: str, **query: object) -> T:
        return self._send(kind, "GET", route, params=_given(query))

    def _post(self, kind: type[T], route: str, body: object = None) -> T:
        return self._send(kind, "POST", route, json=jsonable(body))

    def _send(self, kind: type[T], method: str, route: str, **arguments: Any) -> T:
        answer = self._client._json(method, route, **arguments)
        try:
            return cast(T, _adapter(kind).validate_python(answer, extra="allow"))
        except ValidationError as error:
            message = f"the reply is not a valid {error.title}; check the URL, and the versions of client and service"
            raise Refused(message, "bad_reply", 200) from error

    @contextlib.contextmanager
    def _stream(
        self, method: str, route: str, body: object = None, **query: object
    ) -> Iterator[httpx.Response]:
        http = self._client._http
        try:
            with http.stream(method, route, json=jsonable(body), params=_given(query)) as response:
                if not response.is_success:
                    response.read()
                    wire.body(response)  # raises the refusal
                yield response
        except wire.FAULTS as error:
            wire.Retries(http.base_url, 0).pause_after(error)  # with no time to retry, it raises


def _given(query: Mapping[str, object]) -> dict[str, Any]:
    return {name: jsonable(value) for name, value in query.items() if value is not None}
