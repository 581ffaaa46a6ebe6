"""docs/api.md, from the table of operations and the gateway's routes."""

import enum
import json
import types
import typing
from datetime import date, datetime

from pydantic import BaseModel

from mlproctor import operations as ops
from mlproctor.results import Result
from mlproctor_controller.errors import Code
from mlproctor_controller.schemas.worker import JobCode
from mlproctor_gateway.app import create_app
from mlproctor_gateway.http.errors import INTERNAL_ERROR, STATUSES
from scripts.references.markdown import GENERATED, table

INTRODUCTION = """\
A route needs `Authorization: Bearer TOKEN` unless the [table](#routes) says otherwise. Times are RFC 3339, in UTC.
[Bring your own agent](agents.md) shows the API in use; [Limits](reference/limits.md) has every limit.

## Operations

Send one JSON object to `POST /v1/ops`. Its `op` names the operation. The reply is one of:

```json
{"ok": true, "result": {"protocol": "mleb-ssh-v1", "version": "..."}}
{"ok": false, "error": "what went wrong and what to do", "code": "bad_request"}
```

- Any token may `ping`. An operation on a run needs that run's token, its team's or an operator's.
- A null field counts as absent. An unknown field is ignored, and named in `warnings` beside `result`.
- A number or a boolean may be quoted. `true` and `false` are refused where a number goes.
- A `wait` that runs out is not an error. The reply gives the state so far."""

FILES = """\
### Files

`area` is `data` or `work`, and `path` is percent-encoded UTF-8. `PUT` takes the content as its body, with a length
or chunked, and replies as `write` does. A length over the quota is refused before the body is read. If you send a large
file's hash in `X-Content-SHA256`, with its length, it is stored as it comes, and refused if the hash is wrong.
`GET` gives the whole file's hash in `X-Content-SHA256`. A `Range` that is not one span of the file is ignored: the
status is then 200, not 206."""

ERRORS = {
    Code.BAD_REQUEST: "The JSON, a field or a path is wrong. A wrong HTTP method has this code with status 405.",
    Code.UNAUTHORIZED: "The token is missing, unknown, expired or revoked.",
    Code.FORBIDDEN: "The token lacks the role, the scope or the grant, or the file is read-only.",
    Code.NOT_FOUND: "There is no such run, task, job, file or route. Another team's run gets the same reply.",
    Code.REQUEST_TIMEOUT: "The body stopped, or came too slowly. Nothing changed.",
    Code.CONFLICT: "The `request_id` or id was used for a different request, or the state does not allow this.",
    Code.TOO_LARGE: "A body, an `argv`, the workspace or the count of jobs would exceed its limit.",
    Code.RATE_LIMITED: "The caller is over its allowance, or the run has too many jobs queued. See `Retry-After`.",
    Code.NO_CAPACITY: "The pool has no available worker, or no room for a run. No clock was started.",
    Code.RUN_CLOSED: "The run was finished or cancelled, or its deadline has passed. It can still be read.",
    Code.NO_ARTIFACT: "The artifact is missing, or is not a regular file. No slot was used.",
    Code.NO_SUBMISSIONS_LEFT: "Every submission slot is used.",
    Code.GPU_UNAVAILABLE: "The budget has no GPU time left, or the pool has no GPU.",
    Code.PLATFORM_UNAVAILABLE: "The task's platform or runtime is not available. No clock was started.",
    Code.LEASE_LOST: "A worker no longer holds the job.",
    Code.UNAVAILABLE: "The service is starting or stopping, or its storage or checker failed. Try again.",
    Code.FREED: "The file was freed after its run finished. The message says when.",
    Code.STORAGE_FULL: "The service's own disk is full.",
}

JOB_CODES = {
    JobCode.PROGRAM_NOT_FOUND: "`argv[0]` is not a program that the runtime can start.",
    JobCode.TIME_LIMIT: "It reached its time limit, `seconds`.",
    JobCode.MEMORY_LIMIT: "It reached the memory limit.",
    JobCode.DISK_LIMIT: "`/work` or `/tmp` passed its limit of bytes or files; `skipped` names what was dropped.",
    JobCode.GPU_UNAVAILABLE: "The run's GPU time was spent before its turn.",
    JobCode.DEADLINE: "The run reached its deadline.",
    JobCode.CANCELLED: "It was cancelled, or its run was closed.",
    JobCode.NO_WORKER: "Its run closed while the service kept it waiting for a worker or a GPU.",
    JobCode.WORKER_LOST: "Its worker stopped. Start it again.",
    JobCode.NODE_FAULT: "Its machine failed. Start it again.",
    JobCode.RUNTIME_MISSING: "Its worker no longer has the task's runtime. Start it again.",
    JobCode.CUT_OFF: "A hosted agent failed just after the service dropped its call. The service starts it again.",
    JobCode.NODE_DISK_FULL: "The service's own disk is full.",
}

SCALARS = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    date: "day",
    datetime: "time",
    type(None): "null",
}


def kind_of(annotation, models):
    """A type in words. The models that it mentions are added to `models`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return kind_of(arguments[0], models)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(kind_of(each, models) for each in arguments)
    if origin is list:
        return f"list of {kind_of(arguments[0], models)}"
    if origin is dict:
        return "object"
    if issubclass(annotation, enum.Enum):
        return ", ".join(f"`{member.value}`" for member in annotation)
    if issubclass(annotation, BaseModel):
        if annotation not in models:
            models.append(annotation)
        return f"[{annotation.__name__}](#{annotation.__name__.lower()})"
    return SCALARS[annotation]


def operation(request, models):
    def default(field):
        if field.is_required():
            return "required"
        return "" if field.default is None else f"`{json.dumps(field.default)}`"

    rows = [
        (
            f"`{name}`",
            kind_of(field.annotation, models).removesuffix(" or null"),
            default(field),
            field.description,
        )
        for name, field in request.model_fields.items()
    ]
    yield f"### `{request.op}`"
    yield f"{request.__doc__} Result: {kind_of(request.reply, models)}."
    if rows:
        yield table(["Field", "Type", "Default", "Meaning"], rows)


def routes():
    for path, methods in create_app(None, lambda: True).openapi()["paths"].items():
        for method, route in methods.items():
            yield (
                f"`{method.upper()} {path}`",
                ", ".join(route.get("x-roles", ["no token"])),
                route["description"],
            )


def sections():
    models = []
    yield "# Operations and routes"
    yield GENERATED
    yield INTRODUCTION
    for request in ops.OPERATIONS.values():
        yield from operation(request, models)
    yield "## Errors"
    yield "`code` is stable; the wording of `error` is not. A refusal changes nothing."
    errors = [(f"`{code}`", STATUSES[code], ERRORS[code]) for code in sorted(Code, key=STATUSES.get)]
    errors.append((f"`{INTERNAL_ERROR}`", 500, "A fault in the service. Its log has the cause."))
    yield table(["Code", "Status", "Meaning"], errors)
    yield "## Job codes"
    yield "A job that ended by itself has a null `code`. Any other has one of these, and `error` explains it."
    yield table(
        ["Code", "State", "Meaning"], [(f"`{code}`", f"`{code.state}`", JOB_CODES[code]) for code in JobCode]
    )
    yield "## Routes"
    yield (
        "A team reaches only its own runs, and a run's token only its run. Errors have the form above; other replies\n"
        f"are plain JSON. `result`, `cancel` and `retry` give a {kind_of(Result, models)}.\n"
        "`GET /openapi.json` has the other bodies, and each route's roles as `x-roles`."
    )
    yield table(["Route", "Roles", "Does"], routes())
    yield FILES
    yield "## Objects"
    for model in models:  # it grows as they mention others
        yield f"### {model.__name__}"
        if model.__doc__:
            yield model.__doc__
        fields = model.model_fields.items()
        yield table(
            ["Field", "Type"], [(f"`{name}`", kind_of(field.annotation, models)) for name, field in fields]
        )
