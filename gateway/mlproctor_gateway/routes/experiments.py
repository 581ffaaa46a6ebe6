"""Declaring, following, closing and exporting experiments."""

import json
from datetime import datetime
from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import JSONResponse

from mlproctor._admin.experiments import (
    Abandonment,
    Attempt,
    Cell,
    Declaration,
    ExperimentDetail,
    ExperimentSummary,
    Opening,
    Plan,
    Progress,
    Resumption,
)
from mlproctor._admin.runs import Attempts
from mlproctor.results import Agent
from mlproctor_controller.audit import opening, receipts, visibility
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.experiments import attempts, declarations, plans, totals
from mlproctor_controller.experiments import statistics as experiment_statistics
from mlproctor_controller.hosting import checks
from mlproctor_controller.lifecycle import begin, hosted_experiments, launches
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.results import compute
from mlproctor_controller.runs import descriptions
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.storage.tables import Experiment, ExperimentState, HostedExperiment, Role, Run
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_gateway.http import auth
from mlproctor_gateway.http.auth import AnyCaller, TheCaller, TheController
from mlproctor_scoring.audit.entries import Totalled
from mlproctor_scoring.audit.report import ExperimentReport, report
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.stats.experiments import Observations, pool, statistics

public = auth.public_router()
readers = auth.router(Role.TEAM, Role.AUDITOR)
owners = auth.router(Role.TEAM)
operators = auth.router()
ROUTERS = [owners, readers, operators, public]


@owners.post("/v1/experiment-plans")
def plan_declaration(declaration: Declaration, controller: TheController, caller: TheCaller) -> Plan:
    """Show what an experiment would spend, and what blocks it. Nothing is stored."""
    with controller.read() as tx:
        return plans.for_declaration(tx, caller, declaration)


@owners.post("/v1/experiments")
def declare(declaration: Declaration, controller: TheController, caller: TheCaller) -> ExperimentDetail:
    """Declare a system, tasks and seeds, before any run. Repeating it under its `id` is safe.

    With `hosting`, the service then works through the experiment and closes it.
    """
    for task in dict.fromkeys(declaration.tasks if declaration.hosting else ()):
        begin.index_papers(controller, caller, task)
    with controller.write() as tx:
        return _detail(tx, declarations.declare(tx, caller, declaration))


@readers.get("/v1/experiments")
def list_experiments(
    controller: TheController,
    caller: TheCaller,
    before: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> list[ExperimentSummary]:
    """List experiments, newest first, including abandoned ones. For the next page, give the last id as `before`."""
    with controller.read() as tx:
        return [_summary(tx, each) for each in declarations.listing(tx, caller, before, limit)]


@readers.get("/v1/experiments/{experiment}")
def read_experiment(experiment: str, controller: TheController, caller: TheCaller) -> ExperimentDetail:
    """Read an experiment, with every attempt at each task and seed."""
    with controller.read() as tx:
        return _detail(tx, declarations.find(tx, caller, experiment))


@readers.get("/v1/experiments/{experiment}/plan")
def plan_remainder(experiment: str, controller: TheController, caller: TheCaller) -> Plan:
    """Show what the experiment's remaining runs would spend, and what blocks them."""
    with controller.read() as tx:
        return declarations.remaining_plan(tx, caller, declarations.find(tx, caller, experiment))


@owners.post("/v1/experiments/{experiment}/close")
def close(experiment: str, controller: TheController, caller: TheCaller) -> ExperimentDetail:
    """Close an experiment, which makes its totals final.

    Runs that never started count as zero. It cannot be closed while a run is live or needs a rerun or a retry.
    """
    with controller.write() as tx:
        found = declarations.find(tx, caller, experiment, lock=True)
        totals.close(tx, caller, found)
        return _detail(tx, found)


@owners.post("/v1/experiments/{experiment}/abandon")
def abandon(
    experiment: str, request: Abandonment, controller: TheController, caller: TheCaller
) -> ExperimentDetail:
    """Abandon an experiment. It stays listed."""
    with controller.write() as tx:
        found = declarations.find(tx, caller, experiment, lock=True)
        hosted_experiments.abandon(tx, caller, found, request.reason)
        return _detail(tx, found)


@owners.post("/v1/experiments/{experiment}/resume")
def resume(
    experiment: str, request: Resumption, controller: TheController, caller: TheCaller
) -> ExperimentDetail:
    """Retry the runs of a hosted experiment that the service had given up on."""
    with controller.write() as tx:
        found = declarations.find(tx, caller, experiment, lock=True)
        hosted_experiments.resume(tx, caller, found, request.parallel)
        return _detail(tx, found)


@operators.post("/v1/experiments/{experiment}/release")
def release(experiment: str, controller: TheController, caller: TheCaller) -> ExperimentDetail:
    """Make a closed experiment's report, bundle and receipts public."""
    with controller.write() as tx:
        found = declarations.find(tx, caller, experiment, lock=True)
        visibility.release_experiment(tx, caller, found)
        return _detail(tx, found)


@operators.post("/v1/experiments/{experiment}/opening")
def open_labels(experiment: str, controller: TheController, caller: TheCaller) -> Opening:
    """Log that a closed experiment's retired labels are opened, and grant their download from the grader."""
    with controller.write() as tx:
        return opening.open_labels(tx, caller, experiment)


@public.get("/v1/experiments/{experiment}/report")
def read_report(
    experiment: str, controller: TheController, caller: AnyCaller, control: str | None = None
) -> ExperimentReport:
    """Read the totals, intervals, coverage and conditions.

    The experiment's team and auditors can read them, and anyone can once it is released.
    `control` is another experiment, whose runs are the baseline of the benchmarks' statistics.
    """
    with controller.read() as tx:
        found = visibility.experiment(tx, caller, experiment)
        experiment_log, history = totals.experiment_log(tx, found), totals.history(tx, found)
        other = None if control is None else visibility.experiment(tx, caller, control)
        against = experiment_statistics.of(tx, other, with_actions=False) if other else None
        own = experiment_statistics.of(tx, found) if other else experiment_statistics.for_itself(tx, found)
    try:
        benchmarks = own and statistics(pool([own], against))
    except ScoringError as error:
        raise Refusal(Code.BAD_REQUEST, str(error)) from None
    made = report(experiment_log, found.state.value, list(history.values()))
    return made.model_copy(update={"benchmarks": benchmarks})


@public.get("/v1/experiments/{experiment}/observations")
def read_observations(experiment: str, controller: TheController, caller: AnyCaller) -> Observations:
    """Read the raw scores, constants and counts of actions behind the benchmarks' statistics.

    Whoever can read the report can read these.
    """
    with controller.read() as tx:
        return experiment_statistics.of(tx, visibility.experiment(tx, caller, experiment))


@owners.post("/v1/experiments/{experiment}/attempts")
def score_attempts(experiment: str, controller: TheController, caller: TheCaller) -> Progress:
    """Score the unsubmitted artifacts of an experiment that has ended. Repeating it is safe."""
    with controller.read() as tx:
        wanted = attempts.runs_to_score(tx, declarations.find(tx, caller, experiment))
    for run in wanted:  # One by one, so that a large experiment does not hold the log's lock.
        with controller.write() as tx:
            attempts.request(tx, caller, run_lookup.lock(tx, run))
    return read_attempts(experiment, controller, caller)


@readers.get("/v1/experiments/{experiment}/attempts")
def read_attempts(experiment: str, controller: TheController, caller: TheCaller) -> Progress:
    """Count the versions of the runs' artifacts in each state."""
    with controller.read() as tx:
        return attempts.progress(tx, declarations.find(tx, caller, experiment))


@owners.post("/v1/runs/{run}/attempts")
def score_run_attempts(run: str, controller: TheController, caller: TheCaller) -> Attempts:
    """Score a finished offline run's unsubmitted artifacts. Later results count each as test feedback."""
    with controller.write() as tx:
        found = run_lookup.find(tx, caller, run, lock=True)
        attempts.request(tx, caller, found)
        return attempts.view(tx, found)


@readers.get("/v1/runs/{run}/attempts")
def read_run_attempts(run: str, controller: TheController, caller: TheCaller) -> Attempts:
    """List each version of a finished run's artifact, with its raw score if it has one."""
    with controller.read() as tx:
        return attempts.view(tx, run_lookup.find(tx, caller, run))


@public.get("/v1/experiments/{experiment}/bundle")
def read_bundle(experiment: str, controller: TheController, caller: AnyCaller) -> Response:
    """Get all that is needed to verify a closed experiment offline. Whoever can read the report can read this."""
    return JSONResponse(receipts.bundle(controller, caller, experiment))


def _summary(tx: Transaction, experiment: Experiment) -> ExperimentSummary:
    declared = declarations.declared(tx, experiment)
    position = experiment.totals_position
    overall = None if position is None else log_entries.read(tx, Totalled, position).totals.overall
    return ExperimentSummary(
        id=experiment.id,
        team=declared.team,
        system=declared.system_id,
        profile=json.loads(experiment.profile),
        state=experiment.state,
        track=declared.track,
        protocol_sha256=declared.protocol_sha256,
        tasks=[task.id for task in declared.tasks],
        seeds=declared.seeds,
        declared_at=datetime.fromisoformat(declared.at),
        ended_at=experiment.ended_at,
        reason=experiment.reason,
        released=experiment.released,
        overall=None if overall is None else float(overall),
    )


def _detail(tx: Transaction, experiment: Experiment) -> ExperimentDetail:
    row, hosted = tx.session.get(HostedExperiment, experiment.id), declarations.hosted_agent(tx, experiment)
    progress = hosted_experiments.Progress()
    if row and experiment.state is ExperimentState.OPEN:
        progress = hosted_experiments.progress(tx, experiment, row)
    reasons = launches.waiting_for(tx, list(progress.waiting.values()))
    waiting_for = {key: reasons[launch] for key, launch in progress.waiting.items()}
    cells = [
        Cell(
            task=cell.version.task_id,
            seed=cell.seed,
            state=cell.state(tx),
            runs=[_attempt(tx, run) for run in cell.attempts],
            waiting_for=waiting_for.get((cell.version.task_id, cell.seed)),
            given_up=progress.given_up.get((cell.version.task_id, cell.seed)),
        )
        for cell in declarations.cells(tx, experiment)
    ]
    first = declarations.first_with_agent(tx, experiment)
    agent = Agent(**descriptions.agent(first)) if first else None
    return ExperimentDetail(
        **dict(_summary(tx, experiment)),
        cells=cells,
        agent=agent,
        hosting=hosted and checks.asked_for(hosted),
        parallel=row and row.parallel,
        stuck=progress.stuck,
    )


def _attempt(tx: Transaction, run: Run) -> Attempt:
    result = compute.current(tx, run)
    return Attempt(
        run=run.id,
        experiment_attempt=run.experiment_attempt,
        state=run_state.phase(run, tx.now)[0],
        status=result.status if result else None,
        raw_score=result.raw_score if result else None,
        score=float(result.score) if result and result.score else None,
    )
