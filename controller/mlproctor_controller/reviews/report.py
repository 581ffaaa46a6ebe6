"""The report on manuscripts: one run's, a task's or an experiment's."""

from collections import Counter
from collections.abc import Iterable

from mlproctor.operations import RunState
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.evaluations import submissions
from mlproctor_controller.results import compute
from mlproctor_controller.reviews import claim_check, enrolment, records
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Role, Run
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.trajectories import usage
from mlproctor_scoring.aggregate import RunStatus
from mlproctor_scoring.manuscripts import agreement
from mlproctor_scoring.manuscripts.records import StoredReview
from mlproctor_scoring.manuscripts.report import (
    ClaimCounts,
    Comparison,
    Effort,
    Funnel,
    ManuscriptReport,
    Panel,
    ReviewReport,
    Stage,
)
from mlproctor_scoring.manuscripts.reviews import Decision, ReviewKind
from mlproctor_scoring.manuscripts.rules import Rubric


def report(
    controller: Controller,
    caller: Caller,
    run: str | None = None,
    task: str | None = None,
    experiment: str | None = None,
    *,
    claims: bool = True,
) -> ReviewReport:
    by_rubric: dict[Rubric, list[ManuscriptReport]] = {}
    rows = []
    with controller.read() as tx:
        selection = enrolment.select(tx, caller, run, task, experiment)
        for each in selection.runs:
            rows.append(_row(tx, caller, each))
            by_rubric.setdefault(enrolment.rules(tx, each).rubric, []).append(rows[-1])
    for row in rows:
        if not (claims and row.artifact_sha256):
            continue
        for document in claim_check.check(controller, caller, row.run).documents:
            if document.name != claim_check.SUMMARY:
                row.claims = ClaimCounts(traced=document.traced, weak=document.weak, missing=document.missing)
    totals = {name: round(sum(getattr(row.effort, name) for row in rows), 9) for name in Effort.model_fields}
    return ReviewReport(
        funnel=_funnel(rows, selection),
        agreement=[comparison for group in by_rubric.values() for comparison in _comparisons(group)],
        effort=Effort.model_validate(totals),
        intervention_kinds=Counter(each.kind for row in rows for each in row.interventions),
        manuscripts=rows,
    )


def _row(tx: Transaction, caller: Caller, run: Run) -> ManuscriptReport:
    manuscript, result = enrolment.of_run(tx, run), compute.current(tx, run)
    reviews = records.reviews_of(tx, manuscript.number) if manuscript else []
    human = [each for each in reviews if each.kind is ReviewKind.HUMAN]
    if caller.role is Role.TEAM:
        human = [each.model_copy(update={"reviewer": f"reviewer {at}"}) for at, each in enumerate(human, 1)]
    automations = [each.automation for each in reviews if each.automation]
    sha256 = manuscript.artifact_sha256 if manuscript else enrolment.passed(tx, run)
    interventions, said = records.interventions_in(tx, run), usage.totals(tx, run)
    spent = result.resources.model_dump(include=set(Effort.model_fields)) if result else {}
    metered = result and result.model_usage
    if reviews:
        stage = Stage.REVIEWED
    elif result is None or run.state is not RunState.FINISHED:
        stage = Stage.PENDING
    elif sha256:
        stage = Stage.PASSED
    else:
        stages = {RunStatus.INVALID_SUBMISSION: Stage.DESK_REJECTED, RunStatus.INFRA_FAILURE: Stage.PENDING}
        stage = stages.get(result.status, Stage.FAILED)
    return ManuscriptReport(
        run=run.id,
        task=run.task_id,
        team=run.team,
        model=run.model,
        seed=run.seed,
        number=manuscript.number if manuscript else None,
        artifact_sha256=sha256,
        stage=stage,
        desk_problems=[]
        if sha256
        else [problem for each in submissions.of_run(tx, run) for problem in each.problems],
        human=_panel(human),
        automated=_panel([each for each in reviews if each.automation]),
        ruling=records.ruling_on(tx, manuscript.number) if manuscript else None,
        interventions=interventions,
        effort=Effort(
            **spent,
            cost_usd=said.cost_usd,
            prompt_tokens=said.prompt_tokens,
            completion_tokens=said.completion_tokens,
            metered_tokens=metered.input_tokens + metered.output_tokens if metered else 0,
            metered_cost_usd=float(metered.cost or 0) if metered else 0,
            interventions=len(interventions),
            intervention_minutes=sum(each.minutes for each in interventions),
            human_review_minutes=sum(each.review.minutes or 0 for each in human),
            automated_review_tokens=sum(each.prompt_tokens + each.completion_tokens for each in automations),
            automated_review_cost_usd=sum(each.cost_usd or 0 for each in automations),
        ),
    )


def _panel(stored: list[StoredReview]) -> Panel:
    reviews = [each.review for each in stored]
    return Panel(reviews=stored, means=agreement.means(reviews), majority=agreement.majority(reviews))


def _funnel(rows: list[ManuscriptReport], selection: enrolment.Selection) -> Funnel:
    stages = Counter(row.stage for row in rows)
    stages[Stage.FAILED if selection.closed else Stage.PENDING] += selection.unstarted
    decisions = [row.ruling.decision for row in rows if row.ruling]
    accepted = decisions.count(Decision.ACCEPT)
    return Funnel(
        planned=stages.total(),
        pending=stages[Stage.PENDING],
        failed=stages[Stage.FAILED],
        manuscripts=stages[Stage.DESK_REJECTED] + stages[Stage.PASSED] + stages[Stage.REVIEWED],
        desk_rejected=stages[Stage.DESK_REJECTED],
        reviewed=stages[Stage.REVIEWED],
        decided=len(decisions),
        accepted=accepted,
        acceptance_rate=accepted / stages[Stage.REVIEWED] if decisions else None,
        accepted_by_humans=sum(row.human.majority is Decision.ACCEPT for row in rows),
        accepted_by_models=sum(row.automated.majority is Decision.ACCEPT for row in rows),
    )


def _comparisons(rows: list[ManuscriptReport]) -> Iterable[Comparison]:
    models = sorted({each.reviewer for row in rows for each in row.automated.reviews})
    for model in [None, *models] if len(models) > 1 else models:
        panels = [
            (
                [each.review for each in row.human.reviews],
                [each.review for each in row.automated.reviews if model in (None, each.reviewer)],
            )
            for row in rows
        ]
        if (found := agreement.between(panels)).manuscripts:
            yield Comparison(**dict(found), tasks=sorted({row.task for row in rows}), model=model)
