"""An experiment's runs as the rows, constants and actions that the benchmarks' statistics take."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from mlproctor._admin.runs import Step
from mlproctor.operations import EvaluationState
from mlproctor_controller.experiments import attempts, declarations, totals
from mlproctor_controller.results import benchmarks
from mlproctor_controller.storage.tables import Experiment, ExperimentState, Run, TaskVersion
from mlproctor_controller.storage.tables.exchanges import Recording
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.trajectories import events
from mlproctor_scoring.aggregate import RunStatus
from mlproctor_scoring.audit.entries import NamedRuntime, Resulted
from mlproctor_scoring.stats.experiments import Observations, RunCost, TaskFacts
from mlproctor_scoring.stats.inputs import NEVER_STARTED, Action, Kind, Row
from mlproctor_scoring.stats.mlgym import category

_ACTIONS = {"list", "read", "write", "job", "validate", "evaluate", "finish"}
_SHELLS = {"sh", "bash", "dash"}


def for_itself(tx: Transaction, experiment: Experiment) -> Observations | None:
    """No more than its own tasks' constants can use, since reading every run and trajectory is not free."""
    tasks = _tasks(tx, experiment).values()
    if not any(task.benchmark or task.constants.thresholds for task in tasks):
        return None
    has_baseline = any(task.baseline is not None or task.constants.reference is not None for task in tasks)
    return of(tx, experiment, with_actions=has_baseline)


def of(tx: Transaction, experiment: Experiment, *, with_actions: bool = True) -> Observations:
    """Each task and seed gives its standing run. One that never started is a failure once the experiment closes."""
    experiment_log, tasks = totals.experiment_log(tx, experiment), _tasks(tx, experiment)
    system, standing = experiment_log.declared.system_id, experiment_log.standing()
    rows: list[Row] = []
    actions: Counter[tuple[str, int, str]] = Counter()
    runtimes: dict[str, list[list[NamedRuntime]]] = {name: [] for name in tasks}
    counted: list[Resulted] = []
    left_out = unscored = 0
    for name, task in tasks.items():
        for seed in experiment_log.declared.seeds:
            result = standing.get((name, seed))
            if result is None:
                if experiment.state is ExperimentState.CLOSED:
                    rows.append(Row(system, name, task.direction, seed, 1, None, NEVER_STARTED))
                continue
            if result.status is RunStatus.INFRA_FAILURE:
                left_out += 1
                continue
            steps = attempts.steps(tx, tx.session.get_one(Run, result.run))
            unscored += sum(s.state not in (EvaluationState.SCORED, EvaluationState.INVALID) for s in steps)
            rows += _rows(system, result, steps)
            counted.append(result)
            if result.runtimes not in runtimes[name]:
                runtimes[name].append(result.runtimes)
            if with_actions:
                actions.update((name, *action) for action in enumerate(_actions(tx, result.run), 1))
    return Observations(
        experiment=experiment.id,
        system=system,
        state=experiment.state.value,
        tasks=tasks,
        rows=rows,
        actions=[Action(system, *action, count) for action, count in actions.items()],
        infra_failures=left_out,
        unscored_versions=unscored,
        weights=experiment_log.weights(),
        runtimes=runtimes,
        agent_modes=sorted({result.agent.mode for result in counted} or {experiment_log.agent_mode()}),
        costs=[
            RunCost(task=result.task, seed=result.seed, **result.model_usage.model_dump())
            for result in counted
            if result.model_usage
        ],
    )


def _tasks(tx: Transaction, experiment: Experiment) -> dict[str, TaskFacts]:
    """A manuscript's raw score only says that it passed the desk check."""
    found = {}
    for declared in declarations.declared(tx, experiment).tasks:
        version = tx.session.get_one(TaskVersion, declared.task_sha256)
        task = tx.definition(version)
        if not (version.withdrawn or task.manuscript):
            found[task.id] = TaskFacts(
                sha256=version.sha256,
                direction=task.direction,
                benchmark=Kind(task.benchmark.name) if task.benchmark else None,
                baseline=task.benchmark.baseline if task.benchmark else None,
                constants=benchmarks.constants(tx, version),
            )
    return found


def _rows(system: str, result: Resulted, steps: list[Step]) -> Iterator[Row]:
    """The statistics take a run's last step for its submission, so the result that stands comes last."""
    run = (system, result.task, result.direction, result.seed)
    for step in steps:
        if step.raw_score and step.artifact_sha256 != result.artifact_sha256:
            yield Row(*run, step.step, benchmarks.number(step.raw_score))
    ending = result.stop_reason if result.status is RunStatus.OK else result.status.value
    yield Row(*run, len(steps) + 1, benchmarks.number(result.raw_score), ending)


def _actions(tx: Transaction, run_id: str) -> Iterator[str]:
    """The category of each thing that the agent did, by its sealed trajectory. Waiting and asking are not actions."""
    recording = tx.session.get(Recording, run_id)
    if recording is None:
        return
    for line in events.lines(tx, run_id, 0, recording.sealed_entries or 0):
        entry = json.loads(line)
        done = entry["kind"] == "operation" and entry["op"] in _ACTIONS and not entry["continued"]
        if done and events.is_agent(recording.acting_role, entry["role"]):
            name = _of_job(entry["request"].get("argv")) if entry["op"] == "job" else category(entry["op"])
            yield from [name] * (1 if entry["op"] == "finish" else entry["times"])


def _of_job(argv: Any) -> str:
    """A job runs Python or is a shell command, whatever its program is called. A refused one may be malformed."""
    words = [str(word) for word in argv] if isinstance(argv, list) else []
    commands = words[:1]
    if len(words) > 2 and words[0].rpartition("/")[2] in _SHELLS:
        commands = re.split(r"[;&|\n]+", words[2])
    return "python" if "python" in map(category, commands) else "bash"
