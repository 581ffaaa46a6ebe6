"""The tools for the run as a whole: read the task, check, submit and finish."""

import json

from mlproctor import operations as ops
from mlproctor.tools._action import (
    USUAL_WAIT_SECONDS,
    Action,
    Scope,
    Steps,
    ToolResult,
    Wait,
    ask,
    bounded,
    duration,
    field_of,
    polls,
)
from mlproctor.tools._jobs import command_of

_MOST_PACKAGES = 12
_WELL_KNOWN_NAMES = """
    accelerate av catboost datasets flax gymnasium h5py jax keras librosa lightgbm matplotlib nibabel nltk numba
    numpy opencv-python opencv-python-headless openpyxl optuna pandas pillow polars py7zr pyarrow pydicom python
    scikit-image scikit-learn scipy sentence-transformers soundfile spacy statsmodels tensorflow timm torch
    torch-geometric torchaudio torchvision transformers xgboost xlrd
"""
_WELL_KNOWN = frozenset(_WELL_KNOWN_NAMES.split())
_MOST_NAMES = 21
_LONGEST_COMMAND = 200


class ReadTask(Action):
    """Call it first."""

    tool = "task"
    operation = ops.GetTask
    read_only = True

    def perform(self, scope: Scope) -> Steps[ToolResult]:
        task = yield from ask(ops.GetTask(run=scope.run))
        return ToolResult(describe_task(task), task)


class ReadStatus(Action):
    tool = "status"
    operation = ops.Status
    read_only = True

    def perform(self, scope: Scope) -> Steps[ToolResult]:
        status = yield from ask(ops.Status(run=scope.run))
        lines = [
            f"The run is {status.state}.",
            *(_describe_unfinished(job) for job in status.jobs if not job.agent),
        ]
        return ToolResult(bounded("\n".join(lines), scope.characters), status)


class Validate(Action):
    tool = "validate"
    operation = ops.Validate
    read_only = True
    path: str | None = field_of(ops.Validate, "path")

    def perform(self, scope: Scope) -> Steps[ToolResult]:
        check = yield from ask(ops.Validate(run=scope.run, path=self.path or None))
        lines = ["The file is valid." if check.valid else "The file is not valid."]
        lines += [f"- {problem}" for problem in check.problems]
        lines += [f"- Read with a repair: {repair}" for repair in check.repairs]
        return ToolResult(bounded("\n".join(lines), scope.characters), check)


class Submit(Action):
    """An invalid file uses a slot too, so wait for the job that writes it, and validate first."""

    tool = "submit"
    operation = ops.Evaluate
    wait: Wait = USUAL_WAIT_SECONDS

    def perform(self, scope: Scope) -> Steps[ToolResult]:
        waits = polls(scope, self.wait)
        made = yield from ask(ops.Evaluate(run=scope.run, wait=next(waits)))
        for wait in waits:
            if not made.state.final:
                every = yield from ask(
                    ops.EvaluationStatus(run=scope.run, evaluation=made.evaluation, wait=wait)
                )
                made = next(each for each in every.evaluations if each.evaluation == made.evaluation)
        return ToolResult(describe_evaluation(made), made)


class ListSubmissions(Action):
    tool = "submissions"
    operation = ops.EvaluationStatus
    read_only = True
    wait: Wait = 0

    def perform(self, scope: Scope) -> Steps[ToolResult]:
        for wait in polls(scope, self.wait):
            every = yield from ask(ops.EvaluationStatus(run=scope.run, wait=wait))
            if all(each.state.final for each in every.evaluations):
                break
        text = "\n".join(map(describe_evaluation, every.evaluations)) or "Nothing has been submitted."
        return ToolResult(bounded(text, scope.characters), every)


class Finish(Action):
    """Nothing can be changed afterwards."""

    tool = "finish"
    operation = ops.Finish
    idempotent = True

    def perform(self, scope: Scope) -> Steps[ToolResult]:
        for wait in polls(scope, USUAL_WAIT_SECONDS):
            status = yield from ask(ops.Finish(run=scope.run, wait=wait))
            if status.state is ops.RunState.FINISHED:
                break
        made = (yield from ask(ops.EvaluationStatus(run=scope.run))).evaluations
        text = "\n".join([f"The run is {status.state}.", *map(describe_evaluation, made)])
        return ToolResult(bounded(text, scope.characters), status)


def describe_task(task: ops.TaskReply, *, records: bool = True) -> str:
    """The brief is never cut: no other tool could show the rest."""
    rules, budget = task.submission, task.budget
    options = f" with {json.dumps(task.metric_options)}" if task.metric_options else ""
    gpu = f"{duration(budget.gpu_seconds)} of GPU time" if budget.gpu_seconds else "no GPU"
    return "\n".join(
        [
            task.brief.strip(),
            "",
            f"Metric: {task.metric}{options}; {task.direction} is better.",
            f"Submission: {rules.path}{_form(rules)}. It can be submitted {budget.submissions} times; the best stands.",
            f"Budget: {duration(budget.wall_seconds)}, {budget.cores} cores, {budget.memory_mib} MiB of memory, "
            f"{gpu}. Seed: {task.seed}, which commands see as PROCTOR_SEED.",
            "Commands run in /work, with no network. The data is in /data, which is read-only.",
            *[f"Installed: {_installed(task.packages)}. Nothing more can be installed."]
            * bool(task.packages),
            *[f"Commands with gpu=true have instead: {_installed(task.gpu_packages)}."]
            * bool(task.gpu_packages),
            *[_pretrained(task.weights)] * bool(task.weights),
            *(
                [f"search_papers and read_paper give you research papers up to {task.literature.cutoff}."]
                if task.literature
                else []
            ),
            *[f"These files cannot be changed: {_some(task.read_only)}."] * bool(task.read_only),
            *(
                f"Write {name}, with the headings: {', '.join(parts)}."
                for name, parts in task.records.items()
                if records
            ),
        ]
    )


def _installed(packages: dict[str, str]) -> str:
    """A short list is given whole. Most of a long one is there only because something else needs it."""
    shown = [name for name in packages if name in _WELL_KNOWN or len(packages) <= _MOST_PACKAGES]
    more = len(packages) - len(shown)
    listed = ", ".join(f"{name} {packages[name]}" for name in shown)
    return listed + f" and {more} more packages, which importlib.metadata lists" * (more > 0)


def _pretrained(models: list[ops.PretrainedModel]) -> str:
    """All of them, since a model that is not named would never be tried."""
    listed = ", ".join(
        f"/models/{each.name}" + f" ({each.hub_names[0]})" * (each.hub_names[0] != each.name)
        for each in models
    )
    return (
        f"Pretrained models, read-only: {listed}. Load one by its folder, or by its usual name, as with "
        "from_pretrained or timm.create_model. No others can be downloaded."
    )


def _form(rules: ops.SubmissionRules) -> str:
    form = "" if rules.kind == "file" else f" ({rules.kind})"
    if rules.kind == "file" and rules.target_columns:
        form = f", with the columns {_some([rules.id_column, *rules.target_columns])}"
    form += f", like {rules.sample}" * bool(rules.kind == "file" and rules.sample)
    form += f", which must hold {_some(rules.required)}" * bool(rules.required)
    if rules.manuscript:
        asked = {name: rule for name, rule in rules.manuscript.items() if rule is not None}
        form += f", which is checked and reviewed by these rules: {json.dumps(asked, ensure_ascii=False)}"
    return form


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + f" and {more} more" * (more > 0)


def _describe_unfinished(job: ops.UnfinishedJob) -> str:
    command = " ".join(command_of(job.argv).split())
    cut = command[:_LONGEST_COMMAND] + "..." * (len(command) > _LONGEST_COMMAND)
    return f"Job {job.job} is {job.state}{' in the background' * job.background}: {cut}"


def describe_evaluation(made: ops.EvaluationReply) -> str:
    name = f"Submission {made.slot}" + " (automatic)" * made.automatic
    if not made.state.final:
        return f"{name} is still being scored; the submissions tool shows how it ends."
    score = "" if made.raw_score is None else f" {made.raw_score}"
    return f"{name}: {made.state}{score}." + (f" {made.error}" if made.error else "")


def describe_status(status: ops.StatusReply) -> str:
    if status.state is not ops.RunState.ACTIVE:
        return f"[The run is over: {status.stop_reason}.]"
    gpu = f" GPU time left: {duration(status.gpu_seconds_left)}." if status.gpu_seconds_left else ""
    return f"[Time left: {duration(status.seconds_left)}. Submissions left: {status.submissions_left}.{gpu}]"
