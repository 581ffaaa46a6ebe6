"""Searching the record, and reading and checking receipts."""

import json

from starlette.responses import JSONResponse, Response

from mlproctor_controller import limits
from mlproctor_controller.audit import receipts
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.views import search
from mlproctor_gateway.dashboard import evidence
from mlproctor_gateway.dashboard.evidence import Verification
from mlproctor_gateway.dashboard.routing import ANYONE, Pages
from mlproctor_gateway.dashboard.visit import Visit, attachment
from mlproctor_gateway.http import json_limits
from mlproctor_scoring.documents import parse_json
from mlproctor_scoring.errors import ScoringError

pages = Pages()

UPLOAD_BYTES = 16 * limits.MIB
_MOST_KEYS, _MOST_VALUES = 100, 1_000_000


@pages.get("/audit/verify", ANYONE)  # where a browser is left after a check
@pages.get("/audit", ANYONE)
def front(visit: Visit, status: int = 200, problem: str | None = None) -> Response:
    if len(text := visit.query("q")) > 200:
        raise Refusal(
            Code.BAD_REQUEST, "the search is over 200 characters; search for one id or hash at a time"
        )
    with visit.controller.read() as tx:
        matches = search.runs(tx, visit.reader, text, visit.query("kind"), visit.number()) if text else []
        named = search.experiments(tx, visit.reader, text, visit.number("before")) if text else None
        logged = search.entry(tx, visit.reader, text)
        size = log_entries.size(tx)
    key = evidence.own_keys(visit.controller)[-1]
    return visit.show(
        "audit.html",
        status,
        problem=problem,
        text=text,
        matches=matches,
        named=named,
        logged=logged,
        size=size,
        key=key,
    )


@pages.get("/audit/log", (Role.AUDITOR,))
def entries(visit: Visit) -> Response:
    with visit.controller.read() as tx:
        page = search.latest_entries(tx, visit.number())
    return visit.show("log.html", page=page.map(lambda row: (row.position, json.loads(row.entry))))


@pages.post("/audit/verify", ANYONE, heavy=True, body_bytes=UPLOAD_BYTES, again=front)
def verify(visit: Visit) -> Response:
    given = visit.form.get("key", "").split()[:_MOST_KEYS]
    if json_limits.count_values(content := visit.files.get("file", b"")) > _MOST_VALUES:
        raise Refusal(Code.TOO_LARGE, f"the file holds over {_MOST_VALUES:,} values; use `proctor verify`")
    try:
        document = parse_json(content)
    except ScoringError as error:
        verdict = Verification(None, [f"the file {error}"])
    else:
        verdict = evidence.verdict(visit.controller, visit.reader, document, given)
    return visit.show("verified.html", 200 if verdict.found else 422, verdict=verdict, own_key=not given)


@pages.get("/receipts/{run}", ANYONE)
def receipt(visit: Visit) -> Response:
    checked = evidence.of_run(visit.controller, visit.reader, visit.part("run"), visit.number("index"))
    return visit.show("receipt.html", **vars(checked))


@pages.get("/receipts/{run}/download", ANYONE)
def receipt_file(visit: Visit) -> Response:
    document = receipts.receipt(visit.controller, visit.reader, visit.part("run"), visit.number("index"))
    return JSONResponse(document, 200, attachment(f"{document['entry']['run']}.json"))
