"""MLGym's whole account: AUP, the capability label, how runs ended and what the agents did.

`aup` has the rules of the area. Among the failure modes, a run with no score is `failed`. A scored run is
`complete` if it has no status or one of `_ORDERLY_ENDS`, and is otherwise `incomplete`. An action is counted
by its first word, or by the word after `job`, and as `bash` if `_COMMANDS` lacks that word.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.stats.aup import Aup, aup, require_baseline
from mlproctor_scoring.stats.figures import Figures
from mlproctor_scoring.stats.inputs import BASELINE, CAPABILITY_LEVELS, Action
from mlproctor_scoring.stats.study import Run, Study
from mlproctor_scoring.wording import quote

# MLGym's commands, then our own operations, then the category's name.
_COMMANDS = {
    "edit": ("create", "insert", "write", "edit"),
    "view": ("open", "goto", "scroll_up", "scroll_down", "read", "view"),
    "validate": ("evaluate", "validate"),
    "submit": ("finish", "submit"),
    "search": ("search_dir", "search_file", "find_file", "list", "search"),
    "python": ("torchrun", "accelerate", "deepspeed", "python"),
    "bash": (),
}
_CATEGORY = {command: name for name, commands in _COMMANDS.items() for command in commands}
_ORDERLY_ENDS = {"submitted", "autosubmission (max_steps)", "max_steps", "finished", "deadline", "ok"}


class Capability(Figures):
    """What the tasks test, as declared. It is not measured."""

    level: int
    label: str


class Endings(Figures):
    runs: int
    complete: int
    incomplete: int
    failed: int
    statuses: dict[str, int]


class FailureModes(Figures):
    overall: Endings
    systems: dict[str, Endings]
    tasks: dict[str, Endings]


class Distribution(Figures):
    total: int
    counts: dict[str, int]
    shares: dict[str, float]


class Actions(Figures):
    overall: Distribution
    systems: dict[str, Distribution]
    tasks: dict[str, Distribution]
    steps: dict[str, Distribution]


class MlGym(Aup):
    capability: Capability
    failure_modes: FailureModes
    actions: Actions | None


def mlgym(study: Study) -> MlGym:
    known = {(system, task.name) for task in study.tasks for system in task.runs}
    for action in study.actions:
        if (action.system, action.task) not in known:
            raise ScoringError(
                f"there are actions of {quote(action.system)} on {quote(action.task)}, but no run"
            )
    study = require_baseline(study)
    areas = aup(study)
    runs = [
        (system, task.name, run)
        for task in study.tasks
        for system in task.runs.keys() - {BASELINE}
        for run in task.runs[system]
    ]
    notes = list(areas.notes)
    if unknown := sum(bool(run.attempts) and not run.status for _, _, run in runs):
        notes.append(f"Scored runs with no status count as complete: {unknown:,} of them.")
    kept = {task.name for task in study.tasks}
    actions = [action for action in study.actions if action.task in kept]
    level = study.settings.level
    return MlGym(
        **(dict(areas) | {"notes": notes}),
        capability=Capability(level=level, label=CAPABILITY_LEVELS[level]),
        failure_modes=FailureModes(
            overall=_endings([run for _, _, run in runs]),
            systems=_endings_by((system, run) for system, _, run in runs),
            tasks=_endings_by((task, run) for _, task, run in runs),
        ),
        actions=_actions(actions) if actions else None,
    )


def _endings_by(runs: Iterable[tuple[str, Run]]) -> dict[str, Endings]:
    grouped = defaultdict(list)
    for key, run in runs:
        grouped[key].append(run)
    return {key: _endings(grouped[key]) for key in sorted(grouped)}


def _endings(runs: Sequence[Run]) -> Endings:
    scored = [run for run in runs if run.attempts]
    complete = sum(not run.status or run.status.casefold() in _ORDERLY_ENDS for run in scored)
    return Endings(
        runs=len(runs),
        complete=complete,
        incomplete=len(scored) - complete,
        failed=len(runs) - len(scored),
        statuses=dict(sorted(Counter(run.status for run in runs if run.status).items())),
    )


def category(command: str) -> str:
    words = command.casefold().split(maxsplit=2)
    program = next(iter(words[1:] if words[:1] == ["job"] else words), "").rpartition("/")[2]
    return "python" if re.fullmatch(r"python[\d.]*", program) else _CATEGORY.get(program, "bash")


def _actions(actions: Sequence[Action]) -> Actions:
    systems: dict[str, Counter[str]] = defaultdict(Counter)
    tasks: dict[str, Counter[str]] = defaultdict(Counter)
    steps: dict[int, Counter[str]] = defaultdict(Counter)
    for action in actions:
        name = category(action.command)
        systems[action.system][name] += action.times
        tasks[action.task][name] += action.times
        if action.step is not None:
            steps[action.step][name] += action.times
    return Actions(
        overall=_distribution(sum(systems.values(), Counter[str]())),
        systems={system: _distribution(systems[system]) for system in sorted(systems)},
        tasks={task: _distribution(tasks[task]) for task in sorted(tasks)},
        steps={str(step): _distribution(steps[step]) for step in sorted(steps)},
    )


def _distribution(counts: Counter[str]) -> Distribution:
    return Distribution(
        total=counts.total(),
        counts={name: counts[name] for name in _COMMANDS},
        shares={name: counts[name] / counts.total() for name in _COMMANDS},
    )
