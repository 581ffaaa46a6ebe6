"""What a check has found."""

import contextlib
from collections.abc import Iterator, Mapping, Set
from typing import Any

import sqlalchemy.exc

from mlproctor._admin import audit

MOST_PROBLEMS = 200


def as_far_as(rendered: Any, logged: Any) -> Any:
    """Today's rendering of an entry, without the fields that the release which logged it did not have.

    The entry is hashed, so nobody can hide an edited row by taking a field out of it.
    """
    if isinstance(rendered, dict) and isinstance(logged, dict):
        return {name: as_far_as(value, logged[name]) for name, value in rendered.items() if name in logged}
    if isinstance(rendered, list) and isinstance(logged, list) and len(rendered) == len(logged):
        return list(map(as_far_as, rendered, logged))
    return rendered


class Findings(audit.Findings):
    def add(self, subject: str, fault: str) -> None:
        self.ok = False
        self.problem_count += 1
        if len(self.problems) < MOST_PROBLEMS:
            self.problems.append(f"{subject}: {fault}")

    def compare(self, subject: str, stored: Mapping[str, Any], logged: Mapping[str, Any]) -> None:
        """Each field that the database gives, against the log's."""
        for name, value in stored.items():
            if (other := logged.get(name)) != value:
                self.add(subject, f"{name} is {value!r:.200} by the database, and {other!r:.200} in the log")

    def compare_rows(self, subject: str, stored: Set[tuple[Any, ...]], logged: Set[tuple[Any, ...]]) -> None:
        for row in sorted(stored ^ logged, key=str):
            place = "database" if row in stored else "log"
            self.add(subject, f"{', '.join(map(str, row)):.400} is only in the {place}")

    @contextlib.contextmanager
    def about(self, subject: str) -> Iterator[None]:
        """An edited row can break any code that reads it. That is a finding, and the check goes on."""
        try:
            yield
        except sqlalchemy.exc.OperationalError:
            raise
        except Exception as error:
            self.add(subject, f"cannot be read ({type(error).__name__}: {error!s:.200})")
