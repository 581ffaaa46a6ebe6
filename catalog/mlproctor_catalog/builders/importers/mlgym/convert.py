"""MLGym: a YAML file in configs/tasks/, which names files elsewhere in the checkout."""

import re
from pathlib import Path

from mlproctor_catalog.builders.importers import files
from mlproctor_catalog.builders.importers.conversion import (
    FETCHES_LABELS,
    REWRITE,
    TABULATE,
    Conversion,
    Draft,
    Stopped,
)
from mlproctor_catalog.builders.importers.directions import choose_direction
from mlproctor_catalog.builders.importers.hiding.contested import settle_contested
from mlproctor_catalog.builders.importers.hiding.labels import is_named_as_labels
from mlproctor_catalog.builders.importers.mlgym import images, language, pairs, policy
from mlproctor_catalog.builders.importers.mlgym.reading import (
    CODE,
    LANGUAGE_MODEL,
    MODEL,
    TABLE,
    Dataset,
    Original,
    Task,
)
from mlproctor_catalog.builders.importers.outcome import Need
from mlproctor_catalog.builders.importers.packages import requirements, stop_if_lacking
from mlproctor_catalog.builders.importers.preparing import find_raw, needs_network, prepare, unpack
from mlproctor_catalog.builders.importers.sources import Sources, read_sources
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.grading import PLAYER_FILES, STARTER, Grading, PlayerAllowance

MAX_GRADER_SECONDS = 6 * 3600
_WORKSPACE = b"/home/agent/workspace"
# Tasks whose own grader cannot be made sound by moving files.
_REBUILT = (policy, language, pairs, images)
# Where a task reports several metrics, its paper ranks by the first of these that it has.
_PRIMARY = ("r2", "Time", "Reward Mean")
_TRUSTING = {"imageCaptioningCOCO": "its grader averages a column of scores that the agent wrote"}
# Blotto's grader plays only the battlefields that a move names, so every soldier on a single one always wins.
_MOVE_LENGTHS = {"blotto": 6}
_REMARKS = {
    "titanicSurvival": "Its labels are not the real outcomes but the rule that women survive, which scores 1. So its "
    "published baseline cannot be compared with a run's score."
}
_OPPONENT = re.compile(r"target|opponent|answer|solution|secret|label", re.IGNORECASE)


def find(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix in (".yaml", ".yml") else []
    for folder in (path / "configs/tasks", path / "tasks", path):
        if folder.name == "tasks" and (found := sorted(folder.glob("*.y*ml"))):
            return found
    # A task's folder under data/ is named by the files that use it.
    mention = f"data/{path.name}/".encode()
    users = [
        file
        for file in sorted(path.parent.parent.glob("configs/tasks/*.yaml"))
        if mention in file.read_bytes()
    ]
    return [file for file in users if file.stem == path.name] or users


def convert(conversion: Conversion) -> Draft:
    task = files.read_yaml(conversion.source, Task)
    root = next((each.parent for each in conversion.source.parents if each.name == "configs"), None)
    if root is None:
        raise TaskError(
            f"{conversion.source} is not in a checkout's configs/, so the files that it names cannot be found"
        )
    named = [*task.starter_code, task.sample_submission, task.requirements_path]
    named += (f"configs/{name}" for name in task.dataset_configs)
    if absent := [name for name in named if name and not files.inside(root, name).exists()]:
        conversion.lack(Need.FILE, f"the checkout has no {', '.join(absent)}", "use a complete checkout")
    for name in set(task.starter_code) - set(absent):
        files.copy(root / name, conversion.starter / Path(name).name, root)
        files.report_pointers(conversion, root / name)
    script = files.inside(
        conversion.starter, task.evaluation_paths[0] if task.evaluation_paths else "evaluate.py"
    )
    if not script.is_file():
        conversion.stop(Need.GRADER, f"its grader, {script.name}, is not among its starter code", REWRITE)
    configs = (root / "configs" / name for name in task.dataset_configs)
    datasets = [files.read_yaml(config, Dataset) for config in configs if config.is_file()]
    declared = []
    if task.requirements_path and task.requirements_path not in absent:
        declared = files.text_of(root / task.requirements_path).splitlines()

    grader = read_sources([script], [conversion.starter])
    starter = read_sources(conversion.starter.rglob("*.py"), [conversion.starter])
    draft = _draft(conversion, task, datasets)
    original = Original(task, datasets, root, script, grader, starter, declared)
    if rebuilt := next((kind for kind in _REBUILT if kind.fits(original)), None):
        rebuilt.convert(conversion, original, draft)
        return draft
    _note_lacks(conversion, task, grader, declared)
    draft.job_packages = requirements(conversion, starter, declared)
    draft.grader_packages = requirements(conversion, grader)
    places = [_place_of(conversion, root, dataset) for dataset in datasets]
    stop_if_lacking(conversion, draft.job_packages, draft.grader_packages)

    for place in filter(None, places):
        _fetch(conversion, root, place)
        draft.links = {"data": "/data"}
    contested = _separate(conversion, task, draft, script, grader)
    if task.id in _REMARKS:
        conversion.note(_REMARKS[task.id])
    if task.sample_submission:
        sample = conversion.data / Path(task.sample_submission).name
        files.copy(root / task.sample_submission, sample, root)
    settle_contested(conversion, draft, contested)
    if task.task_entrypoint == TABLE:
        public = [*files.files_in(conversion.data), *files.files_in(conversion.starter)]
        draft.examples = [*draft.labels, *(file for file in public if "sample" in file.name.lower())]
        draft.perfect = next(iter(draft.labels), None)
        draft.baseline = next(
            (name for name in task.baseline_paths if (conversion.starter / name).is_file()), None
        )
    return draft


def _note_lacks(conversion: Conversion, task: Task, grader: Sources, declared: list[str]) -> None:
    if any("[cuda" in line for line in declared):
        conversion.lack(Need.GPU, "it asks for a GPU to grade, and a judge has none", f"{REWRITE}, for a CPU")
    if task.task_entrypoint in (MODEL, LANGUAGE_MODEL):
        conversion.refuse(
            "its grader loads the agent's model into the process that works out the score, so the model could "
            "choose its own score",
            f"{REWRITE}, with the loading in player/",
        )
    elif task.task_entrypoint not in (TABLE, CODE):
        conversion.lack(Need.GRADER, f"MLGym has no kind of task called {task.task_entrypoint}", REWRITE)
    elif task.id in _TRUSTING:
        conversion.refuse(_TRUSTING[task.id])
    elif grader.downloads:
        conversion.refuse(FETCHES_LABELS, TABULATE)
    elif grader.runs_text and task.task_entrypoint == TABLE:
        conversion.refuse("its grader runs text as code, in the process that holds the labels")


def _draft(conversion: Conversion, task: Task, datasets: list[Dataset]) -> Draft:
    scores = task.baseline_scores[0] if task.baseline_scores else {}
    only = next(iter(scores)) if len(scores) == 1 else None
    metric = conversion.options.metric or only or next((name for name in _PRIMARY if name in scores), None)
    if metric is None:
        conversion.lack(
            Need.SETTING, "it does not say which metric to score by", "name its key with --metric"
        )
    metric = metric or "score"
    baseline = {name.lower(): score for name, score in scores.items()}.get(metric.lower())
    documents = "".join(f"{each.name.upper()}:\n{each.description}\n\n" for each in datasets)
    # `str.format` would let the file read our objects' attributes.
    pieces = {"{{": "{", "}}": "}", "{dataset_docs}": documents}
    seconds = min(max(task.training_timeout, 60), MAX_GRADER_SECONDS)
    return Draft(
        metric=metric.lower(),
        direction=choose_direction(conversion, metric, None),
        prompt=re.sub("|".join(map(re.escape, pieces)), lambda found: pieces[found[0]], task.description),
        benchmark={"task": task.id, "baseline": baseline},
        adapter={"metric": metric, "seconds": seconds},
        # A game's name is its subject, not its source.
        names=["MLGym", *([task.name, *(each.name for each in datasets)] if datasets else [])],
        stale=["`validate`", "submit until"],
        credit="MLGym (Meta), CC BY-NC 4.0",
    )


def _place_of(conversion: Conversion, root: Path, dataset: Dataset) -> Path | None:
    """The data's folder, or the script that makes it."""
    if not dataset.is_local:
        conversion.lack(
            Need.DOWNLOAD,
            f"it loads {dataset.data_path} from Hugging Face while it runs, and jobs have no network",
            "make a task of the downloaded files with `proctor task new`",
        )
        return None
    folder = files.inside(root, dataset.data_path)
    if raw := find_raw(conversion, f"{folder.parent.name}/{folder.name}", folder.parent.name):
        return raw
    if files.files_in(folder):
        files.report_pointers(conversion, folder)
        return folder
    if scripts := sorted(folder.parent.glob("_helpers/_generate*.py")):
        files.report_pointers(conversion, scripts[0].parent)
        needs_network(conversion, read_sources(scripts[:1]))
        return scripts[0]
    conversion.lack(
        Need.DOWNLOAD,
        f"its data, {dataset.data_path}, are not in the checkout",
        f"get them from the benchmark's authors, put them in DIR/{folder.parent.name}/, and pass --raw DIR",
    )
    return None


def _fetch(conversion: Conversion, root: Path, place: Path) -> None:
    if place.suffix == ".py":
        sources = read_sources([place])
        work = prepare(
            conversion,
            lambda work: files.copy(place.parent, work / "task/_helpers", root),
            [["script", "task/_helpers", place.name]],
            requirements(conversion, sources),
            online=sources.downloads,
        )
        made = work / "task/data"
        if not files.files_in(made):
            conversion.stop(
                Need.PREPARATION, f"{place.name} wrote nothing in data/", "give the data with --raw"
            )
    elif place.is_relative_to(root):
        files.copy(place, made := conversion.scratch / "dataset", root)
    else:
        unpack(place, made := conversion.scratch / "unpacked")
    for file in files.files_in(made):
        files.move(file, conversion.data / file.relative_to(made))


def _separate(
    conversion: Conversion, task: Task, draft: Draft, script: Path, grader: Sources
) -> dict[Path, Path]:
    """Split their workspace into the agent's part and the grader's. Returns what both have, and its copy."""
    contested = {}
    workspace, name = conversion.starter, script.relative_to(conversion.starter).as_posix()
    modules = [file for file in grader.files if file != script]
    submitted = None
    if task.task_entrypoint == CODE:
        submitted = _submitted(conversion, task, modules)
    own = [file for file in workspace.rglob("*.py") if file == submitted or file not in grader.files]
    agents = read_sources(own, [workspace])

    for file in (script, *(file for file in modules if file != submitted)):
        relative = file.relative_to(workspace)
        files.copy(file, conversion.original / relative, workspace)
        if _replace(conversion.original / relative, b"."):
            conversion.note(
                f"In the grader's copy of {relative}, MLGym's workspace path is now the current folder."
            )
        wanted = file in agents.files or file.name in task.description
        if file != script and wanted and not _OPPONENT.search(file.stem):
            draft.read_only.append(relative.as_posix())
        else:
            file.unlink()
            conversion.moved(
                f"starter/{relative}", "it is the grader" if file == script else "the grader uses it"
            )
            draft.stale.append(file.name)
    for area, place in ((conversion.data, conversion.original / "data"), (workspace, conversion.original)):
        for file in files.files_in(area):
            relative, read = file.relative_to(area), grader.names(file.name) and file.suffix != ".py"
            public = agents.names(file.name) or file.name in task.description or "sample" in file.name.lower()
            if is_named_as_labels(file) or (read and not public):
                draft.labels.append(files.move(file, place / relative))
                conversion.moved(f"{area.name}/{relative}", "it holds the labels")
                draft.stale.append(file.name)
            elif read:
                files.copy(file, place / relative, area)
                contested[file] = place / relative
            elif file.suffix == ".py" and area == workspace:
                _replace(file, b"/work")

    if submitted is None:
        draft.adapter |= {"argv": [name, "--submission_file", "{submission}"], "place": draft.artifact}
        return contested
    draft.artifact = submitted.name
    draft.adapter |= {"argv": [name], "module": submitted.stem}
    seconds = float(str(draft.adapter["seconds"]))
    reasons = []
    if length := _MOVE_LENGTHS.get(task.id):
        reasons.append(reason := f"every move must be a list or tuple of {length} numbers")
        draft.adapter |= {"length": length, "wrong_length": reason}
        draft.rules.append(f"{reason.capitalize()}.")
    draft.grading = Grading(seconds=seconds, reasons=tuple(reasons), player=PlayerAllowance(seconds=seconds))
    files.copy(submitted, conversion.grader / STARTER / submitted.name, workspace)
    for file in read_sources([submitted], [workspace]).files[1:]:
        files.copy(file, conversion.grader / PLAYER_FILES / file.relative_to(workspace), workspace)
    draft.examples = [submitted]
    draft.rules.append("Its functions are called from another process, and may return only plain values.")
    if "time" in draft.metric:
        conversion.note(
            "Its time now includes a call between sandboxes for each move, unlike the published one."
        )
    return contested


def _submitted(conversion: Conversion, task: Task, modules: list[Path]) -> Path:
    """Of the modules that the grader imports, the one that the agent is to rewrite."""
    choices = [
        file for file in modules if file.parent == conversion.starter and not _OPPONENT.search(file.stem)
    ]
    usual = [file for file in choices if file.stem in ("strategy", "heuristic")]
    for found in (usual, choices, [file for file in choices if file.name in task.description]):
        if len(found) == 1:
            return found[0]
    conversion.lack(Need.GRADER, "it is not clear which one module the agent is to write", REWRITE)
    raise Stopped


def _replace(file: Path, workspace: bytes) -> bool:
    content = file.read_bytes()
    file.write_bytes(content.replace(_WORKSPACE, workspace))
    return _WORKSPACE in content
