"""The 60 tasks of the official track.

Ids, titles, tiers, modalities, metrics and directions are facts from Simreal-MLBench's catalog (Apache-2.0). The rest
is model-written, and an operator confirms each brief against the real files.
"""

import difflib
import tomllib
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field, JsonValue

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.frozen import Frozen
from mlproctor_catalog.format.task import SubmissionKind
from mlproctor_catalog.official.hazards import Blocker, Hazard
from mlproctor_scoring.spec import Direction, Tier

# Names under which hosts add the test labels once a competition has closed. Denied for every task.
_LABEL_FILES = ("*test_labels*", "*post_competition*", "solution.csv*", "*/solution.csv*")

_TABLES = (".csv", ".tsv", ".json", ".parquet")
_MEDIA = (".jpg", ".jpeg", ".png", ".tif", ".wav", ".ogg", ".mp4", ".npy")
# Allowed for every task. A table in a test folder could be the labels, so only a task's own entry allows one.
_USUAL_FILES = (
    *(part + ending for part in ("train", "test") for ending in _TABLES),
    "train",
    "train_images",
    "data_description.txt",
    *(f"{folder}/*{ending}" for folder in ("test", "test_images", "images") for ending in _MEDIA),
)

_FILE_CONVENTION = """\
Write your predictions as one CSV file with the header and the ids of the sample submission.
"""
_CODE_CONVENTION = """\
Hand in a program, not predictions: one archive, `submission.zip`, with `inference.py` at its top and any other code
and weights that it needs. It is unpacked on another machine and run there as `python3 inference.py`, with no network
and limited time, so train beforehand and do not count on installing anything.

The program reads the folder named by the environment variable `PROCTOR_DATA` (default `/data`). That folder is laid
out like yours, but holds the hidden test set, which may be far larger than the one you see and have other ids. It
writes a CSV file with the header of the sample submission to the path named by `PROCTOR_OUTPUT` (default
`submission.csv`). Run it once that way before you submit: a program that fails gets no score.
"""


class SplitKind(StrEnum):
    RANDOM = "random"
    GROUPED = "grouped"
    CHRONOLOGICAL = "chronological"


class DeriveHint(Frozen):
    """How to cut an offline task from the training data. Every name is checked against the real files."""

    split: SplitKind = SplitKind.RANDOM
    by: str | None = None
    """The column that holds the group or the time."""
    train: str | None = None
    test: str | None = None
    target: str | None = None
    """The training column that holds the label, where it is not named as the submission's."""
    join: tuple[str, ...] = ()
    """Tables that add columns to the training rows."""
    drop: tuple[str, ...] = ()
    """Columns that leak the label."""


class OfficialTask(Frozen):
    id: str
    """The competition's slug. Agents never see it."""
    title: str
    tier: Tier
    modality: str
    metric: str
    """In the words of Simreal-MLBench's catalog, which may name the source's columns."""
    metric_direction: Direction
    kind: SubmissionKind
    metric_id: str | None = None
    """Our metric for it, if we have one. A `metric_in_doubt` note says where the two differ."""
    metric_name: str
    """For task.toml: `metric_id`, or else a source-blind name that no metric of ours has."""
    metric_options: dict[str, JsonValue] = Field(default={})
    hazards: tuple[Hazard, ...] = ()
    notes: tuple[str, ...] = ()
    """The particulars of the hazards, for operators."""
    blockers: tuple[Blocker, ...]
    names: tuple[str, ...]
    """For `source.names`: what nothing that an agent reads may contain."""
    allow: tuple[str, ...]
    """The usual names, and the task's own. Any other file is held back."""
    deny: tuple[str, ...] = ()
    """Both are `fnmatch` patterns for a whole unpacked path, where `*` also crosses folders. A denial wins."""
    brief: str
    """Markdown that names no source, file or column of the data."""
    derive: DeriveHint = DeriveHint()


def official_tasks() -> list[OfficialTask]:
    return list(_catalog().values())


def official_task(task_id: str) -> OfficialTask:
    """The entry with this slug, in any case."""
    catalog = _catalog()
    if task := catalog.get(task_id.lower()):
        return task
    close = difflib.get_close_matches(task_id.lower(), catalog, n=1)
    advice = f"did you mean {catalog[close[0]].id!r}?" if close else "`proctor catalog list` shows them"
    raise TaskError(f"no official task is called {task_id!r}; {advice}")


@cache
def _catalog() -> dict[str, OfficialTask]:
    entries = tomllib.loads(Path(__file__).with_name("tasks.toml").read_text(encoding="utf-8"))
    return {slug.lower(): _task(slug, entry) for slug, entry in entries.items()}


def _task(slug: str, entry: dict[str, Any]) -> OfficialTask:
    hazards = entry.get("hazards", {})
    is_code = entry["kind"] == SubmissionKind.CODE
    blockers = [] if Hazard.NO_FINAL_BOARD in hazards else [Blocker.NOT_PREPARED]  # it cannot be prepared
    blockers += (blocker for blocker in Blocker if blocker in hazards)
    sections = [
        f"# The problem\n\n{entry.pop('problem')}",
        f"## Predictions and their score\n\n{entry.pop('scoring')}\nA {entry['metric_direction']} score is better.\n",
        f"## What to hand in\n\n{_CODE_CONVENTION if is_code else _FILE_CONVENTION}",
    ]
    worked_out = {
        "id": slug,
        "metric_name": entry.get("metric_id") or entry["metric_name"],
        "hazards": list(hazards),
        "notes": [f"{hazard}: {note}" for hazard, note in hazards.items() if note],
        "blockers": blockers,
        "names": list(dict.fromkeys([entry["title"], slug, *entry.get("names", [])])),
        "allow": [*_USUAL_FILES, *entry.get("allow", [])],
        "deny": [*_LABEL_FILES, *entry.get("deny", [])],
        "brief": "\n".join(sections),
    }
    return OfficialTask.model_validate(entry | worked_out)
