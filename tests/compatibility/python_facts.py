"""What the SDK, the judge's library and the scoring rules offer and demand, under the names that the manual shows."""

import ast
import dataclasses
import enum
import importlib
import importlib.util
import inspect
import re
from collections.abc import Mapping
from pathlib import Path, PurePath

from pydantic import BaseModel

from mlproctor import operations
from mlproctor.operations import OPERATIONS, Request
from tests.compatibility import manual, shapes

SDK = [
    "",
    ".operations",
    ".results",
    ".tools",
    ".agents",
    ".agents.chat",
    ".agents.baseline",
    ".gym",
    ".training",
]
SCORING = {
    "aggregate": "aggregate aggregate_experiment",
    "archive": "check repair",
    "audit.bundles": "verify_bundle",
    "audit.errors": "VerificationFailed",
    "audit.receipts": "verify_receipt",
    "documents": "read_json",
    "errors": "CheckCrashed ScoringError",
    "isolated": "check_until_valid repair_isolated score_isolated check_archives_until_valid repair_archive_isolated",
    "metrics": "METRICS lookup",
    "rank": "grade rank",
    "snapshot": "Snapshot seal",
    "spec": "Direction SubmissionSpec",
    "stats.inputs": "Constants Row",
    "stats.report": "every_benchmark one_benchmark",
    "stats.tables": "sections",
    "submission": "answer_problems canonical_label check repair score",
    "table": "read_table",
}
# The service fills these modules' models, so only a request can ask more of a caller.
FILLED_BY_THE_SERVICE = ("mlproctor.operations", "mlproctor.results", "mlproctor._replies")
PROTOCOLS = {"__init__", "__call__", "__enter__", "__exit__", "__aenter__", "__aexit__", "__iter__"}
# The manual shows these without spelling them: each operation's model, a judge's player, and Gymnasium's interface.
IMPLIED = {
    *(request.__name__ for request in OPERATIONS.values()),
    "Player",
    *["ProctorEnv", "ProctorVectorEnv", "step", "render_mode", "metadata"],
    *["action_space", "observation_space", "single_action_space", "single_observation_space"],
}
# Users are handed these, and never make one.
HANDED_OUT = {"Run", "Job", "Evaluation", "AsyncRun", "AsyncJob", "AsyncEvaluation", "Player"}


def current():
    for suffix in SDK:
        module = importlib.import_module("mlproctor" + suffix)
        yield from _of_module(module, _exports(module))
    for suffix, names in SCORING.items():
        yield from _of_module(importlib.import_module(f"mlproctor_scoring.{suffix}"), names.split())
    judge = importlib.import_module("mlproctor_grader.judges.api")
    for name in filter(is_shown, judge.__all__):
        yield from facts((f"proctor_judge.{name}",), getattr(judge, name))
    yield from _of_unimportable("mlproctor.inspect")


def is_shown(name):
    return name in manual.names() or name in IMPLIED or name in PROTOCOLS


def _exports(module):
    """Without an `__all__`: its constants, its classes, and those that it brings out of private modules."""
    if hasattr(module, "__all__"):
        return module.__all__
    homes = (module.__name__, "mlproctor._")
    return [
        name
        for name, value in vars(module).items()
        if re.fullmatch(r"[A-Z]\w+", name)
        and (name.isupper() or (inspect.isclass(value) and value.__module__.startswith(homes)))
    ]


def _is_ours(kind):
    return kind.__module__.startswith("mlproctor")


def _of_module(module, names):
    for name in filter(is_shown, names):
        if hasattr(module, name):
            yield from facts((f"{module.__name__}.{name}",), getattr(module, name))


def _of_unimportable(name):
    """Inspect has an environment of its own, so these signatures are taken from the source."""
    body = ast.parse(Path(importlib.util.find_spec(name).origin).read_text()).body
    (exports,) = (each.value for each in body if ast.unparse(each).startswith("__all__ ="))
    for node in body:
        if isinstance(node, ast.FunctionDef) and node.name in filter(is_shown, ast.literal_eval(exports)):
            for part in ast.walk(node.args):
                if isinstance(part, ast.arg):
                    part.annotation = None
            function = eval(f"lambda {ast.unparse(node.args)}: None", {"ops": operations})
            yield from facts((f"{name}.{node.name}",), function)


def facts(owner, value):
    yield owner
    if inspect.isclass(value):
        yield from _of_class(owner, value)
    elif isinstance(value, Mapping):
        yield from ((*owner, f"has {key}") for key in value)
    elif inspect.isroutine(inspect.unwrap(value)):
        yield from _of_signature(owner, value)


def _of_class(owner, kind):
    if issubclass(kind, BaseException):
        parents = [each for each in kind.__mro__[1:-3] if not _is_ours(each) or is_shown(each.__name__)]
        yield from ((*owner, f"is a {parent.__name__}") for parent in parents)
    if issubclass(kind, enum.Enum):
        yield from ((*owner, f"{member.name} is {member.value!r}") for member in kind)
        return
    if issubclass(kind, BaseModel):
        given = issubclass(kind, Request) or not any(
            each.__module__ in FILLED_BY_THE_SERVICE for each in kind.__mro__
        )
        yield from ((*owner, name) for name in kind.model_fields)
        if given:
            yield from shapes.of_input(owner, kind.model_json_schema())
        else:
            yield from shapes.of_reply(owner, kind.model_json_schema(mode="serialization"))
    if dataclasses.is_dataclass(kind):
        yield from ((*owner, field.name) for field in dataclasses.fields(kind) if is_shown(field.name))
    for parent in filter(_is_ours, kind.__mro__):
        for name in vars(parent):
            if is_shown(name) and not (name == "__init__" and kind.__name__ in HANDED_OUT):
                yield from facts((*owner, name), getattr(kind, name))
        if "__init__" in vars(parent) and not dataclasses.is_dataclass(parent):
            stored = re.findall(r"\bself\.([a-z]\w*)(?=[^(\n]* = )", inspect.getsource(parent.__init__))
            yield from ((*owner, name) for name in filter(is_shown, stored))


def _of_signature(owner, function):
    yield *owner, "is awaited" if inspect.iscoroutinefunction(function) else "is called"
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for at, parameter in enumerate(parameters, 1):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield *owner, f"takes any {parameter.kind.description}"
            continue
        is_named, is_keyword = is_shown(parameter.name), parameter.kind is parameter.KEYWORD_ONLY
        label = parameter.name if is_named or is_keyword else f"argument {at}"
        if not is_keyword:
            yield *owner, f"argument {at} is {label}" if is_named else label
        if is_named and parameter.kind is not parameter.POSITIONAL_ONLY:
            yield *owner, f"keyword {label}"
        if parameter.default is parameter.empty:
            yield *owner, f"requires {label}"
        elif is_named:
            yield *owner, f"{label} defaults to {_described(parameter.default)}"


def _described(value):
    """The same in every process, and free of names that may change."""
    if isinstance(value, enum.Enum):
        return repr(value.value)
    if isinstance(value, set | frozenset):
        return repr(sorted(value))
    is_plain = isinstance(value, str | bytes | int | float | tuple | list | dict | PurePath | None)
    return repr(value) if is_plain else "an object"
