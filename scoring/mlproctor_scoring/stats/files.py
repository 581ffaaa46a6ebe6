"""Reading runs, actions and per-task constants from files. Each reader adds what it forgave to `repairs`."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from mlproctor_scoring.documents import as_list, as_object, field, read_json
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.spec import Direction
from mlproctor_scoring.stats.inputs import BASELINE, Action, Constants, Row, Thresholds
from mlproctor_scoring.table import Table, read_table
from mlproctor_scoring.wording import quote, some

MAX_FILE_BYTES = 256 * 2**20

_FEWEST_SUMMED = 5
_UNUSABLE = re.compile(r"[\x00\ud800-\udfff]")  # JSON can spell these, but no path or terminal takes them.
_RUN_COLUMNS = ("system", "task", "direction", "seed", "step", "score")
_THRESHOLDS = ("gold", "silver", "bronze", "median")
_NUMBERS = ("reference", "sota", "optimum", "worst", *_THRESHOLDS)
_CONSTANTS = (*_NUMBERS, "board", "group", "direction")
_DIRECTIONS = {
    **dict.fromkeys(("higher", "higher_is_better", "max", "maximize", "maximise"), Direction.HIGHER),
    **dict.fromkeys(("lower", "lower_is_better", "min", "minimize", "minimise"), Direction.LOWER),
}


def read_rows(path: Path, repairs: list[str]) -> list[Row]:
    with _named(path):
        table = _table(path, _RUN_COLUMNS, ["status"])
        tasks = _filled(table, "task")
        columns = zip(
            _systems(table),
            tasks,
            _directions(table, tasks),
            # A column of whole numbers with gaps comes out of pandas as 17.0.
            [re.sub(r"^(-?\d+)[.,]0+$", r"\1", seed) for seed in table.frame["seed"]],
            _numbers(table, "step"),
            _numbers(table, "score"),
            _texts(table, "status"),
            table.lines,
            strict=True,
        )
        rows = [Row(*cells) for cells in columns]
    repairs.extend(f"{path}: {repair}" for repair in table.repairs)
    return rows


def read_actions(path: Path, repairs: list[str]) -> list[Action]:
    with _named(path):
        table = _table(path, ["system", "task", "action"], ["step", "seed"])
        numbers = _numbers(table, "step")
        table.refuse(
            "step", pl.Series([bool(step and step % 1) for step in numbers]), "is not a whole number"
        )
        steps = [None if step is None else int(step) for step in numbers]
        columns = zip(_systems(table), _filled(table, "task"), steps, _filled(table, "action"), strict=True)
        actions = [Action(*cells) for cells in columns]
    repairs.extend(f"{path}: {repair}" for repair in table.repairs)
    return actions


def read_constants(path: Path, repairs: list[str]) -> dict[str, Constants]:
    """A table with a row for each task, or a `.json` object with a key for each."""
    if _is_json(path):
        document = as_object(read_json(path), str(path))
        entries = {task: (f"task {quote(task)}", given) for task, given in document.items()}
    else:
        with _named(path):
            entries = _constant_rows(path, repairs)
    constants = {}
    for task, (place, given) in entries.items():
        with _named(f"{path}: {place}"):
            entry = as_object(given, "its constants")
            for text in (task, *entry.values()):
                if isinstance(text, str) and _UNUSABLE.search(text):
                    raise ScoringError(f"{quote(text)} holds a NUL, or is not valid Unicode")
            constants[unicodedata.normalize("NFC", task)] = _constants(entry, path.parent, repairs)
    return constants


@contextmanager
def _named(place: Path | str) -> Iterator[None]:
    try:
        yield
    except ScoringError as error:
        raise ScoringError(f"{place}: {error}") from None


def _is_json(path: Path) -> bool:
    return path.suffix.casefold() == ".json"


def _table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    table = read_table(path, required, max_bytes=MAX_FILE_BYTES)
    names = {name.casefold() for name in table.header.names}
    if present := [name for name in optional if name in names]:
        return read_table(path, [*required, *present], max_bytes=MAX_FILE_BYTES)
    return table


def _texts(table: Table, column: str) -> list[str | None]:
    if column not in table.frame:
        return [None] * table.frame.height
    cells = table.frame[column]  # A board is a path, which must stay as the disk spells it.
    return [text or None for text in (cells if column == "board" else cells.str.normalize("NFC"))]


def _filled(table: Table, column: str) -> list[str]:
    table.refuse(column, table.frame[column] == "", "")
    return table.frame[column].str.normalize("NFC").to_list()


def _systems(table: Table) -> list[str]:
    written = _filled(table, "system")
    systems = [BASELINE if name.casefold() == BASELINE else name for name in written]
    if systems != written:
        table.note("read 'baseline' despite its case")
    return systems


def _directions(table: Table, tasks: Sequence[str]) -> list[Direction]:
    """An empty cell, as on a failed run's row, has the direction of its task's other rows."""
    written = list(zip(tasks, table.frame["direction"], strict=True))
    stated = {task: text for task, text in written if text}
    directions = [_DIRECTIONS.get((text or stated.get(task, "")).casefold()) for task, text in written]
    table.refuse("direction", pl.Series([d is None for d in directions]), "is neither higher nor lower")
    return list(filter(None, directions))


def _numbers(table: Table, column: str) -> list[float | None]:
    texts = _texts(table, column)
    if not any(texts):
        return [None] * len(texts)
    # The table reads whole columns only, and 0 is a number in every notation.
    table.frame = table.frame.with_columns(pl.col(column).replace("", "0"))
    numbers = table.numbers(column).tolist()
    return [number if text else None for text, number in zip(texts, numbers, strict=True)]


def _constant_rows(path: Path, repairs: list[str]) -> dict[str, tuple[str, object]]:
    table = _table(path, ["task"], _CONSTANTS)
    if table.frame.width == 1:
        raise ScoringError(f"the header names no constant; the constants are {', '.join(_CONSTANTS)}")
    columns = {
        name: _numbers(table, name) if name in _NUMBERS else _texts(table, name) for name in _CONSTANTS
    }
    entries: dict[str, tuple[str, object]] = {}
    for at, (task, line) in enumerate(zip(_filled(table, "task"), table.lines, strict=True)):
        given = {name: cells[at] for name, cells in columns.items()}
        place, earlier = entries.setdefault(task, (f"line {line}", given))
        if earlier != given:
            raise ScoringError(f"{place} and line {line} give task {quote(task)} different constants")
    repairs.extend(f"{path}: {repair}" for repair in table.repairs)
    return entries


def _constants(entry: Mapping[str, object], folder: Path, repairs: list[str]) -> Constants:
    if unknown := [name for name in entry if name not in _CONSTANTS]:
        raise ScoringError(f"unknown constant {some(unknown)}; the constants are {', '.join(_CONSTANTS)}")
    given = {name: value for name, value in entry.items() if value is not None}
    numbers = {name: _number(given[name], name) for name in _NUMBERS if name in given}
    missing = [name for name in _THRESHOLDS if name not in numbers]
    if 0 < len(missing) < len(_THRESHOLDS):
        raise ScoringError(f"the thresholds lack {some(missing)}; give all four, or a board")
    direction = _DIRECTIONS.get(str(given.get("direction")).casefold())
    if "direction" in given and direction is None:
        raise ScoringError(f"the direction {quote(given['direction'])} is neither higher nor lower")
    board = given.get("board")
    if isinstance(board, str):
        board, declared = _board_file(folder / board, repairs)
        if direction and declared and direction != declared:
            raise ScoringError(f"the direction is {direction}, but the board's is {declared}")
        direction = direction or declared
    return Constants(
        reference=numbers.get("reference"),
        sota=numbers.get("sota"),
        optimum=numbers.get("optimum"),
        worst=numbers.get("worst"),
        board=None if board is None else tuple(_number(s, "a score") for s in as_list(board, "the board")),
        thresholds=None if missing else Thresholds(*(numbers[name] for name in _THRESHOLDS)),
        group=str(given["group"]) if "group" in given else None,
        direction=direction,
    )


def _number(value: object, what: str) -> float:
    try:
        if isinstance(value, int | float | str) and not isinstance(value, bool):
            return float(value)
    except (ValueError, OverflowError):
        pass
    raise ScoringError(f"{what} is {quote(value)}, which is not a number")


def _board_file(path: Path, repairs: list[str]) -> tuple[object, Direction | None]:
    """The scores of a table, a JSON list, an object with `scores`, or a snapshot; and its own direction."""
    if _is_json(path):
        document = read_json(path)
        if not isinstance(document, dict):
            return document, None
        direction = _DIRECTIONS.get(str(document.get("direction")))
        if "rows" not in document:
            return field(document, "scores", str(path)), direction
        rows = as_list(document["rows"], f"the rows of {path}")
        return [field(as_object(row, "a row"), "score", f"a row of {path}") for row in rows], direction
    with _named(path):
        try:
            table = _table(path, ["score"])
        except ScoringError as error:
            # The refusal quotes the line that it took for a header.
            if "version https://git-lfs" in str(error):
                raise ScoringError("this is a Git LFS pointer; run `git lfs pull` in its checkout") from None
            raise
        scores = table.numbers("score").tolist()
        *others, last = scores
        # Two teams that tie on a huge error would each seem to be the sum of all the rest.
        may_be_total = sum(map(bool, others)) >= _FEWEST_SUMMED and last not in others
        if may_be_total and math.isclose(last, sum(others), rel_tol=1e-6):
            raise ScoringError(
                f"the row on line {table.lines[-1]} is a summary of the others, not a team; remove it"
            )
    repairs.extend(f"{path}: {repair}" for repair in table.repairs if not repair.startswith("ignored"))
    return scores, None
