"""The rules between a task's parts. The folder's reader and the controller both hold a task to them."""

from collections.abc import Iterator

from mlproctor_catalog.format.task import SubmissionKind, Task, TaskFile, matches
from mlproctor_scoring.spec import Direction, Track

_DATA = "/data"


def problems(task: Task) -> Iterator[str]:
    """In the words of task.toml."""
    if task.boardless and task.snapshot is not None:
        yield "board is false, but there is a private/reference.csv; remove one of the two"
    if task.track is Track.OFFICIAL:
        yield from _offline_only(task)
        return
    yield from _kind_problems(task)
    yield from _column_problems(task)
    if task.required and not task.is_archive:
        yield f"submission.required lists what a .zip must hold, but the path is {task.artifact_path}"
    elif task.required and task.grading is None:
        yield "submission.required is only for a task with [grading]; remove it"
    yield from _workspace_problems(task)


def _offline_only(task: Task) -> Iterator[str]:
    given = {
        "[grading]": task.grading,
        "[benchmark]": task.benchmark,
        "[manuscript]": task.manuscript and task.kind is not SubmissionKind.MANUSCRIPT,
        "[literature]": task.literature,
        "[workspace]": task.read_only or task.links,
        "board = false": task.boardless,
        "runtime": task.runtime,
        "submission.required": task.required,
        f'the kind "{task.kind}"': task.kind in (SubmissionKind.MODEL, SubmissionKind.MANUSCRIPT),
    }
    for name in filter(given.get, given):
        yield f"{name} is only for an offline task; a platform runs and scores an official one by its own rules"


def _kind_problems(task: Task) -> Iterator[str]:
    kind, grading = task.kind, task.grading
    if (kind is SubmissionKind.MANUSCRIPT) != (task.manuscript is not None):
        yield '[manuscript] goes with submission.kind = "manuscript"; give both, or neither'
    if kind is SubmissionKind.MANUSCRIPT:
        if grading:
            yield "a manuscript is desk-checked and reviewed, and has no judge; remove [grading]"
        if not task.is_archive:
            yield "a manuscript comes with its code, so submission.path must be a .zip"
    elif kind is not SubmissionKind.FILE and not (grading and grading.player):
        yield (
            f'submission.kind is "{kind}", which has to be run apart from the labels; '
            "add [grading.player], and a judge that calls it"
        )
    if grading and grading.speed:
        if kind is not SubmissionKind.CODE:
            yield '[grading.speed] times code; set submission.kind = "code"'
        unit, better = (
            ("seconds", Direction.LOWER) if grading.speed.starter_seconds else ("speed-up", Direction.HIGHER)
        )
        if task.direction is not better:
            yield f'this [grading.speed] reports the {unit}, so direction must be "{better}"'


def _column_problems(task: Task) -> Iterator[str]:
    spec = task.spec
    if task.kind is not SubmissionKind.FILE:
        if spec.id_column or spec.target_columns:
            yield f'id_column and target_columns describe a table; remove them from a "{task.kind}" task'
    elif bool(spec.id_column) != bool(spec.target_columns):
        yield "give both of submission.id_column and target_columns, or neither"
    if spec.classes and not task.is_table:
        yield "submission.classes is only for a table that one of our metrics scores; remove it"


def _workspace_problems(task: Task) -> Iterator[str]:
    for pattern in task.read_only:
        if not any(matches(file.path, [pattern]) for file in task.starter):
            yield f"workspace.read_only has {pattern!r}, which matches no file of starter/"
    if task.artifact_path in task.read_only_files:
        yield f"workspace.read_only covers {task.artifact_path}, which the agent has to write"
    for name, target in task.links.items():
        others = [task.artifact_path, *(file.path for file in task.starter), *task.links.keys() - {name}]
        if clash := next((path for path in others if _under(path, name) or _under(name, path)), None):
            yield f"workspace.links has {name!r}, which clashes with {clash}; move one of the two"
        if not _under(target, _DATA):
            yield f"workspace.links may point only into {_DATA}; {name!r} points at {target!r}"
        elif target != _DATA and not _holds(task.data, target.removeprefix(f"{_DATA}/")):
            yield f"workspace.links points {name!r} at {target}, which data/ does not hold"


def _under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/")


def _holds(files: tuple[TaskFile, ...], path: str) -> bool:
    return any(_under(file.path, path) for file in files)
