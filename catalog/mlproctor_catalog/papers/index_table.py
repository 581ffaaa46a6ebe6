"""The table in which an operator gives papers their titles and dates."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.papers import dates
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.table import Table, read_table
from mlproctor_scoring.wording import quote, some

NAMES = ("index.csv", "index.tsv")

_COLUMNS = {
    "file": ("file", "filename", "path", "id"),
    "date": ("date", "published", "publicationdate", "year"),
    "title": ("title",),
}
_MOST_PROBLEMS = 20


class Row(NamedTuple):
    title: str = ""
    date: str = ""


def read_index(path: Path, names: Iterable[str]) -> dict[str, Row]:
    """By the paper's name. Any faulty row is an error, since its paper might otherwise get an earlier date."""
    try:
        table = read_table(path)
    except ScoringError as error:
        raise TaskError(f"{path} cannot be read as a table: {error}") from None
    columns = {role: _column(table, spellings) for role, spellings in _COLUMNS.items()}
    if not (columns["file"] and columns["date"]):
        raise TaskError(f"{path} needs the columns file and date; it has {some(table.frame.columns)}")
    named = defaultdict(list)
    for name in names:
        for spelling in (name, posixpath.splitext(name)[0]):
            named[spelling].append(name)
    rows: dict[str, Row] = {}
    problems = []
    for line, cells in zip(table.lines, table.frame.iter_rows(named=True), strict=True):
        file, date, title = (cells.get(column, "") for column in columns.values())
        meant = named.get(posixpath.normpath(unicodedata.normalize("NFC", file).replace("\\", "/")))
        if not meant:
            problems.append(f"line {line}: the folder has no paper {quote(file)}; correct or remove the row")
        elif rows.keys() & meant:
            problems.append(f"line {line}: {quote(file)} has a row already; keep one")
        else:
            try:
                rows |= dict.fromkeys(meant, Row(title, date and dates.parse(date)))
            except ValueError as error:
                problems.append(f"line {line}: {quote(date)} {error}")
    if problems:
        more = [f"has {len(problems) - _MOST_PROBLEMS:,} more faulty rows"] * (len(problems) > _MOST_PROBLEMS)
        raise TaskError(f"{path} {problem}" for problem in problems[:_MOST_PROBLEMS] + more)
    return rows


def _column(table: Table, spellings: tuple[str, ...]) -> str:
    written = {re.sub(r"[\W_]", "", name).casefold(): name for name in table.frame.columns}
    return next((written[spelling] for spelling in spellings if spelling in written), "")
