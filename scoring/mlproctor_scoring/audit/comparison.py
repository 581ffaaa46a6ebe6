"""Whether one system beat another on the same tasks, under the same conditions."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum

from pydantic import BaseModel

from mlproctor_scoring.audit import intervals
from mlproctor_scoring.audit.entries import EXTERNAL, Machine, ModelLimits, are_unlike
from mlproctor_scoring.audit.intervals import ALPHA, FEWEST_FLIPPED_TASKS, TIE, Interval
from mlproctor_scoring.audit.metered import Metered
from mlproctor_scoring.audit.report import ExperimentReport, TaskLine
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.spec import Tier
from mlproctor_scoring.wording import counted, some


class Incomparable(ScoringError):
    """The two experiments do not share a ranking. The message names every cause."""


class Conclusion(StrEnum):
    A_BETTER = "a_better"
    B_BETTER = "b_better"
    NO_CLEAR_DIFFERENCE = "no_clear_difference"


class Side(BaseModel):
    experiment: str
    team: str
    system: str
    overall: float
    ranked: bool
    agent_mode: str = EXTERNAL
    model_usage: Metered | None = None
    model_limits: ModelLimits | None = None


class Pair(BaseModel):
    task: str
    tier: Tier
    a: float
    b: float
    difference: float


class Comparison(BaseModel):
    """Every difference is A minus B, and wins and losses are A's."""

    a: Side
    b: Side
    verdict: Conclusion
    reason: str
    """Why that is the verdict, in a sentence."""
    difference: float
    p_value: float
    interval: Interval
    seed_interval: Interval
    """For these tasks alone. It has no part in the verdict."""
    wins: int
    ties: int
    losses: int
    tasks: list[Pair]
    unlike_hardware: list[str]
    """The tasks on which the hardware differed, where that was allowed."""
    unlike_runtimes: list[str]
    """The same for the runtimes."""
    cautions: list[str]


def compare(
    a: ExperimentReport,
    b: ExperimentReport,
    *,
    allow_unlike_hardware: bool = False,
    allow_unlike_runtimes: bool = False,
) -> Comparison:
    causes = [*_unfinished(a), *_unfinished(b)] or [
        *_unlike_terms(a, b),
        *([] if allow_unlike_hardware else _unlike_hardware(a, b)),
        *([] if allow_unlike_runtimes else _unlike_runtimes(a, b)),
    ]
    if causes:
        raise Incomparable(f"{a.experiment} and {b.experiment} cannot be compared: {'; '.join(causes)}")

    pairs = [_pair(x, y) for x, y in _shared(a, b) if x.snapshot_sha256]
    shares = intervals.weights([pair.tier for pair in pairs])
    differences = [pair.difference for pair in pairs]
    difference = sum(share * each for share, each in zip(shares, differences, strict=True))
    p_value, interval = intervals.over_pairs(differences, shares)
    leader = Conclusion.A_BETTER if difference > 0 else Conclusion.B_BETTER
    return Comparison(
        a=Side.model_validate(a, from_attributes=True),
        b=Side.model_validate(b, from_attributes=True),
        verdict=leader if p_value <= ALPHA else Conclusion.NO_CLEAR_DIFFERENCE,
        reason=_reason(names(a, b), differences, difference, p_value),
        difference=difference,
        p_value=p_value,
        interval=interval,
        seed_interval=_seed_interval(a, b, pairs, shares),
        wins=sum(each > 0 for each in differences),
        ties=differences.count(0),
        losses=sum(each < 0 for each in differences),
        tasks=pairs,
        unlike_hardware=[x.id for x, _ in _on_unlike_hardware(a, b)],
        unlike_runtimes=[x.id for x, _ in _in_unlike_runtimes(a, b)],
        cautions=list(_cautions(a, b, differences)),
    )


def are_alike(a: ExperimentReport, b: ExperimentReport) -> bool:
    """In all that `compare` asks of their conditions. They need no overall score, so their tasks need no board."""
    return not any((*_unlike_terms(a, b), *_unlike_hardware(a, b), *_unlike_runtimes(a, b)))


def names(a: ExperimentReport | Side, b: ExperimentReport | Side) -> tuple[str, str]:
    """Their systems, with their experiments where those alone tell them apart."""
    if a.system != b.system:
        return a.system, b.system
    return f"{a.system} ({a.experiment})", f"{b.system} ({b.experiment})"


def wins_needed(tasks: int) -> int | None:
    """The fewest wins that give a verdict, if all weigh the same and none is a tie. None if no number does."""
    tail, needed = 0, None
    for wins in range(tasks, 0, -1):
        tail += math.comb(tasks, wins)
        if 2 * tail / 2**tasks > ALPHA:
            break
        needed = wins
    return needed


def _reason(named: tuple[str, str], differences: Sequence[float], difference: float, p_value: float) -> str:
    tasks, differing = counted(len(differences), "task"), sum(each != 0 for each in differences)
    if not differing:
        return "They scored the same on every task."
    if abs(difference) < TIE:
        return "Their overall scores are the same: the tasks that each won cancel out."
    won = sum(each * difference > 0 for each in differences)
    gap = f"{abs(difference):.2f}" if abs(difference) >= 0.005 else "under 0.01"
    lead = f"{named[difference < 0]} scored {gap} more overall and won {won} of {tasks}"
    if p_value <= ALPHA:
        return f"{lead}. Two equally good systems would rarely differ this much (p = {p_value:.2g})."
    if differing < FEWEST_FLIPPED_TASKS:
        return f"{lead}, but that is too few tasks to rule out chance."
    return f"{lead}, but chance could explain that (p = {p_value:.2g}, and a verdict needs {ALPHA} or less)."


def _shared(a: ExperimentReport, b: ExperimentReport) -> list[tuple[TaskLine, TaskLine]]:
    """Sorted, so that the random flips do not depend on which experiment is named first."""
    others = {line.id: line for line in b.tasks}
    return [
        (line, others[line.id]) for line in sorted(a.tasks, key=lambda line: line.id) if line.id in others
    ]


def _pair(x: TaskLine, y: TaskLine) -> Pair:
    a, b = x.mean or 0.0, y.mean or 0.0
    return Pair(task=x.id, tier=x.tier, a=a, b=b, difference=0.0 if abs(a - b) < TIE else a - b)


def _unfinished(report: ExperimentReport) -> Iterator[str]:
    if report.provisional:
        yield f"{report.experiment} is {report.state}, not closed"
    elif report.overall is None and report.boardless_tasks:
        yield f"no task of {report.experiment} has a reference board; use `proctor experiment stats`"
    elif report.overall is None:
        yield f"{report.experiment} has no overall score ({report.status})"
    elif report.coverage.never_started == report.coverage.expected:
        yield f"no run of {report.experiment} was started, so its score of 0 says nothing about its system"


def _unlike_terms(a: ExperimentReport, b: ExperimentReport) -> list[str]:
    return [*_unlike_declarations(a, b), *_unlike_modes(a, b), *_unlike_isolation(a, b)]


def _on_unlike_hardware(a: ExperimentReport, b: ExperimentReport) -> list[tuple[TaskLine, TaskLine]]:
    both = ((x, y) for x, y in _shared(a, b) if x.hardware and y.hardware)
    return [(x, y) for x, y in both if _class(x.hardware) != _class(y.hardware)]


def _unlike_hardware(a: ExperimentReport, b: ExperimentReport) -> Iterator[str]:
    if unlike := _on_unlike_hardware(a, b):
        x, y = unlike[0]
        yield (
            f"their hardware differs on {counted(len(unlike), 'task')} "
            f"({x.id}: {_class(x.hardware)} against {_class(y.hardware)})"
        )


def _in_unlike_runtimes(a: ExperimentReport, b: ExperimentReport) -> list[tuple[TaskLine, TaskLine]]:
    return [(x, y) for x, y in _shared(a, b) if are_unlike(x.runtimes, y.runtimes)]


def _unlike_runtimes(a: ExperimentReport, b: ExperimentReport) -> Iterator[str]:
    if unlike := _in_unlike_runtimes(a, b):
        x, y = unlike[0]
        yield (
            f"their runtimes differ on {counted(len(unlike), 'task')} "
            f"({x.id}: {_runtimes(x)} against {_runtimes(y)})"
        )


def _unlike_declarations(a: ExperimentReport, b: ExperimentReport) -> Iterator[str]:
    if a.track is not b.track:
        yield f"their tracks differ ({a.track} against {b.track})"
    if a.protocol_sha256 != b.protocol_sha256:
        yield f"their protocols differ ({a.protocol_sha256[:12]} against {b.protocol_sha256[:12]})"
    for one, other in ((a, b), (b, a)):
        if extra := sorted({line.id for line in one.tasks} - {line.id for line in other.tasks}):
            yield f"their lists of tasks differ (only {one.experiment} counts {some(extra)})"
    shared = _shared(a, b)
    if changed := [x.id for x, y in shared if (x.task_sha256, x.tier) != (y.task_sha256, y.tier)]:
        yield f"they ran different versions of {some(changed)}"
    if changed := [x.id for x, y in shared if x.snapshot_sha256 != y.snapshot_sha256]:
        yield f"they were ranked against different snapshots of {some(changed)}"
    if set(a.seeds) != set(b.seeds):
        yield f"their seeds differ ({some(a.seeds)} against {some(b.seeds)})"
    if a.conditions.weights != b.conditions.weights:
        ours, theirs = (
            " and ".join(each[:12] for each in side.conditions.weights) or "none" for side in (a, b)
        )
        yield f"their pretrained weights differ ({ours} against {theirs})"


def _unlike_modes(a: ExperimentReport, b: ExperimentReport) -> Iterator[str]:
    rule = "hosted and external runs never share a ranking"
    if mixed := [side.experiment for side in (a, b) if side.mixed_modes]:
        yield f"a hosted run of {' and of '.join(mixed)} was made external, and {rule}; run the experiment again"
    elif a.agent_mode != b.agent_mode:
        yield f"{a.experiment} is {a.agent_mode} and {b.experiment} is {b.agent_mode}, and {rule}"


def _unlike_isolation(a: ExperimentReport, b: ExperimentReport) -> Iterator[str]:
    # An experiment that ran no job had no sandbox to differ in.
    if a.conditions.sandboxes and b.conditions.sandboxes and _isolation(a) != _isolation(b):
        yield f"their isolation differs ({_isolation(a)} against {_isolation(b)})"


def _isolation(report: ExperimentReport) -> str:
    unenforced = ", ".join(report.conditions.unenforced_limits)
    return " and ".join(report.conditions.sandboxes) + (f" not enforcing {unenforced}" if unenforced else "")


def _runtimes(line: TaskLine) -> str:
    return " and ".join(f"{each.name} {each.sha256[:12]}" for each in line.runtimes)


def _class(machines: Sequence[Machine]) -> str:
    """Memory is rounded, because machines of one kind report slightly different totals."""
    sizes = sorted({(machine.cores, round(machine.memory_bytes / 2**30)) for machine in machines})
    gpus = sorted({machine.gpu for machine in machines if machine.gpu})
    slots = " or ".join(f"{counted(cores, 'core')}, {memory} GiB" for cores, memory in sizes)
    return f"{slots}, {' or '.join(gpus) or 'no GPU'}"


def _seed_interval(
    a: ExperimentReport, b: ExperimentReport, pairs: Sequence[Pair], shares: Sequence[float]
) -> Interval:
    if a.coverage.never_started or b.coverage.never_started:
        return intervals.OVER_SEEDS.without(
            "some runs never started, and their zeros do not measure the system"
        )
    x, y = ({(cell.task, cell.seed): cell.score or 0.0 for cell in side.cells} for side in (a, b))
    rows = [[x[pair.task, seed] - y[pair.task, seed] for seed in a.seeds] for pair in pairs]
    return intervals.over_seeds(rows, shares, limits=(-100, 100))


def _cautions(a: ExperimentReport, b: ExperimentReport, differences: Sequence[float]) -> Iterator[str]:
    if (differing := sum(each != 0 for each in differences)) < FEWEST_FLIPPED_TASKS:
        yield (
            f"the systems differ on {counted(differing, 'task')}, and a verdict needs at least "
            f"{FEWEST_FLIPPED_TASKS}; this does not show that they are equal"
        )
    if a.boardless_tasks:
        yield (
            f"these tasks have no board, and are left out: {some(a.boardless_tasks)}; see `proctor "
            "experiment stats`"
        )
    for side in (a, b):
        if not side.ranked:
            yield f"{side.experiment} is not ranked: {'; '.join(side.unranked_because)}"
        if missing := side.coverage.never_started:
            yield f"{side.experiment} has zeros for {counted(missing, 'run')} that never started"
        if side.mixed_models:
            yield f"the runs of {side.experiment} name more than one model or effort"
        if side.mixed_agents:
            yield f"the runs of {side.experiment} name more than one agent, or more than one version of its files"
        if side.model_usage and len(side.model_usage.models) > 1:
            yield f"more than one model answered the runs of {side.experiment}: {some(side.model_usage.models)}"
    if a.model_limits and b.model_limits and a.model_limits != b.model_limits:
        yield "their runs had different limits on the model's cost, tokens or calls"
    yield from _outside_feedback(a, b)
    for what, (x, y) in {
        "runtimes": [{runtime.sha256 for runtime in side.conditions.runtimes} for side in (a, b)],
        "CPU models": [{machine.cpu_model for machine in side.conditions.hardware} for side in (a, b)],
    }.items():
        if x and y and x != y:
            yield f"their jobs ran on different {what}"


def _outside_feedback(a: ExperimentReport, b: ExperimentReport) -> Iterator[str]:
    """The log counts a team's other runs, and not which they were. So one arm's may be among the other's."""
    ours, theirs = (
        f"{counted(side.feedback.outside_runs, 'run')} with "
        f"{counted(side.feedback.outside_evaluations, 'evaluation')}"
        for side in (a, b)
    )
    if ours == theirs:
        return
    told = "these tasks were also run outside the experiment, which can give feedback on the test set"
    if a.team != b.team:
        yield f"{told}: {ours} by the team of {a.experiment}, {theirs} by the team of {b.experiment}"
        return
    beyond = max(_outside_both(a, b), _outside_both(b, a))
    rest = (
        f"that leaves at least {counted(beyond, 'run')} in neither experiment"
        if beyond
        else "those may be all of the runs counted, which matters only if one system was changed after the "
        "other's scores were seen"
    )
    yield (
        f"{told}: {ours} for {a.experiment}, {theirs} for {b.experiment}. One team ran both, so each count "
        f"includes the other experiment's own runs that had begun by then; {rest}"
    )


def _outside_both(one: ExperimentReport, other: ExperimentReport) -> int:
    made = Counter(cell.task for cell in other.cells for _ in cell.attempts)
    return sum(max(0, line.outside_runs - made[line.id]) for line in one.tasks)
