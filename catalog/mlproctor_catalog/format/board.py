"""private/reference.csv, sealed as the task's snapshot."""

import math
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from pydantic import JsonValue

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.config import Settings
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.snapshot import Snapshot, seal
from mlproctor_scoring.spec import Direction, Track

REFERENCE = "private/reference.csv"
MIN_ROWS = 20
PAGE_SIZES = (20, 50, 100, 200)


def seal_board(root: Path, settings: Settings, test_set_id: str) -> dict[str, JsonValue]:
    """Rows are sealed best first, so the file's order does not matter."""
    rows = _best_first(_read_rows(root / REFERENCE), settings.direction)
    official = settings.track is Track.OFFICIAL
    source = settings.source
    frozen_at = settings.frozen_at or datetime.fromtimestamp((root / REFERENCE).stat().st_mtime, UTC)
    try:
        snapshot: dict[str, JsonValue] = seal(
            {
                "competition_id": (official and source.competition) or settings.id,
                "metric": settings.metric,
                "direction": settings.direction.value,
                "test_set_id": test_set_id,
                "split": "public" if official and source.score_field == "public" else "private",
                "track": settings.track.value,
                "unit": "team" if official else "reference_system",
                "frozen": True,
                "complete": True,
                "final": True,
                "score_decimals": settings.score_decimals,
                "frozen_at": _stamp(frozen_at),
                "source_url": source.url or _stand_in_url(settings),
                "rows": rows,
            }
        )
        Snapshot.parse(snapshot)
    except ScoringError as error:
        raise TaskError(f"{REFERENCE} cannot be frozen: {error}") from error
    return snapshot


def with_rows_of(path: Path, snapshot: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
    """A snapshot of the same contest, sealed now, whose rows are an `id,score` table's."""
    rows = _best_first(_read_rows(path, str(path)), Direction(str(snapshot["direction"])))
    if rows == snapshot["rows"]:
        raise TaskError(f"{path} holds the same rows as the snapshot; there is nothing to correct")
    return seal({**snapshot, "rows": rows, "frozen_at": _stamp(datetime.now(UTC))})


def board_problems(root: Path, settings: Settings) -> list[str]:
    """A platform lists its board best first, so any other order means another column or another direction."""
    if settings.track is Track.OFFLINE:
        return []
    scores = _scores(root)
    if scores == sorted(scores, reverse=settings.direction is Direction.HIGHER):
        return []
    return [
        f"{REFERENCE} is not sorted best first, as a platform lists it; check the direction, "
        f"and that these are the {settings.source.score_field} scores"
    ]


def board_warnings(root: Path, settings: Settings, *, evidenced: bool) -> list[str]:
    """Signs that a board which can be sealed is not the whole, final one."""
    scores, warnings = _scores(root), []
    if len({f"{score:.{settings.score_decimals}f}" for score in scores}) < len(set(scores)) / 2:
        warnings.append(f"{REFERENCE}: rounding makes most scores tie; raise score_decimals")
    if settings.track is Track.OFFICIAL and not evidenced:
        warnings.append(
            f"{REFERENCE} was not frozen by `proctor task prepare`, so nothing shows that it is the whole, "
            f"final {settings.source.score_field} board"
        )
        if len(scores) in PAGE_SIZES:
            warnings.append(f"{REFERENCE} has exactly {len(scores)} rows; check that it is not just one page")
    return warnings


def _scores(root: Path) -> list[Decimal]:
    return [Decimal(score) for _, score in _read_rows(root / REFERENCE)]


def _best_first(rows: list[tuple[str, str]], direction: Direction) -> list[JsonValue]:
    ordered = sorted(sorted(rows), key=lambda row: Decimal(row[1]), reverse=direction is Direction.HIGHER)
    return [{"id": name, "score": score} for name, score in ordered]


def _stamp(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def _stand_in_url(settings: Settings) -> str:
    if settings.track is Track.OFFICIAL:
        return f"mlproctor:platform/{settings.source.platform}/{settings.source.competition}"
    return f"mlproctor:task/{settings.id}"


def _read_rows(path: Path, shown: str = REFERENCE) -> list[tuple[str, str]]:
    from mlproctor_scoring.table import read_table  # not in a gateway, which would load polars with it

    if not path.is_file():
        raise TaskError(f"{shown} is missing; list the id and score of at least {MIN_ROWS} systems there")
    try:
        table = read_table(path, ["id", "score"])
        names = [name or "" for name in table.frame["id"]]
    except (ScoringError, OSError) as error:
        raise TaskError(f"{shown}: {error}") from error
    faults = []
    if len(names) < MIN_ROWS:
        faults.append(f"{shown} has {len(names)} rows; a board needs at least {MIN_ROWS}")
    if "" in names:
        faults.append(f"{shown} has a row with no id; name every system")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        faults.append(f"{shown} has repeated ids ({', '.join(repeated[:5]):.200}); keep one row for each")
    try:
        scores = list(table.number_texts("score"))
    except ScoringError as error:
        faults.append(f"{shown}: {error}")
    if faults:
        raise TaskError(faults)
    rows = list(zip(names, scores, strict=True))
    if summary := _summary_row(rows):
        raise TaskError(f"{shown}: the row {summary!r} is a summary of the others, not a system; remove it")
    return rows


def _summary_row(rows: list[tuple[str, str]]) -> str | None:
    """A spreadsheet's closing row. A system may well be called "mean" or "sum", so the value must fit too."""
    *others, (name, score) = rows
    total = sum(float(other) for _, other in others)
    word = name.casefold().strip(" :")
    expected = total / len(others) if word in ("mean", "average") else total
    fits = word in ("mean", "average", "sum", "total", "totals", "grand total")
    return name if fits and math.isclose(float(score), expected, rel_tol=1e-4) else None
