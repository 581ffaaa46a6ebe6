"""What an MLGym task's files say, and the edits that point its starter at files in place of downloads."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, FiniteFloat

from mlproctor_catalog.builders.importers.conversion import REWRITE, Conversion, Draft, Stopped
from mlproctor_catalog.builders.importers.outcome import Need
from mlproctor_catalog.builders.importers.packages import requirements
from mlproctor_catalog.builders.importers.sources import Sources, parse

TABLE, CODE, MODEL, LANGUAGE_MODEL = (f"{kind}SubmissionTasks" for kind in ("CSV", "Python", "Model", "LM"))
# The benchmark's common environment, in releases that its starters run with: transformers 4.50 dropped AdamW.
_DEEP_LEARNING = ("accelerate", "datasets>=3,<4", "pillow", "torch", "tqdm", "transformers>=4.46,<4.50")


class Task(BaseModel):
    id: str
    name: str
    description: str
    task_entrypoint: str = TABLE
    dataset_configs: list[str] = []
    starter_code: list[str] = []
    sample_submission: str | None = None
    requirements_path: str | None = None
    baseline_paths: list[str] = []
    evaluation_paths: list[str] = []
    baseline_scores: list[dict[str, FiniteFloat]] = []
    training_timeout: int = 3600


class Dataset(BaseModel):
    name: str
    description: str
    data_path: str
    is_local: bool = False


@dataclass(frozen=True)
class Original:
    """A task whose starter code has been copied, with its grader still among it."""

    task: Task
    datasets: list[Dataset]
    checkout: Path
    script: Path
    grader: Sources
    starter: Sources
    declared: list[str]
    """The lines of its requirements file."""


def deep_learning_packages(conversion: Conversion, original: Original) -> list[str]:
    """One list for all such tasks, so that they share a runtime of several GB."""
    return requirements(conversion, original.starter, [*_DEEP_LEARNING, *original.declared])


def numbers_named(conversion: Conversion, script: Path, name: str) -> list[int]:
    """The whole number, or the range or list of them, that a script gives a variable or a parameter."""
    for value in _values(parse(script), name):
        if isinstance(value, ast.Call) and ast.unparse(value.func) == "list" and value.args:
            value = value.args[0]
        ranged = isinstance(value, ast.Call) and ast.unparse(value.func) == "range"
        parts = getattr(value, "args" if ranged else "elts", [value])
        found = [part.value for part in parts if isinstance(part, ast.Constant) and type(part.value) is int]
        if len(found) == len(parts):
            if ranged:
                found = list(range(*found)[:1000]) if 0 < len(found) < 3 else []
            if found:
                return found
    conversion.lack(
        Need.GRADER, f"its grader, {script.name}, does not set {name} to a literal value", REWRITE
    )
    raise Stopped


def count_named(conversion: Conversion, script: Path, name: str) -> int:
    count, *others = numbers_named(conversion, script, name)
    if others or not count:
        conversion.stop(
            Need.GRADER, f"in its grader, {script.name}, {name} is not one number above 0", REWRITE
        )
    return count


def _values(tree: ast.Module, name: str) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        match node:
            case (
                ast.Assign(targets=[target], value=value)
                | ast.AnnAssign(target=target, value=ast.expr() as value)
                | ast.Compare(left=target, ops=[ast.Eq()], comparators=[value])
            ) if ast.unparse(target) == name:
                yield value
            case ast.arguments(args=parameters, defaults=defaults):
                pairs = zip(reversed(parameters), reversed(defaults), strict=False)
                yield from (value for parameter, value in pairs if parameter.arg == name)


def first_arguments(sources: Sources, function: str) -> list[str]:
    """The texts that calls of a function, by its last name, begin with."""
    found = set()
    for node in (node for file in sources.files for node in ast.walk(parse(file))):
        match node:
            case ast.Call(
                func=ast.Name(id=called) | ast.Attribute(attr=called), args=[ast.Constant(str(text)), *_]
            ) if called == function:
                found.add(text)
    return sorted(found)


def repoint(conversion: Conversion, draft: Draft, places: Mapping[str, str]) -> None:
    """Replace these texts wherever the starter has one as a whole string, or the prompt as code."""
    for old, new in places.items():
        draft.prompt = draft.prompt.replace(f"`{old}`", f"`{new}`")
        quoted = re.compile(rb"(?<=['\"])" + re.escape(old.encode()) + rb"(?=['\"])")
        for file in sorted(conversion.starter.rglob("*.py")):
            changed, count = quoted.subn(new.encode(), file.read_bytes())
            if count:
                file.write_bytes(changed)
                conversion.note(f"In starter/{file.relative_to(conversion.starter)}, {old!r} is now {new!r}.")
