"""Finding rows by a list of keys, in a statement whose text is the same however many there are.

`IN (?, ?, ...)` is written out, parsed and planned afresh for each length, which costs more than the search.
"""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

Row = TypeVar("Row")

_TEXTS = sa.JSON().with_variant(postgresql.ARRAY(sa.String()), "postgresql")


class Lookup(Generic[Row]):
    """Finds one row by its key. Those that a transaction was told to expect are all read when the first is wanted."""

    def __init__(self, fetch: Callable[[Session, list[str]], Mapping[str, Row]]) -> None:
        self._fetch = fetch

    def expect(self, session: Session, key: str) -> None:
        """Only in a transaction that changes nothing, and before it has looked any up."""
        session.info.setdefault((self, "keys"), set()).add(key)

    def __call__(self, session: Session, key: str) -> Row | None:
        expected = session.info.get((self, "keys"), ())
        if key not in expected:
            return self._fetch(session, [key]).get(key)
        if self not in session.info:
            session.info[self] = self._fetch(session, list(expected))
        rows: Mapping[str, Row] = session.info[self]
        return rows.get(key)


class _Among(FunctionElement[bool]):
    # It has no Boolean type, since SQLite would then be given `... = 1`, and use no index.
    inherit_cache = True


def among(text: sa.SQLColumnExpression[str | None], parameter: str) -> sa.ColumnElement[bool]:
    """Whether the text is in the list that is passed under that name."""
    return _Among(text, sa.bindparam(parameter, type_=_TEXTS))


@compiles(_Among)
def _in_array(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    text, texts = (compiler.process(part, **options) for part in element.clauses)
    return f"({text}) = ANY ({texts})"


@compiles(_Among, "sqlite")
def _in_json(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    text, texts = (compiler.process(part, **options) for part in element.clauses)
    return f"({text}) IN (SELECT value FROM json_each({texts}))"
