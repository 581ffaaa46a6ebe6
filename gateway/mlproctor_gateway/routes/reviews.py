"""Manuscripts, their reviews and their claims."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Annotated, TypeVar

from fastapi import Path, Request, Response

from mlproctor._admin.reviews import Assignment, Enrolled, Selected
from mlproctor_controller.reviews import blind, claim_check, enrolment, records, report
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.dashboard.manuscripts import readable
from mlproctor_gateway.http import auth
from mlproctor_gateway.http.auth import TheCaller, TheController
from mlproctor_gateway.http.turns import Turns
from mlproctor_scoring.manuscripts.claims import Claims
from mlproctor_scoring.manuscripts.records import (
    AutomatedReview,
    BlindManuscript,
    Intervention,
    Ruling,
    StoredIntervention,
    StoredReview,
    StoredRuling,
)
from mlproctor_scoring.manuscripts.report import ReviewReport
from mlproctor_scoring.manuscripts.reviews import Review

reviewers = auth.router(Role.REVIEWER)
readers = auth.router(Role.TEAM, Role.AUDITOR)
owners = auth.router(Role.TEAM)
operators = auth.router()
ROUTERS = [reviewers, readers, owners, operators]

T = TypeVar("T")
Number = Annotated[int, Path(ge=0, le=10**12)]


@operators.post("/v1/manuscripts")
def enrol_manuscripts(selected: Selected, controller: TheController, caller: TheCaller) -> list[Enrolled]:
    """Make the manuscripts of a run, a task or an experiment available to reviewers, each under a random number."""
    with controller.write() as tx:
        selection = enrolment.select(tx, caller, selected.run, selected.task, selected.experiment)
        numbers = {each.run_id: each.number for each in enrolment.enrol(tx, caller, selection)}
        return [Enrolled(run=run.id, number=numbers.get(run.id)) for run in selection.runs]


@reviewers.get("/v1/manuscripts")
def list_manuscripts(controller: TheController, caller: TheCaller) -> list[Assignment]:
    """List the manuscripts under review, by number, and whether this reviewer has reviewed each."""
    with controller.read() as tx:
        return blind.listing(tx, caller)


@reviewers.get("/v1/manuscripts/{number}")
async def read_manuscript(
    number: Number, http: Request, controller: TheController, caller: TheCaller
) -> BlindManuscript:
    """Read a manuscript's text, brief and rubric, with nothing that says whose it is."""
    return await _as_a_check(http, partial(blind.view, controller, caller, number))


@reviewers.get("/v1/manuscripts/{number}/archive", response_class=Response)
async def download_manuscript(
    number: Number, http: Request, controller: TheController, caller: TheCaller
) -> Response:
    """Download the paper and its code as a zip, without the files' metadata and their makers' names."""
    content = await _as_a_check(http, partial(blind.archive, controller, caller, number))
    headers = {
        "Content-Disposition": f'attachment; filename="manuscript-{number}.zip"',
        "X-Content-SHA256": hashlib.sha256(content).hexdigest(),
        "X-Content-Type-Options": "nosniff",
    }
    return Response(content, headers=headers, media_type="application/zip")


@reviewers.post("/v1/manuscripts/{number}/reviews")
def add_review(number: Number, review: Review, controller: TheController, caller: TheCaller) -> StoredReview:
    """Give this reviewer's one review of a manuscript. An operator cannot, because operators can see the authors."""
    with controller.write() as tx:
        return records.add_review(tx, caller, number, review)


@operators.post("/v1/manuscripts/{number}/automated-reviews")
def add_automated_review(
    number: Number, made: AutomatedReview, controller: TheController, caller: TheCaller
) -> StoredReview:
    """Store a model's one review of a manuscript, labelled as automated. The service does not write it."""
    with controller.write() as tx:
        return records.add_review(tx, caller, number, made.review, made.automation)


@operators.post("/v1/manuscripts/{number}/decision")
def decide_manuscript(
    number: Number, ruling: Ruling, controller: TheController, caller: TheCaller
) -> StoredRuling:
    """Accept or reject a reviewed manuscript."""
    with controller.write() as tx:
        return records.decide(tx, caller, number, ruling)


@readers.get("/v1/manuscript-report")
async def read_manuscript_report(
    http: Request,
    controller: TheController,
    caller: TheCaller,
    run: str | None = None,
    task: str | None = None,
    experiment: str | None = None,
    claims: bool = True,
) -> ReviewReport:
    """Report on the manuscripts of one `run`, `task` or `experiment`: their stages, reviews, agreement and effort."""
    return await _as_a_check(
        http, partial(report.report, controller, caller, run, task, experiment, claims=claims)
    )


@readers.get("/v1/runs/{run}/claims")
async def read_claims(run: str, http: Request, controller: TheController, caller: TheCaller) -> Claims:
    """Trace each result figure in a run's manuscript and `SUMMARY.md` to the job that printed it."""
    return await _as_a_check(http, partial(claim_check.check, controller, caller, run))


@owners.post("/v1/runs/{run}/interventions")
def add_intervention(
    run: str, intervention: Intervention, controller: TheController, caller: TheCaller
) -> StoredIntervention:
    """Record help that a person gave to a run: its kind, a note and the minutes that it took."""
    with controller.write() as tx:
        return records.intervene(tx, caller, run, intervention)


@readers.get("/v1/runs/{run}/interventions")
def list_interventions(run: str, controller: TheController, caller: TheCaller) -> list[StoredIntervention]:
    """List a run's human interventions, oldest first."""
    with controller.read() as tx:
        return records.interventions_in(tx, run_lookup.find(tx, caller, run))


async def _as_a_check(http: Request, work: Callable[[], T]) -> T:
    """Reading a paper starts a child process, so it queues with the other checks and leaves threads free."""
    checkers: Turns = http.app.state.checkers
    return await checkers.take(http.state.caller, partial(readable, work))
