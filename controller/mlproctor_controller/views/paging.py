"""A list, a page at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from mlproctor_controller.storage.transaction import Transaction

SIZE = 25

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Page(Generic[T]):
    items: Sequence[T]
    next: int | None
    """What to ask with for the page that follows, if one does."""

    def map(self, change: Callable[[T], U]) -> "Page[U]":
        return Page([change(item) for item in self.items], self.next)


def newest(
    tx: Transaction, query: sa.Select[*tuple[Any, ...]], key: Any, start: int | None, size: int = SIZE
) -> Page[Any]:
    """By a falling key, so that a late page costs no more than the first."""
    if start is not None:
        query = query.where(key <= start)
    rows = tx.session.execute(query.add_columns(key).order_by(key.desc()).limit(size + 1)).all()
    return Page([row[0] for row in rows[:size]], rows[size][-1] if len(rows) > size else None)


def skipping(
    tx: Transaction, query: sa.Select[*tuple[Any, ...]], start: int | None, size: int = SIZE
) -> Page[Any]:
    """By offset, for an ordered query that has no such key."""
    rows = tx.session.execute(query.offset(start or 0).limit(size + 1)).all()
    return Page(rows[:size], (start or 0) + size if len(rows) > size else None)


def sliced(items: Sequence[T], start: int | None, size: int = SIZE) -> Page[T]:
    end = (start or 0) + size
    return Page(items[start or 0 : end], end if len(items) > end else None)
