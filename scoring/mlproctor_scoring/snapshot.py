"""A snapshot, which is a frozen board: sealing one, and refusing one that cannot be ranked against."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import ROUND_HALF_EVEN, Context, Decimal, InvalidOperation
from typing import Any, Self

from mlproctor_scoring.canonical import canonical_sha256
from mlproctor_scoring.documents import as_list, as_object, choice_field, field, require_true, text_field
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.spec import Direction, Track
from mlproctor_scoring.wording import quote

MAX_DECIMALS = 15
MAX_SCORE_CHARACTERS = 1000
_EXPONENTS = range(-400, 309)  # Every float fits. Rounding 1e999999999 would need a gigabyte of digits.
_UNITS = {Track.OFFICIAL: "team", Track.OFFLINE: "reference_system"}
_WHAT = "the snapshot"


def seal(obj: Mapping[str, Any]) -> dict[str, Any]:
    """A copy whose `sha256` covers every other key. Sealing judges nothing; `Snapshot.parse` does."""
    content = {key: value for key, value in as_object(obj, _WHAT).items() if key != "sha256"}
    try:
        return content | {"sha256": canonical_sha256(content)}
    except UnicodeError:
        raise ScoringError("the snapshot holds text that is not valid Unicode") from None
    except ValueError:
        raise ScoringError("the snapshot holds a NaN or infinite number") from None
    except (TypeError, RecursionError) as error:
        raise ScoringError(f"the snapshot cannot be written as JSON: {error}") from None


def rounded_score(value: object, decimals: int | None, what: str) -> Decimal:
    """A score as it is compared: its decimal text, rounded half to even."""
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise ScoringError(f"{what} must be a number or a string that holds one, not {quote(value)}")
    # A context of our own, so that the caller's decimal settings cannot change a rank.
    context = Context(prec=_EXPONENTS.stop + MAX_DECIMALS + 1, rounding=ROUND_HALF_EVEN)
    try:
        score = Decimal(text := str(value), context)
    except (InvalidOperation, ValueError):
        raise ScoringError(f"{what} is {quote(value)}, which is not a number such as 0.125") from None
    if len(text) > MAX_SCORE_CHARACTERS:
        raise ScoringError(
            f"{what} is {quote(value)}, which is longer than {MAX_SCORE_CHARACTERS:,} characters"
        )
    if not score.is_finite():
        raise ScoringError(f"{what} is {quote(value)}; NaN and infinite scores are not allowed")
    if score.adjusted() not in _EXPONENTS:
        raise ScoringError(f"{what} is {quote(value)}, whose exponent is outside -400 to 308")
    return score if decimals is None else score.quantize(Decimal((0, (1,), -decimals)), context=context)


@dataclass(frozen=True)
class Snapshot:
    sha256: str
    competition_id: str
    metric: str
    direction: Direction
    test_set_id: str
    split: str
    track: Track
    score_decimals: int | None
    scores: tuple[Decimal, ...]
    """Rounded, in ascending order."""

    @classmethod
    def parse(cls, obj: object) -> Self:
        document = as_object(obj, _WHAT)
        sha256 = _verified_hash(document)
        require_true(document, "frozen", _WHAT)
        text_field(document, "source_url", _WHAT)
        text_field(document, "frozen_at", _WHAT)
        decimals = _decimals(document)
        snapshot = cls(
            sha256=sha256,
            competition_id=text_field(document, "competition_id", _WHAT),
            metric=text_field(document, "metric", _WHAT),
            direction=choice_field(document, "direction", Direction, _WHAT),
            test_set_id=_identified(document, "test_set_id"),
            split=_identified(document, "split"),
            track=choice_field(document, "track", Track, _WHAT),
            score_decimals=decimals,
            scores=_scores(document, decimals),
        )
        _require_fit_for_track(document, snapshot.track)
        return snapshot


def _verified_hash(document: Mapping[str, object]) -> str:
    if "sha256" not in document:
        raise ScoringError("the snapshot has no sha256 hash; seal it with `proctor score seal`")
    actual: str = seal(document)["sha256"]
    if document["sha256"] != actual:
        raise ScoringError("the snapshot's sha256 hash does not match its content: it changed after sealing")
    return actual


def _identified(document: Mapping[str, object], key: str) -> str:
    name = text_field(document, key, _WHAT)
    if name.strip().casefold() in ("unknown", "unverified"):
        raise ScoringError(f"the snapshot's {key} is {quote(name)}; a rank needs a known test set and split")
    return name


def _decimals(document: Mapping[str, object]) -> int | None:
    value = document.get("score_decimals")
    if value is None or (type(value) is int and 0 <= value <= MAX_DECIMALS):
        return value
    raise ScoringError(f"score_decimals must be an integer from 0 to 15, or null, not {quote(value)}")


def _scores(document: Mapping[str, object], decimals: int | None) -> tuple[Decimal, ...]:
    rows = as_list(field(document, "rows", _WHAT), "the snapshot's rows")
    if len(rows) < 2:
        raise ScoringError(f"a snapshot needs at least two rows, and this one has {len(rows)}")
    by_id: dict[str, Decimal] = {}
    for number, item in enumerate(rows, 1):
        what = f"snapshot row {number}"
        row = as_object(item, what)
        name = text_field(row, "id", what)
        if name in by_id:
            raise ScoringError(f"{what} repeats the id {quote(name)}; ids must be unique")
        by_id[name] = rounded_score(field(row, "score", what), decimals, f"the score of {what}")
    scores = sorted(by_id.values())
    if scores[0] == scores[-1]:
        raise ScoringError("all of the snapshot's scores are equal once rounded, so it cannot rank anything")
    return tuple(scores)


def _require_fit_for_track(document: Mapping[str, object], track: Track) -> None:
    if (unit := document.get("unit")) != _UNITS[track]:
        raise ScoringError(f"an {track} snapshot's unit must be {_UNITS[track]!r}, not {quote(unit)}")
    if track is Track.OFFICIAL:
        if (split := document["split"]) not in ("public", "private"):
            raise ScoringError(f"an official snapshot's split must be public or private, not {quote(split)}")
        require_true(document, "final", "the official snapshot")
        require_true(document, "complete", "the official snapshot")
