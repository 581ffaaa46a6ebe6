"""task.toml: its keys, their defaults and the rules between them."""

import difflib
import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Any, Self

import tomli_w
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    JsonValue,
    StrictBool,
    StrictInt,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.benchmark import Benchmark, Medals
from mlproctor_catalog.format.files import MAX_PATH_BYTES
from mlproctor_catalog.format.grading import FOLDER as GRADER
from mlproctor_catalog.format.grading import Grading, PlayerAllowance, Speed
from mlproctor_catalog.format.literature import Literature
from mlproctor_catalog.format.protocol import TIER_BUDGETS, Budget, departures
from mlproctor_catalog.format.task import TASK_ID_RULE, Source, SubmissionKind, TaskId
from mlproctor_catalog.format.text import read_text
from mlproctor_scoring.manuscripts.rules import ManuscriptRules, Rubric
from mlproctor_scoring.spec import Direction, Tier, Track

SETTINGS = "task.toml"

_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Reason = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]


def _in_the_workspace(value: str) -> str:
    path = value.removeprefix("/work/").removeprefix("./")
    parts = path.split("/")
    if {"", ".", ".."} & set(parts) or "\\" in path or not path.isprintable():
        raise ValueError("must name a file under /work with forward slashes, such as submission.csv")
    if len(path.encode()) > MAX_PATH_BYTES or max(len(part.encode()) for part in parts) > 255:
        raise ValueError(f"must be at most {MAX_PATH_BYTES} bytes, and 255 between slashes")
    return path


def _without_last_slash(value: str) -> str:
    return value.removesuffix("/")


_Path = Annotated[_Name, AfterValidator(_in_the_workspace)]
_Place = Annotated[_Name, AfterValidator(_without_last_slash)]
_Glob = Annotated[_Place, AfterValidator(_in_the_workspace)]


class WorkspaceSettings(BaseModel):
    read_only: tuple[_Glob, ...] = ()
    links: dict[_Path, _Place] = {}
    shared: tuple[_Glob, ...] = ()
    """Files of `private/grader/` that are no secret, so agents may have copies."""


class SubmissionSettings(BaseModel):
    id_column: _Name = ""
    target_columns: Annotated[tuple[_Name, ...], Field(min_length=1)] = ()
    kind: SubmissionKind = SubmissionKind.FILE
    path: _Path = "submission.csv"
    required: Annotated[tuple[_Glob, ...], Field(max_length=100)] = ()
    classes: Annotated[tuple[_Name, ...], Field(min_length=2)] | None = None

    @model_validator(mode="after")
    def _all_but_a_file_comes_zipped(self) -> Self:
        if self.kind is not SubmissionKind.FILE and "path" not in self.model_fields_set:
            self.path = "submission.zip"
        return self

    @field_validator("classes", mode="before")
    @classmethod
    def _labels_are_text(cls, value: object) -> object:
        if isinstance(value, list):
            return [str(label) if isinstance(label, int | float) else label for label in value]
        return value


class Settings(BaseModel):
    id: TaskId
    tier: Tier
    metric: _Name
    direction: Direction
    track: Track = Track.OFFLINE
    board: StrictBool = True
    test_set_id: _Name | None = None
    score_decimals: Annotated[StrictInt, Field(ge=0, le=15)] = 5
    frozen_at: datetime | None = None
    metric_options: dict[str, JsonValue] = {}
    submission: SubmissionSettings
    budget: Budget
    source: Source = Source()
    runtime: TaskId | None = None
    workspace: WorkspaceSettings = WorkspaceSettings()
    grading: Grading | None = None
    benchmark: Benchmark | None = None
    manuscript: ManuscriptRules | None = None
    literature: Literature | None = None
    accepted_findings: Annotated[dict[_Name, _Reason], Field(max_length=50)] = {}
    """Why each of these findings of admission is harmless. They are logged, and are no part of the task's hash."""

    @field_validator("metric_options")
    @classmethod
    def _can_be_hashed(cls, value: dict[str, JsonValue]) -> dict[str, JsonValue]:
        try:
            json.dumps(value, allow_nan=False)
        except ValueError:
            raise ValueError("must not hold nan or inf") from None
        return value

    @field_validator("frozen_at", mode="before")
    @classmethod
    def _in_utc(cls, value: object) -> datetime:
        try:
            moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else str(value))
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        except (ValueError, OverflowError):
            raise ValueError("must be a date or a time such as 2026-01-31T12:00:00Z") from None


_TABLES: dict[str, type[BaseModel]] = {
    "": Settings,
    "submission": SubmissionSettings,
    "budget": Budget,
    "source": Source,
    "workspace": WorkspaceSettings,
    "grading": Grading,
    "grading.player": PlayerAllowance,
    "grading.speed": Speed,
    "benchmark": Benchmark,
    "benchmark.thresholds": Medals,
    "manuscript": ManuscriptRules,
    "manuscript.rubric": Rubric,
    "literature": Literature,
}


def read_settings(root: Path, problems: list[str]) -> Settings | None:
    """Note every fault of task.toml. The settings are returned if they are whole enough to check the rest."""
    try:
        document = tomllib.loads(text := read_text(root, SETTINGS))
        repr(document)  # A hexadecimal number can be too long to print, and then no message could quote it.
    except TaskError as error:
        problems += error.problems
        return None
    except (ValueError, RecursionError) as error:
        problems.append(f"{SETTINGS} is not valid TOML: {error}{_faulty_line(text, error)}")
        return None
    faults = _drop_unknown_keys(document)
    _fold_case(document)
    faults += _complete_budget(document)
    if "grading" in document:
        document.setdefault("submission", {})
    lacking = _lacking_columns(document)
    faults += lacking
    settings = None
    try:
        settings = Settings.model_validate(document)
        faults += _contradictions(settings)
        workspace = settings.workspace
        workspace.read_only = _with_folders_opened(root / "starter", workspace.read_only)
        workspace.shared = _with_folders_opened(root / GRADER, workspace.shared)
    except ValidationError as error:
        # A list whose items are all wrong is also too short; saying so would mislead.
        errors = [e for e in error.errors() if not (e["type"] == "too_short" and len(e["input"]) > 1)]
        faults += map(_explain, errors)
    problems += (f"{SETTINGS}: {fault}" for fault in faults)
    return None if lacking else settings


def metric_name(typed: str) -> str:
    """Our metrics are named in lower case with underscores, so `RMSE` and `ROC-AUC` can each mean only one."""
    return re.sub(r"[\s-]+", "_", typed.strip().lower())


def settings_text(settings: Mapping[str, object]) -> str:
    """A task.toml, without the keys that are None or an empty list."""
    return tomli_w.dumps(_filled(settings))


def _filled(table: Mapping[str, object]) -> dict[str, object]:
    return {
        key: _filled(value) if isinstance(value, Mapping) else value
        for key, value in table.items()
        if value not in (None, (), [])
    }


def _faulty_line(text: str, error: Exception) -> str:
    """Escaped, because the usual culprits cannot be seen: a no-break space, or a word processor's quotation mark."""
    found = re.search(r"at line (\d+)", str(error))
    return f"; the line is {text.split(chr(10))[int(found[1]) - 1][:80]!a}" if found else ""


def _with_folders_opened(top: Path, globs: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{glob}/*" if (top / glob).is_dir() else glob for glob in globs)


def _lacking_columns(document: dict[str, Any]) -> list[str]:
    submission = document.get("submission")
    if not isinstance(submission, dict):
        return []
    kind, official = submission.get("kind", "file"), document.get("track") == Track.OFFICIAL
    if not ((kind == "file" and "grading" not in document) or (official and kind in ("file", "code"))):
        return []
    remedy = "add it" if official else "add it, or [grading] if the artifact is not a prediction table"
    keys = ("id_column", "target_columns")
    return [f"submission.{key} is missing; {remedy}" for key in keys if key not in submission]


def _drop_unknown_keys(document: dict[str, Any]) -> list[str]:
    faults = []
    for table, model in _TABLES.items():
        values: Any = document
        for name in filter(None, table.split(".")):
            values = values.get(name) if isinstance(values, dict) else None
        if isinstance(values, dict):
            for key in [key for key in values if key not in model.model_fields]:
                del values[key]
                faults.append(f"unknown key {key!r} {_place(table)}; {_suggestion(key, table)}")
    return faults


def _place(table: str) -> str:
    return f"under [{table}]" if table else "at the top of the file"


def _suggestion(key: str, table: str) -> str:
    for other, model in _TABLES.items():
        if key in model.model_fields:
            return f"it belongs {_place(other)}"
    known = list(_TABLES[table].model_fields)
    if close := difflib.get_close_matches(key.lower(), known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"the keys there are {', '.join(known)}"


def _fold_case(document: dict[str, Any]) -> None:
    """Only where the value is one of our words. A judge's or a platform's metric is free text, and is hashed."""
    submission = document["submission"] if isinstance(document.get("submission"), dict) else {}
    for table, key in (
        (document, "tier"),
        (document, "direction"),
        (document, "track"),
        (submission, "kind"),
    ):
        if isinstance(table.get(key), str):
            table[key] = table[key].lower()
    is_table = submission.get("kind", "file") == "file" and "grading" not in document
    if is_table and document.get("track") != Track.OFFICIAL and isinstance(document.get("metric"), str):
        document["metric"] = metric_name(document["metric"])


def _complete_budget(document: dict[str, Any]) -> list[str]:
    declared = document.setdefault("budget", {})
    if not isinstance(declared, dict):
        return []
    # A wrong tier is reported on its own; any tier will do for checking the declared fields.
    tier = next((tier for tier in Tier if tier == document.get("tier")), Tier.EASY)
    budget = TIER_BUDGETS[tier].model_dump()
    # pydantic would read `true` as 1.
    switches = [key for key, value in declared.items() if isinstance(value, bool) and key != "feedback"]
    memory = declared.get("memory_mib")
    if isinstance(memory, str) and re.fullmatch(r"[0-9]{1,9}", memory):
        memory = int(memory)
    if isinstance(memory, int | float) and 1 <= memory < budget["shm_mib"]:
        budget["shm_mib"] = int(memory)
    document["budget"] = budget | {key: value for key, value in declared.items() if key not in switches}
    return [f"budget.{key} must be a whole number, not true or false" for key in switches]


def _explain(error: ErrorDetails) -> str:
    # Within a free table, the rest of the place is pydantic's own name for a type.
    place = error["loc"][:2] if {"metric_options", "links"} & set(error["loc"]) else error["loc"]
    key = ".".join(part for part in place if isinstance(part, str))
    match error["type"]:
        case "missing" if key == "submission":
            return "[submission] is missing; add it, with id_column and target_columns"
        case "missing":
            return f"{key} is missing; add it"
        case "string_pattern_mismatch" if key in ("id", "runtime"):
            rule = f"must be {TASK_ID_RULE}"
        case "tuple_type":
            rule = 'must be a list, such as ["a", "b"]'
        case "model_type" | "dict_type":
            rule = f"must be a table, written [{key}]"
        case "too_short":
            rule = f"must list at least {error['ctx']['min_length']}"
        case "extra_forbidden":
            return f"{key} is not a known key; remove it"
        case "string_too_short":
            rule = "must not be empty"
        case _:
            rule = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{key} {rule}; it is {error['input']!r:.80}"


def _contradictions(settings: Settings) -> Iterator[str]:
    submission, budget, source = settings.submission, settings.budget, settings.source
    columns = [column.casefold() for column in (submission.id_column, *submission.target_columns)]
    if len(set(columns)) < len(columns):
        yield "id_column and target_columns must all differ, in more than case"
    if budget.shm_mib > budget.memory_mib:
        yield f"budget.shm_mib counts against memory; lower it to {budget.memory_mib} or less"
    if any(not any(map(str.isalnum, name)) for name in source.names):
        yield "each of source.names needs a letter or a digit"
    if settings.track is Track.OFFLINE:
        return
    if changed := departures(settings.tier, budget):
        yield f"only an offline task may depart from its tier's budget; remove {', '.join(changed)}"
    for key in ("platform", "competition", "score_field"):
        if not getattr(source, key):
            yield f"an official task needs source.{key}"
    if source.score_field and source.score_field not in ("public", "private"):
        yield f"source.score_field must be 'public' or 'private'; it is {source.score_field!r}"
