"""Output for people and for programs. Text from users and agents is printed as text, never as control codes."""

import json
import sys
from collections.abc import Iterable, Sequence

from mlproctor_scoring.wording import plain


def say(text: str = "") -> None:
    print(plain(text), flush=True)


def complain(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False, default=as_sent), flush=True)


def as_sent(value: object) -> object:
    """A reply, or a time in one, as the service spelt it."""
    from mlproctor._admin.resource import jsonable

    return jsonable(value)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(headers), *([_cell(value) for value in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(headers))]
    for line in lines:
        say("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def print_columns(columns: Sequence[str], records: Iterable[object]) -> None:
    """A table of the attributes with these names."""
    print_table(columns, ([getattr(each, name) for name in columns] for each in records))


def print_fields(fields: Sequence[tuple[str, object]]) -> None:
    width = max(len(name) for name, _ in fields)
    for name, value in fields:
        say(f"{name.ljust(width)}  {_cell(value)}")


def _cell(value: object) -> str:
    return "-" if value is None else " ".join(plain(str(value)).split())
