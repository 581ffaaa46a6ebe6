"""An experiment's rules, applied again to its entries: what was declared was run once, and all of it counted."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Generic, TypeVar

from mlproctor_scoring.aggregate import RunStatus
from mlproctor_scoring.audit.entries import (
    EXTERNAL,
    HOSTED,
    Begun,
    CountedRun,
    Declared,
    Entry,
    Kind,
    ModelLimits,
    OfRun,
    Resulted,
    SnapshotCorrected,
    TaskWithdrawn,
    Totalled,
    Totals,
    TotalUsage,
)
from mlproctor_scoring.audit.errors import VerificationFailed
from mlproctor_scoring.audit.experiment_log import ExperimentLog
from mlproctor_scoring.audit.faults import Faults, shown
from mlproctor_scoring.canonical import canonical_sha256

_Entry = TypeVar("_Entry", bound=Entry)
_FIXED_AT_BEGIN = [
    name for name in OfRun.model_fields if name not in ("at", "snapshot_sha256", "agent", "model_limits")
]
_KEPT_BY_CORRECTION = (
    *("status", "raw_score", "submission_id", "artifact_sha256", "metric", "direction"),
    *("other_runs", "other_evaluations", "outside_runs", "outside_evaluations"),
)
# A later release may add fields at any depth, which cannot be worked out here.
_KNOWN_TOTALS: dict[str, Any] = dict.fromkeys(Totals.model_fields, True) | {
    "model_usage": set(TotalUsage.model_fields)
}
_LIMITS = set(ModelLimits.model_fields)


@dataclass(frozen=True)
class Placed(Generic[_Entry]):
    place: str
    """Where it is in the file."""
    index: int
    entry: _Entry


_Run = tuple[Placed[Begun], Placed[Resulted]]


def recount(faults: Faults, entries: Sequence[Placed[Any]]) -> ExperimentLog | None:
    """The log of the latest totals, or None if the entries do not make one."""
    declarations, history = _of_kind(entries, Declared), _of_kind(entries, Totalled)
    if len(declarations) != 1:
        faults.add(f"log holds {len(declarations)} declarations, and a bundle has exactly one")
    if not history:
        faults.add("log holds no closing of the experiment")
    if len(declarations) != 1 or not history:
        return None
    return _Recount(faults, entries, next(iter(declarations.values()))).through(list(history.values()))


def _of_kind(entries: Sequence[Placed[Any]], kind: Any) -> dict[int, Placed[Any]]:
    return {placed.index: placed for placed in entries if isinstance(placed.entry, kind)}


def _named(run: OfRun | CountedRun) -> str:
    return f"run {shown(run.run)} (task {shown(run.task)}, seed {shown(run.seed)})"


class _Recount:
    def __init__(self, faults: Faults, entries: Sequence[Placed[Any]], declaration: Placed[Declared]) -> None:
        self.faults = faults
        self.declaration = declaration
        self.declared = declaration.entry
        self.tasks = {task.id: task for task in self.declared.tasks}
        self.begins: dict[int, Placed[Begun]] = _of_kind(entries, Begun)
        self.results: dict[int, Placed[Resulted]] = _of_kind(entries, Resulted)
        self.causes: dict[int, Placed[Any]] = _of_kind(entries, TaskWithdrawn | SnapshotCorrected)

    def through(self, history: Sequence[Placed[Totalled]]) -> ExperimentLog | None:
        self._check_declaration()
        self._check_causes()
        for begin in self.begins.values():
            self._check_begin(begin)
        experiment_log = None
        for previous, totalled in zip([None, *history], history, strict=False):
            self._check_chain(previous, totalled)
            runs = self._runs(totalled)
            self._check_reruns(totalled, runs)
            if previous:
                self._check_amended_results(previous, runs)
            experiment_log = (
                self._check_totals(totalled, runs) if len(runs) == len(totalled.entry.runs) else None
            )
        counted = {run.result for totalled in history for run in totalled.entry.runs}
        for result in self.results.values():
            if result.index not in counted:
                self.faults.add(
                    f"{result.place}, a result of {_named(result.entry)}, is not counted in any totals"
                )
        for cause in self.causes.values():
            if not self.declaration.index < cause.index < history[-1].index:
                self.faults.add(f"{cause.place} did not lead to any totals in the bundle's log")
        return experiment_log

    def _snapshots(self, before: int) -> dict[str, str | None]:
        snapshots = {task.id: task.snapshot_sha256 for task in self.declared.tasks}
        for cause in self.causes.values():
            if cause.index < before and isinstance(cause.entry, SnapshotCorrected):
                snapshots[cause.entry.task] = cause.entry.snapshot_sha256
        return snapshots

    def _withdrawn(self, before: int) -> frozenset[str]:
        earlier = (cause.entry for cause in self.causes.values() if cause.index < before)
        return frozenset(entry.task for entry in earlier if isinstance(entry, TaskWithdrawn))

    def _check_declaration(self) -> None:
        place, declared = self.declaration.place, self.declared
        for name, values in (("tasks", [task.id for task in declared.tasks]), ("seeds", declared.seeds)):
            if not values or len(set(values)) != len(values):
                self.faults.add(f"{place}.{name} must have at least one item, and none twice")
        protocols = {task.id: task.protocol_sha256 for task in declared.tasks}
        shared = set(protocols.values())
        due = shared.pop() if len(shared) == 1 else canonical_sha256(protocols)
        self.faults.compare(f"{place}.protocol_sha256", declared.protocol_sha256, due, "its tasks give")
        for position, task in enumerate(declared.tasks):
            self.faults.compare(
                f"{place}.tasks[{position}].track", task.track, declared.track, "the track is"
            )

    def _check_causes(self) -> None:
        for cause in self.causes.values():
            task = self.tasks.get(cause.entry.task)
            if task is None or task.task_sha256 not in cause.entry.task_sha256s:
                self.faults.add(f"{cause.place}.task and task_sha256s name no declared version of a task")
            elif isinstance(cause.entry, SnapshotCorrected):
                found, due = cause.entry.old_snapshot_sha256, self._snapshots(cause.index)[task.id]
                self.faults.compare(f"{cause.place}.old_snapshot_sha256", found, due, "the task then had")

    def _require(self, placed: Placed[Any], source: str, **expected: object) -> None:
        for name, value in expected.items():
            self.faults.compare(f"{placed.place}.{name}", getattr(placed.entry, name), value, source)

    def _check_begin(self, begin: Placed[Begun]) -> None:
        declared, run, source = self.declared, begin.entry, f"the declaration, {self.declaration.place}, has"
        if begin.index < self.declaration.index:
            self.faults.add(
                f"{begin.place} shows that {_named(run)} began before the experiment was declared"
            )
        identity = ("experiment", "team", "system_id", "profile_manifest_sha256")
        self._require(begin, source, **{name: getattr(declared, name) for name in identity})
        self._check_hosting(begin, source)
        if run.seed not in declared.seeds:
            self.faults.add(f"{begin.place}.seed is {shown(run.seed)}, which was not declared")
        if task := self.tasks.get(run.task):
            self._require(begin, source, task_sha256=task.task_sha256, protocol_sha256=task.protocol_sha256)
            self._require(begin, "its task then had", snapshot_sha256=self._snapshots(begin.index)[task.id])
        else:
            self.faults.add(f"{begin.place}.task is {shown(run.task)}, which was not declared")

    def _require_parts(self, placed: Placed[Any], other: Placed[Any], source: str, *names: str) -> None:
        found, due = (each.entry.model_dump(mode="json", include=set(names)) for each in (placed, other))
        self.faults.compare(placed.place, found, due, source)

    def _check_hosting(self, begin: Placed[Begun], source: str) -> None:
        hosting, run = self.declared.hosting, begin.entry
        due = (
            {"mode": HOSTED, "id": hosting.agent_id, "sha256": hosting.agent_sha256}
            if hosting
            else {"mode": EXTERNAL}
        )
        self.faults.compare(f"{begin.place}.agent", run.agent.model_dump(include=set(due)), due, source)
        if hosting:
            self._require(begin, source, model=hosting.model)
            found = run.model_limits and run.model_limits.model_dump(include=_LIMITS)
            limits = hosting.model_dump(include=_LIMITS) if hosting.model else None
            self.faults.compare(f"{begin.place}.model_limits", found, limits, source)

    def _check_agent(self, begin: Placed[Begun], result: Placed[Resulted], source: str) -> None:
        """A hosted run can become external, and never the other way round."""
        was_hosted = begin.entry.agent.mode == HOSTED
        kept = {"id", "sha256", "files_sha256"} | (set() if was_hosted else {"mode"})
        found, due = (each.entry.agent.model_dump(include=kept) for each in (result, begin))
        self.faults.compare(f"{result.place}.agent", found, due, source)
        self._require_parts(result, begin, source, "model_limits")
        if result.entry.model_usage and not was_hosted:
            self.faults.add(
                f"{result.place}.model_usage is there, but only a run that began as hosted is metered"
            )

    def _check_chain(self, previous: Placed[Totalled] | None, totalled: Placed[Totalled]) -> None:
        since = (previous or self.declaration).index
        self._require(
            totalled,
            "the bundle's log gives",
            kind=Kind.EXPERIMENT_AMENDED if previous else Kind.EXPERIMENT_CLOSED,
            experiment=self.declared.experiment,
            declaration=self.declaration.index,
            previous=previous.index if previous else None,
            causes=[index for index in self.causes if since < index < totalled.index],
        )
        if previous:
            self._require(
                totalled, f"{previous.place} has", other_experiments=previous.entry.other_experiments
            )

    def _runs(self, totalled: Placed[Totalled]) -> list[_Run]:
        """The listed runs whose two entries are at hand, in the order in which they were begun."""
        runs = []
        for position, listed in enumerate(totalled.entry.runs):
            place = f"{totalled.place}.runs[{position}]"
            begin, result = self.begins.get(listed.begin), self.results.get(listed.result)
            if begin is None:
                self.faults.add(f"log lacks the begin of {_named(listed)}, which {place}.begin lists")
            if result is None:
                self.faults.add(f"receipts lacks the result of {_named(listed)}, which {place}.result lists")
            if begin is None or result is None:
                continue
            source = f"its begin, {begin.place}, has"
            for name in ("run", "task", "seed", "experiment_attempt"):
                self.faults.compare(
                    f"{place}.{name}", getattr(listed, name), getattr(begin.entry, name), source
                )
            self._require(result, source, **{name: getattr(begin.entry, name) for name in _FIXED_AT_BEGIN})
            self._check_agent(begin, result, source)
            if task := self.tasks.get(result.entry.task):
                self._require(result, "the declaration has", tier=task.tier, track=task.track)
            if not begin.index < result.index < totalled.index:
                self.faults.add(f"{place}: the begin, result and totals of {_named(listed)} are out of order")
            runs.append((begin, result))
        times = Counter(listed.run for listed in totalled.entry.runs)
        begun = {listed.begin for listed in totalled.entry.runs}
        for begin in self.begins.values():
            if begin.index not in begun or times[begin.entry.run] > 1:
                how = "repeats" if times[begin.entry.run] > 1 else "leaves out"
                self.faults.add(f"{totalled.place}.runs {how} {_named(begin.entry)}, begun in {begin.place}")
        return sorted(runs, key=lambda run: run[0].index)

    def _check_reruns(self, totalled: Placed[Totalled], runs: Sequence[_Run]) -> None:
        cells: dict[tuple[str, int], list[_Run]] = defaultdict(list)
        for begin, result in runs:
            cells[begin.entry.task, begin.entry.seed].append((begin, result))
        withdrawn = self._withdrawn(totalled.index)
        for (task, _), attempts in cells.items():
            for number, (begin, _) in enumerate(attempts, 1):
                self._require(
                    begin, f"of its task and seed, {_named(begin.entry)} is", experiment_attempt=number
                )
            for (_, replaced), (rerun, _) in pairwise(attempts):
                if replaced.entry.status is not RunStatus.INFRA_FAILURE:
                    self.faults.add(
                        f"{_named(rerun.entry)} repeats run {shown(replaced.entry.run)}, but {replaced.place}"
                        f".status is '{replaced.entry.status}', and only an infra_failure may be rerun"
                    )
            last = attempts[-1][1]
            if last.entry.status is RunStatus.INFRA_FAILURE and task not in withdrawn:
                self.faults.add(
                    f"{last.place}.status of {_named(last.entry)} is 'infra_failure', with no rerun"
                )

    def _check_amended_results(self, previous: Placed[Totalled], runs: Sequence[_Run]) -> None:
        """An amendment may rank a result against a corrected snapshot, and change nothing else of it."""
        before = {listed.run: self.results.get(listed.result) for listed in previous.entry.runs}
        for _, result in runs:
            old = before.get(result.entry.run)
            if old and old.index != result.index:
                source = f"the result that it replaces, {old.place}, has"
                self._require(
                    result, source, **{name: getattr(old.entry, name) for name in _KEPT_BY_CORRECTION}
                )
                self._require_parts(result, old, source, "agent", "model_usage")
                self._require(result, f"{old.place} has the index", supersedes=old.index)

    def _check_totals(self, totalled: Placed[Totalled], runs: Sequence[_Run]) -> ExperimentLog | None:
        results = [result.entry for _, result in runs]
        if any(result.task not in self.tasks for result in results):
            return None  # Reported with its begin.
        snapshots = self._snapshots(totalled.index)
        experiment_log = ExperimentLog(self.declared, results, self._withdrawn(totalled.index), snapshots)
        counted = {result.run for result in experiment_log.standing().values()}
        for _, result in runs:
            if result.entry.run in counted:
                self._require(result, "the task's snapshot is", snapshot_sha256=snapshots[result.entry.task])
        with self.faults.caught(f"{totalled.place}.totals cannot be recomputed"):
            _require_scores(results)
            found = totalled.entry.totals.model_dump(include=_KNOWN_TOTALS)
            self.faults.compare(
                f"{totalled.place}.totals", found, experiment_log.totals().model_dump(), "its runs give"
            )
            return experiment_log
        return None


def _require_scores(results: Sequence[Resulted]) -> None:
    for result in results:
        try:
            usable = result.score is None or 0 <= float(result.score) <= 100
        except ValueError:
            usable = False
        if not usable:
            raise VerificationFailed(f"{_named(result)} has the score {shown(result.score)}, not 0 to 100")
