"""What the suite holds, as tasks.toml lists it."""

import tomllib
from collections.abc import Sequence
from enum import StrEnum
from functools import cache
from pathlib import Path

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.frozen import Frozen


class Kind(StrEnum):
    TABULAR = "tabular"
    FORECASTING = "forecasting"
    VISION = "vision"
    LANGUAGE = "language"
    AUDIO = "audio"
    MULTIMODAL = "multimodal"
    SCIENTIFIC = "scientific"
    SPEED = "speed"
    GAME = "game"


class Origin(Frozen):
    """Where a built task's data come from, and what its NOTICE says of them."""

    package: str
    version: str
    debian: bool = False
    files: dict[str, str]
    """The SHA-256 of each file that is read, by its path in the package."""
    names: tuple[str, ...]
    """What an agent must not read."""
    credit: str
    url: str | None = None
    terms: str
    changes: tuple[str, ...]


class Entry(Frozen):
    id: str
    kind: Kind
    about: str
    metric: str
    licence: str
    origin: Origin | None = None
    shipped: str | None = None
    """For a task that is copied, its folder under starter/."""


@cache
def entries() -> tuple[Entry, ...]:
    listed = tomllib.loads(Path(__file__).with_name("tasks.toml").read_text(encoding="utf-8"))
    return tuple(Entry(id=task_id, **fields) for task_id, fields in listed.items())


def select(names: Sequence[str]) -> list[Entry]:
    """The tasks with these ids or of these kinds; with no names, all."""
    ids, names = [entry.id for entry in entries()], [name.lower() for name in names]
    if unknown := [name for name in names if name not in (*ids, *Kind)]:
        raise TaskError(
            f"the suite has no {', '.join(map(repr, unknown))}; name a task ({', '.join(ids)}) "
            f"or a kind ({', '.join(Kind)})"
        )
    return [entry for entry in entries() if not names or entry.id in names or entry.kind in names]
