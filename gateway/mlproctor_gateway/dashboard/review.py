"""The blind review of manuscripts."""

import re
from collections.abc import Mapping

from pydantic import ValidationError
from starlette.responses import Response

from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.reviews import blind, records
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.views.paging import sliced
from mlproctor_gateway.dashboard.manuscripts import readable
from mlproctor_gateway.dashboard.routing import Pages
from mlproctor_gateway.dashboard.visit import Visit, attachment, redirect
from mlproctor_gateway.http import errors
from mlproctor_scoring.manuscripts.reviews import Review

pages = Pages()

_REVIEWERS = (Role.REVIEWER,)
_TEXTS = ("summary", "strengths", "weaknesses", "questions")


@pages.get("/review", _REVIEWERS)
def listing(visit: Visit) -> Response:
    with visit.controller.read() as tx:
        found = sorted(blind.listing(tx, visit.caller), key=lambda each: each.reviewed)
    waiting = sum(not each.reviewed for each in found)
    return visit.show("reviews.html", page=sliced(found, visit.number()), waiting=waiting)


@pages.get("/review/{number}", _REVIEWERS, heavy=True)
def form(visit: Visit) -> Response:
    return _shown(visit, 200, None)


def _shown(visit: Visit, status: int, problem: str | None) -> Response:
    paper = readable(lambda: blind.view(visit.controller, visit.caller, _number(visit)))
    return visit.show("review.html", status, paper=paper, problem=problem, typed=visit.typed())


@pages.post("/review/{number}", _REVIEWERS, heavy=True, again=_shown)
def submit(visit: Visit) -> Response:
    review = _review(visit.form)
    with visit.controller.write() as tx:
        records.add_review(tx, visit.caller, _number(visit), review)
    return redirect(f"/review/{_number(visit)}")


@pages.get("/review/{number}/archive", _REVIEWERS, heavy=True)
def archive(visit: Visit) -> Response:
    content = readable(lambda: blind.archive(visit.controller, visit.caller, _number(visit)))
    return Response(content, 200, attachment(f"manuscript-{_number(visit)}.zip"), "application/zip")


def _number(visit: Visit) -> int:
    return visit.number("number") or 0


def _review(form: Mapping[str, str]) -> Review:
    minutes = form.get("minutes", "").strip()
    if minutes and not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,2})?", minutes):
        raise Refusal(Code.BAD_REQUEST, "give the minutes as a number, such as 45")
    if "decision" not in form:
        raise Refusal(Code.BAD_REQUEST, "choose accept or reject")
    given = {
        "scores": {
            name.removeprefix("score."): int(value)
            for name, value in form.items()
            if name.startswith("score.") and re.fullmatch(r"-?[0-9]{1,3}", value)
        },
        "decision": form["decision"],
        # A browser sends each line break as two characters, and counts it as one.
        **{name: form.get(name, "").replace("\r\n", "\n") for name in _TEXTS},
        "unsupported_claims": {"yes": True, "no": False}.get(form.get("unsupported_claims", "")),
        "minutes": float(minutes) if minutes else None,
    }
    try:
        return Review.model_validate(given)
    except ValidationError as error:
        raise errors.invalid(error.errors()) from None
