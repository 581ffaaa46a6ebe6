"""`POST /v1/ops`: one route for the whole table of agent operations."""

from typing import Any

from fastapi import Request, Response
from pydantic import ValidationError
from pydantic.json_schema import models_json_schema
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool

from mlproctor import operations as ops
from mlproctor_controller import limits
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.http import allowances, auth, bodies, errors, json_limits
from mlproctor_gateway.operations import call_record, dispatch

router = auth.router(*Role, direct=True)
ROUTERS = [router]

_PARSE_INLINE_BYTES = 256 * 1024
# Their answers can be large, and a caller might never take them. They change nothing, so can still be refused.
_LONG_READS = (ops.Read, ops.List, ops.JobStatus, ops.GetTask)
_REFERENCE = "#/components/schemas/{model}"
_BODY = {"oneOf": [{"$ref": _REFERENCE.format(model=kind.__name__)} for kind in ops.OPERATIONS.values()]}


@router.post("/v1/ops", openapi_extra={"requestBody": {"content": {"application/json": {"schema": _BODY}}}})
async def operate(http: Request) -> Response:
    """Perform one agent operation."""
    record = call_record.of(http, http.state.caller)
    async with record.refusals():
        body = await bodies.read(http, limits.REQUEST_BYTES)
        request, unknown = (
            _parse(body, record)
            if len(body) < _PARSE_INLINE_BYTES
            else await run_in_threadpool(_parse, body, record)
        )
    http.state.op = request.op
    reply = await dispatch.perform(http.app.state, record, request)
    answer: dict[str, Any] = {"ok": True, "result": reply}
    if unknown:
        answer["warnings"] = [
            f"`{request.op}` has no field {quoted(name)}; it was ignored" for name in unknown[:10]
        ]
    encoded = to_json(answer)
    if isinstance(request, _LONG_READS):
        allowances.of(http).hold(len(encoded))
    return Response(encoded, media_type="application/json")


def schemas() -> dict[str, Any]:
    """The requests, as components of the OpenAPI document."""
    _, found = models_json_schema(
        [(kind, "validation") for kind in ops.OPERATIONS.values()], ref_template=_REFERENCE
    )
    components: dict[str, Any] = found["$defs"]
    for op, kind in ops.OPERATIONS.items():
        schema = components[kind.__name__]
        schema["properties"] = {"op": {"const": op}, **schema["properties"]}
        schema["required"] = ["op", *schema.get("required", [])]
    return components


def _parse(body: bytes, record: call_record.CallRecord) -> tuple[ops.Request[Any], list[str]]:
    json_limits.require_few(body)
    message = bodies.parse_json(body)
    op = message.pop("op", None) if isinstance(message, dict) else None
    if not isinstance(op, str):
        raise Refusal(
            Code.BAD_REQUEST, 'the body must be one JSON object with an "op", such as {"op": "ping"}'
        )
    if op not in ops.OPERATIONS:
        record.set_request(None, {"run": message.get("run")})
        raise Refusal(
            Code.BAD_REQUEST, f"there is no operation {quoted(op)}; choose from {', '.join(ops.OPERATIONS)}"
        )
    kind = ops.OPERATIONS[op]
    try:
        request = kind.model_validate({name: value for name, value in message.items() if value is not None})
    except ValidationError as error:
        record.set_request(
            op, {name: message[name] for name in kind.model_fields if _is_plain(message.get(name))}
        )
        raise errors.invalid(error.errors(include_input=False)) from None
    return request, [name for name in message if name not in kind.model_fields]


def _is_plain(value: object) -> bool:
    """What can be recorded of a malformed request, whose lists may be of any depth and numbers of any size."""
    return isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 2**63)
