"""The labels that a prediction may take. `validate` shows them to agents, so they must not give a test row's away."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import polars as pl

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.submission import canonical_label
from mlproctor_scoring.table import read_table

_MAX_CLASSES = 1000
_MAX_PRIVATE_CLASSES = 20
_MIN_ROWS_PER_CLASS = 2


def find_classes(
    targets: Sequence[str], tables: Iterable[Path], answers: Path | None
) -> tuple[str, ...] | None:
    """The public files' labels if they cover the answers; else with the answers' own, if few and shared."""
    public = _labels(tables, targets)
    private = _labels([answers] if answers else [], targets)
    if not private:
        # With no answers to check against, only labels that recur are taken for a closed set.
        recur = all(count >= _MIN_ROWS_PER_CLASS for count in public.values())
        return tuple(sorted(public)) if recur and 2 <= len(public) <= _MAX_CLASSES else None
    if private.keys() <= public.keys():
        return tuple(sorted(public)) if 2 <= len(public) <= _MAX_CLASSES else None
    known = public.keys() | private.keys()
    shared = all(private[label] >= _MIN_ROWS_PER_CLASS for label in private.keys() - public.keys())
    return tuple(sorted(known)) if shared and 2 <= len(known) <= _MAX_PRIVATE_CLASSES else None


def twin_warnings(labels: pl.DataFrame) -> Iterator[str]:
    """A spreadsheet capitalises the odd cell by itself. Warnings leave the author's machine, so none quotes a label."""
    for column in labels:
        distinct = {canonical_label(label) for label in column.unique()}
        if len({label.casefold() for label in distinct}) < len(distinct):
            yield (
                f"some labels in the column {column.name!r} differ only in their case, and count as different "
                "classes; if they are one class, spell it one way"
            )


def _labels(tables: Iterable[Path], targets: Sequence[str]) -> Counter[str]:
    wanted = {target.casefold() for target in targets}
    labels: Counter[str] = Counter()
    for path in tables:
        try:
            frame = read_table(path).frame
        except (ScoringError, OSError):
            continue  # Admission reports the tables that must be readable.
        for column in frame.iter_columns():
            if column.name.strip().casefold() in wanted:
                for label, count in column.drop_nulls().alias("label").value_counts().iter_rows():
                    if label.strip():
                        labels[canonical_label(label)] += count
    return labels
