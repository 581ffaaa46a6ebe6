"""An experiment's report: its totals, how sure they are, and the conditions under which they were earned."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import mean
from typing import TypeVar

from pydantic import BaseModel

from mlproctor_scoring.aggregate import RunStatus
from mlproctor_scoring.audit import intervals
from mlproctor_scoring.audit.entries import (
    HOSTED,
    DeclaredTask,
    Machine,
    ModelLimits,
    NamedRuntime,
    Resulted,
    Totalled,
    Totals,
)
from mlproctor_scoring.audit.experiment_log import AgentUse, ExperimentLog, ModelUse
from mlproctor_scoring.audit.feedback import Feedback, feedback, outside
from mlproctor_scoring.audit.intervals import Interval
from mlproctor_scoring.audit.metered import Metered
from mlproctor_scoring.spec import Tier, Track
from mlproctor_scoring.stats.experiments import Benchmarks
from mlproctor_scoring.wording import counted

CLOSED = "closed"
_T = TypeVar("_T")


class Attempt(BaseModel):
    run: str
    experiment_attempt: int | None
    status: RunStatus
    blame: str | None
    raw_score: str | None
    score: float | None


class Cell(BaseModel):
    task: str
    seed: int
    score: float | None
    """As it is counted: 0 with no finished run; null with no board, or while an `infra_failure` awaits its rerun."""
    attempts: list[Attempt]


class TaskLine(BaseModel):
    id: str
    tier: Tier
    task_sha256: str
    snapshot_sha256: str | None
    mean: float | None
    outside_runs: int
    outside_evaluations: int
    """This task's share of the report's `feedback`."""
    hardware: list[Machine]
    runtimes: list[NamedRuntime] = []


class Coverage(BaseModel):
    """`expected` is `scored + failed + awaiting_rerun + never_started`."""

    expected: int
    scored: int
    failed: int
    awaiting_rerun: int
    never_started: int
    """Until the experiment is closed, this holds the runs that are still live too."""
    reruns: int
    withdrawn_tasks: list[str]


class Failure(BaseModel):
    blame: str | None
    status: RunStatus
    runs: int
    replaced: int
    """How many of those were rerun."""


class Conditions(BaseModel):
    hardware: list[Machine]
    sandboxes: list[str]
    runtimes: list[NamedRuntime]
    unenforced_limits: list[str]
    most_concurrent_jobs: int
    flags: dict[str, int]
    weights: list[str] = []
    """The hash of the set of pretrained weights, if there was one."""


class Resources(BaseModel):
    """Of every finished run, whether it still counts or not."""

    jobs: int
    wall_hours: float
    cpu_hours: float
    gpu_hours: float
    peak_memory_bytes: int


class Gain(BaseModel):
    """In task score, over the standing runs whose first and second submissions were both scored."""

    runs: int
    mean: float | None
    improved: int
    unchanged: int
    worsened: int
    overall_from_first_submissions: float | None
    """The overall score, had every run stopped at its first submission."""


class Amendment(BaseModel):
    at: str
    by: str
    causes: list[int]
    withdrawn_tasks: list[str]
    corrected_tasks: list[str]
    old: Totals
    new: Totals


class ExperimentReport(BaseModel):
    experiment: str
    team: str
    system: str
    models: list[ModelUse]
    mixed_models: bool
    """The runs that count name more than one model or effort, so the score is not that of one system."""
    agent_mode: str
    agents: list[AgentUse]
    mixed_agents: bool
    mixed_modes: bool = False
    """Some of the runs that count are hosted, and others were made external. It is then in no ranking."""
    model_usage: Metered | None = None
    model_limits: ModelLimits | None = None
    profile_manifest_sha256: str
    protocol_sha256: str
    track: Track
    seeds: list[int]
    declared_at: str
    state: str
    provisional: bool
    ranked: bool
    unranked_because: list[str]
    status: str
    overall: float | None
    tier_means: dict[str, float]
    missing_tiers: list[Tier]
    boardless_tasks: list[str]
    """They have no task score, so the overall score, the tiers and the intervals are of the other tasks."""
    task_interval: Interval
    seed_interval: Interval
    coverage: Coverage
    failures: list[Failure]
    conditions: Conditions
    resources: Resources
    feedback: Feedback
    gain: Gain
    tasks: list[TaskLine]
    cells: list[Cell]
    amendments: list[Amendment]
    benchmarks: Benchmarks | None = None
    """From the service, where a task's constants or a control allow any. A bundle does not hold their inputs."""


def report(experiment_log: ExperimentLog, state: str, history: Sequence[Totalled]) -> ExperimentReport:
    """`history` is the closing and then each amendment; it is empty unless the experiment is closed."""
    declared, tasks, figures = experiment_log.declared, experiment_log.tasks(), experiment_log.aggregate()
    standing = list(experiment_log.standing().values())
    cells = {task.id: _cells(experiment_log, task) for task in tasks}
    lines = [_task_line(experiment_log, task, cells[task.id]) for task in tasks]
    coverage = _coverage(experiment_log, [cell for row in cells.values() for cell in row])
    boarded = experiment_log.with_board()
    shares = intervals.weights([task.tier for task in boarded])

    if obstacle := _no_intervals(state, figures["overall"]):
        by_task, by_seed = intervals.OVER_TASKS.without(obstacle), intervals.OVER_SEEDS.without(obstacle)
    else:
        sizes = Counter(task.tier.value for task in boarded)
        by_task = intervals.over_tasks(
            lambda: experiment_log.aggregate(bootstrap=True)["task_bootstrap_95_ci"], sizes
        )
        by_seed = seed_interval([cells[task.id] for task in boarded], shares)

    models, agents = experiment_log.models(), experiment_log.agents()
    unranked = _unranked_because(state, coverage, standing, has_board=bool(boarded))
    return ExperimentReport(
        experiment=declared.experiment,
        team=declared.team,
        system=declared.system_id,
        models=models,
        mixed_models=len(models) > 1,
        agent_mode=experiment_log.agent_mode(),
        agents=agents,
        mixed_agents=len(agents) > 1,
        mixed_modes=experiment_log.mixes_modes(),
        model_usage=experiment_log.model_usage(),
        model_limits=experiment_log.model_limits(),
        profile_manifest_sha256=declared.profile_manifest_sha256,
        protocol_sha256=declared.protocol_sha256,
        track=declared.track,
        seeds=declared.seeds,
        declared_at=declared.at,
        state=state,
        provisional=state != CLOSED,
        ranked=not unranked,
        unranked_because=unranked,
        status=figures["status"],
        overall=figures["overall"],
        tier_means=figures.get("tier_means", {}),
        missing_tiers=[tier for tier in Tier if all(task.tier is not tier for task in boarded)],
        boardless_tasks=experiment_log.boardless(),
        task_interval=by_task,
        seed_interval=by_seed,
        coverage=coverage,
        failures=_failures(experiment_log),
        conditions=_conditions(standing, experiment_log.weights()),
        resources=_resources(experiment_log.results),
        feedback=feedback(experiment_log, history),
        gain=_gain(experiment_log, shares, has_overall=figures["overall"] is not None),
        tasks=lines,
        cells=[cell for row in cells.values() for cell in row],
        amendments=[_amendment(before, after) for before, after in pairwise(history)],
    )


def seed_interval(rows: Sequence[Sequence[Cell]], shares: Sequence[float]) -> Interval:
    if missing := sum(not cell.attempts for row in rows for cell in row):
        return intervals.OVER_SEEDS.without(
            f"{counted(missing, 'run')} never started, and the zero given to such a run does not measure the system"
        )
    return intervals.over_seeds([[cell.score or 0.0 for cell in row] for row in rows], shares)


def _no_intervals(state: str, overall: float | None) -> str | None:
    if state != CLOSED:
        return f"the experiment is {state}, so its figures are provisional"
    return "there is no overall score" if overall is None else None


def _unranked_because(
    state: str, coverage: Coverage, standing: Sequence[Resulted], *, has_board: bool
) -> list[str]:
    unisolated = sum("unisolated" in result.flags for result in standing)
    external = sum(result.agent.mode != HOSTED for result in standing)
    reasons = {
        f"it is {state}, not closed": state != CLOSED,
        "all its tasks were withdrawn": not coverage.expected,
        "none of its tasks has a reference board": coverage.expected and not has_board,
        f"{counted(coverage.awaiting_rerun, 'run')} must be rerun": coverage.awaiting_rerun,
        f"{counted(unisolated, 'run')} had no sandbox": unisolated,
        f"it mixes hosted runs with {counted(external, 'external run')}": 0 < external < len(standing),
    }
    return [reason for reason, holds in reasons.items() if holds]


def _cells(experiment_log: ExperimentLog, task: DeclaredTask) -> list[Cell]:
    attempts: dict[int, list[Attempt]] = {seed: [] for seed in experiment_log.declared.seeds}
    for result in experiment_log.results:
        if result.task == task.id:
            attempts[result.seed].append(Attempt.model_validate(result, from_attributes=True))
    unstarted = 0.0 if experiment_log.snapshots[task.id] else None
    return [
        Cell(task=task.id, seed=seed, score=made[-1].score if made else unstarted, attempts=made)
        for seed, made in attempts.items()
    ]


def _task_line(experiment_log: ExperimentLog, task: DeclaredTask, cells: Sequence[Cell]) -> TaskLine:
    scores = [cell.score for cell in cells if cell.score is not None]
    results = [result for result in experiment_log.results if result.task == task.id]
    standing = {result.seed: result for result in results}.values()
    outside_runs, outside_evaluations = outside(experiment_log, task.id)
    return TaskLine(
        id=task.id,
        tier=task.tier,
        task_sha256=task.task_sha256,
        snapshot_sha256=experiment_log.snapshots[task.id],
        mean=mean(scores) if len(scores) == len(cells) else None,
        outside_runs=outside_runs,
        outside_evaluations=outside_evaluations,
        hardware=_distinct(machine for result in standing for machine in result.hardware),
        runtimes=_distinct(runtime for result in standing for runtime in result.runtimes),
    )


def _coverage(experiment_log: ExperimentLog, cells: Sequence[Cell]) -> Coverage:
    ends = Counter(cell.attempts[-1].status for cell in cells if cell.attempts)
    return Coverage(
        expected=len(cells),
        scored=ends[RunStatus.OK],
        failed=ends.total() - ends[RunStatus.OK] - ends[RunStatus.INFRA_FAILURE],
        awaiting_rerun=ends[RunStatus.INFRA_FAILURE],
        never_started=len(cells) - ends.total(),
        reruns=sum(len(cell.attempts[1:]) for cell in cells),
        withdrawn_tasks=sorted(experiment_log.withdrawn),
    )


def _failures(experiment_log: ExperimentLog) -> list[Failure]:
    results = experiment_log.results
    failed = Counter((result.blame, result.status) for result in results if result.status is not RunStatus.OK)
    replaced = Counter((result.blame, result.status) for result in experiment_log.replaced())
    return [
        Failure(blame=blame, status=status, runs=runs, replaced=replaced[blame, status])
        for (blame, status), runs in failed.most_common()
    ]


def _conditions(standing: Sequence[Resulted], weights: list[str]) -> Conditions:
    return Conditions(
        hardware=_distinct(machine for result in standing for machine in result.hardware),
        sandboxes=sorted({name for result in standing for name in result.sandboxes}),
        runtimes=_distinct(runtime for result in standing for runtime in result.runtimes),
        unenforced_limits=sorted({name for result in standing for name in result.unenforced_limits}),
        most_concurrent_jobs=max((result.most_concurrent_jobs for result in standing), default=0),
        flags=Counter(flag for result in standing for flag in result.flags),
        weights=weights,
    )


def _distinct(items: Iterable[_T]) -> list[_T]:
    # Not a set: a later release's extra fields may be unhashable.
    return list({repr(item): item for item in items}.values())


def _resources(results: Sequence[Resulted]) -> Resources:
    spent = [result.resources for result in results]
    return Resources(
        jobs=sum(each.jobs for each in spent),
        wall_hours=sum(float(each.wall_seconds) for each in spent) / 3600,
        cpu_hours=sum(float(each.cpu_seconds) for each in spent) / 3600,
        gpu_hours=sum(float(each.gpu_seconds) for each in spent) / 3600,
        peak_memory_bytes=max((each.peak_memory_bytes for each in spent), default=0),
    )


def _gain(experiment_log: ExperimentLog, shares: Sequence[float], *, has_overall: bool) -> Gain:
    share_of = dict(zip((task.id for task in experiment_log.with_board()), shares, strict=True))
    steps, from_first = [], 0.0
    for result in experiment_log.standing().values():
        scores = {each.slot: float(each.score) for each in result.evaluations if each.score is not None}
        if result.status is RunStatus.OK and 1 in scores:
            from_first += share_of[result.task] * scores[1] / len(experiment_log.declared.seeds)
            if 2 in scores:
                steps.append(scores[2] - scores[1])
    return Gain(
        runs=len(steps),
        mean=mean(steps) if steps else None,
        improved=sum(step > 0 for step in steps),
        unchanged=steps.count(0),
        worsened=sum(step < 0 for step in steps),
        overall_from_first_submissions=from_first if has_overall else None,
    )


def _amendment(before: Totalled, after: Totalled) -> Amendment:
    old, new = before.totals, after.totals
    return Amendment(
        at=after.at,
        by=after.by,
        causes=after.causes,
        withdrawn_tasks=[task for task in new.withdrawn if task not in old.withdrawn],
        corrected_tasks=[task for task, sha256 in new.snapshots.items() if old.snapshots.get(task) != sha256],
        old=old,
        new=new,
    )
