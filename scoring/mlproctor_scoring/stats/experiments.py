"""The benchmarks' statistics over one or more of our experiments, each benchmark on the tasks that suit it.

Withdrawn tasks, manuscripts and infrastructure failures give no rows, and a run that never started is a
failure once its experiment is closed. The baseline is the control's runs, or else the task's `baseline`,
though MLAgentBench prefers a fixed `reference`. Medals come from the task's `board` or `thresholds`, or else
from an official or MLE-bench task's snapshot. A run's failure mode is its `stop_reason` if it is `ok`, and
otherwise its status. Its actions are the operations in its trajectory.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from pydantic import BaseModel

from mlproctor_scoring.audit.entries import HOSTED, NamedRuntime, are_unlike
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.spec import Direction
from mlproctor_scoring.stats.inputs import BASELINE, Action, Constants, Kind, Row, Settings
from mlproctor_scoring.stats.report import BenchmarkStatistics, one_benchmark
from mlproctor_scoring.wording import counted, quote, some

_WITH_BASELINE = (Kind.MLAGENTBENCH, Kind.MLGYM)


class TaskFacts(BaseModel):
    sha256: str
    direction: Direction
    benchmark: Kind | None
    baseline: float | None
    constants: Constants


class RunCost(BaseModel):
    """What the service metered of one run's model calls."""

    task: str
    seed: int
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None


class Observations(BaseModel):
    """All that one experiment gives to the statistics."""

    experiment: str
    system: str
    state: str
    tasks: dict[str, TaskFacts]
    rows: list[Row]
    actions: list[Action]
    infra_failures: int
    """Standing runs that were left out for that."""
    unscored_versions: int
    """Artifacts that the runs wrote, and that have no verdict as a submission or as an attempt."""
    weights: list[str] = []
    """The hash of the set of pretrained weights, if its runs had one."""
    runtimes: dict[str, list[list[NamedRuntime]]] = {}
    """By task, what a run's jobs ran in. Runs that had the same are given once."""
    agent_modes: list[str] = []
    """Of the runs that give rows."""
    costs: list[RunCost] = []


class Benchmarks(BenchmarkStatistics):
    systems: dict[str, str]
    """The experiment behind each system."""
    notes: list[str]


@dataclass(frozen=True)
class Pool:
    """Several experiments' observations, under the names that their systems have beside each other."""

    experiments: dict[str, Observations]
    tasks: dict[str, TaskFacts]
    rows: list[Row]
    actions: list[Action]

    def has_unlike_runtimes(self, task: str) -> bool:
        runs = (run for each in self.experiments.values() for run in each.runtimes.get(task, ()))
        return any(are_unlike(*pair) for pair in combinations(runs, 2))

    def fixed_baselines(self) -> list[Row]:
        """For the tasks that no control ran."""
        controlled = {row.task for row in self.rows if row.system == BASELINE}
        return [
            Row(BASELINE, name, task.direction, 0, None, task.baseline)
            for name, task in self.tasks.items()
            if task.baseline is not None and name not in controlled
        ]


def pool(experiments: Sequence[Observations], control: Observations | None = None) -> Pool:
    """With no control named, one experiment among several whose system is called `baseline` is the control."""
    candidates = [each for each in experiments if each.system.casefold() == BASELINE]
    if control is None and len(candidates) == 1 < len(experiments):
        control = candidates[0]
    others = {
        each.experiment: each for each in experiments if not control or each.experiment != control.experiment
    }
    if not others:
        raise ScoringError("an experiment cannot be its own control; name another experiment too")
    taken = Counter([BASELINE, "sota", *(each.system.casefold() for each in others.values())])
    named = {
        each.system if taken[each.system.casefold()] == 1 else f"{each.system} ({each.experiment})": each
        for each in others.values()
    }
    tasks = {name: task for each in named.values() for name, task in each.tasks.items()}
    rosters = Counter(name for each in named.values() for name in each.tasks)
    apart = [each.experiment for each in named.values() if all(rosters[name] == 1 for name in each.tasks)]
    if apart and len(named) > 1:
        raise ScoringError(f"{apart[-1]} shares no task with the others, so it cannot be compared with them")
    if control:
        if not tasks.keys() & control.tasks.keys():
            raise ScoringError(f"the control, {control.experiment}, shares no task with the others")
        named[BASELINE] = control
    for each in named.values():
        if unlike := [n for n, task in each.tasks.items() if tasks.get(n, task).sha256 != task.sha256]:
            raise ScoringError(f"the experiments ran different versions of {some(unlike)}")
    if len({tuple(each.weights) for each in named.values() if each.rows}) > 1:
        raise ScoringError("the experiments had different pretrained weights, so they cannot be compared")
    _require_one_mode(list(named.values()))
    rows = [
        replace(row, system=name) for name, each in named.items() for row in each.rows if row.task in tasks
    ]
    ran = {row.task for row in rows if row.system != BASELINE}
    return Pool(
        experiments=named,
        tasks={name: task for name, task in tasks.items() if name in ran},
        rows=[row for row in rows if row.task in ran],
        actions=[
            replace(a, system=name) for name, each in named.items() if name != BASELINE for a in each.actions
        ],
    )


def _require_one_mode(experiments: Sequence[Observations]) -> None:
    modes = {each.experiment: each.agent_modes for each in experiments if each.rows}
    if len(modes) > 1 and len({mode for each in modes.values() for mode in each}) > 1:
        told = "; ".join(f"{name} has {' and '.join(each)} runs" for name, each in modes.items())
        raise ScoringError(f"hosted and external runs never share a ranking, not even with a control: {told}")


def statistics(pooled: Pool, settings: Settings | None = None) -> Benchmarks:
    settings = replace(settings or Settings(), partial=True)
    outcomes: dict[str, dict[str, object]] = {}
    for name in BenchmarkStatistics.model_fields:
        try:
            outcomes[name] = {"statistics": _of(Kind(name), pooled, settings)}
        except ScoringError as error:
            outcomes[name] = {"reason": str(error).removeprefix(f"{name}: ")}
    by_attempts = any("statistics" in outcomes[kind] for kind in _WITH_BASELINE)
    notes = list(_notes(pooled, by_attempts=by_attempts))
    systems = {name: each.experiment for name, each in pooled.experiments.items()}
    return Benchmarks.model_validate(outcomes | {"systems": systems, "notes": notes})


def _of(kind: Kind, pooled: Pool, settings: Settings) -> object:
    """On the benchmark's own tasks if there are any, and otherwise on all that have its inputs."""
    tasks = {name: task for name, task in pooled.tasks.items() if task.benchmark is kind} or pooled.tasks
    if kind is Kind.ELO and len(pooled.experiments) < 2:
        raise ScoringError("it needs at least two experiments")
    rows = pooled.rows + (pooled.fixed_baselines() if kind in _WITH_BASELINE else [])
    return one_benchmark(
        kind,
        [row for row in rows if row.task in tasks],
        {name: task.constants for name, task in tasks.items()},
        actions=[action for action in pooled.actions if action.task in tasks],
        settings=settings,
    )


def _notes(pooled: Pool, *, by_attempts: bool) -> Iterator[str]:
    if mixed := [task for task in pooled.tasks if pooled.has_unlike_runtimes(task)]:
        yield f"Runs in different runtimes are pooled on {counted(len(mixed), 'task')} ({some(mixed)})."
    for name, each in pooled.experiments.items():
        if name == BASELINE:
            yield f"The baseline is the control, {quote(each.system)} in {each.experiment}."
        if each.state != "closed":
            yield f"{each.experiment} is {each.state}, so only its finished runs count."
        if len(each.agent_modes) > 1:
            yield f"{each.experiment} mixes hosted and external runs, so it cannot be compared with another."
        if HOSTED in each.agent_modes and each.actions:
            yield f"{each.experiment}: what a hosted agent ran inside its own job is not among its actions."
        if each.infra_failures:
            yield f"{each.experiment}: {counted(each.infra_failures, 'infra_failure')} left out."
        if each.unscored_versions and by_attempts:
            yield (
                f"{each.experiment}: no verdict on {counted(each.unscored_versions, 'version')} of its artifacts, "
                "so the best attempt and 'at any step' may be too low; see `proctor experiment attempts`."
            )
