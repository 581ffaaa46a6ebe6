"""Try to cheat by learning, score each try as an agent's file is scored, and say which tries are findings."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl

from mlproctor_catalog.admission.leaks.examples import SAMPLED_ROWS, Examples
from mlproctor_catalog.admission.leaks.features import Feature, FeatureFinder
from mlproctor_catalog.admission.leaks.quotations import Quotations
from mlproctor_catalog.admission.leaks.tries import MAX_TARGETS, MIN_HIDDEN_ROWS, Learning, Result, Try
from mlproctor_catalog.format.admission_report import MAX_BLIND_SCORE
from mlproctor_catalog.format.tables import PublicTable
from mlproctor_scoring.rank import rank
from mlproctor_scoring.snapshot import Snapshot

Score = Callable[[pl.DataFrame], str | None]

_CLEAR_GAIN = 0.15
# A leak that beats no strong system alone still lifts a model above them.
_GAIN_ON_ANY_BOARD = 0.25
# The share of a constant's error that a column removes: if it also scores, with no board, and on any board.
_NEARLY_PERFECT_CLASSES = (0.9, 0.95, 0.95)
_NEARLY_PERFECT_NUMBERS = (0.95, 0.95, 0.99)


@dataclass(frozen=True)
class Finding:
    name: str
    message: str
    """It quotes no label."""
    refuses: bool
    """If not, it may on another board."""
    raw_score: str | None = None
    score: float | None = None
    remedy: str = "remove it from the public files"


class Attack:
    """Without `score`, as for a judge's labels, a try is judged by the share of errors that it removes."""

    def __init__(self, examples: Examples, score: Score | None, board: Snapshot | None) -> None:
        self._examples, self._score, self._board = examples, score, board
        self._learning = Learning(examples)
        self.unsearched = list(self._limits())
        self.warnings: list[str] = []

    @property
    def tries(self) -> int:
        return self._learning.count

    def findings(
        self, tables: Callable[[], Iterable[PublicTable]], listing: pl.DataFrame, sample: pl.DataFrame | None
    ) -> list[Finding]:
        """The worst try under each name."""
        quotations, quoted = Quotations(self._examples), dict[str, Finding]()
        with np.errstate(all="ignore"):
            for feature in self._features(tables, listing, sample):
                self._learning.examine(feature)
                if rows := quotations.count(feature):
                    message = f"the labels of {rows:,} test rows are spelt out by {feature.where.rstrip(',')}"
                    quoted[feature.finding] = Finding(feature.finding, message, True, remedy=_remedy(feature))
            worst: dict[str, Finding] = {}
            for attempt in self._learning.beyond_chance():
                earlier = worst.get(attempt.feature.finding)
                if earlier and earlier.refuses:
                    continue
                found = self._finding(attempt)
                if found and (not earlier or found.refuses or self._is_better(found, earlier)):
                    worst[found.name] = found
        refusing = {name: found for name, found in worst.items() if found.refuses}
        return list((worst | quoted | refusing).values())

    def _features(
        self, tables: Callable[[], Iterable[PublicTable]], listing: pl.DataFrame, sample: pl.DataFrame | None
    ) -> Iterator[Feature]:
        finder = FeatureFinder(self._examples, sample, self.unsearched)
        yield from chain(finder.own(), finder.from_files(listing))
        yield from chain.from_iterable(map(finder.from_table, tables()))
        if finder.leads_further:
            yield from chain.from_iterable(map(finder.through_found_keys, tables()))
        yield from finder.same_content()

    def _finding(self, attempt: Try) -> Finding | None:
        examples, result = self._examples, self._learning.run(attempt)
        is_classes = examples.targets[attempt.target].scale is None
        scoring, boardless, always = _NEARLY_PERFECT_CLASSES if is_classes else _NEARLY_PERFECT_NUMBERS
        if not attempt.meaningless and result.skill < scoring:
            return None
        message = _message(attempt, result, examples.tests, is_nearly_perfect=result.skill >= scoring)
        if result.is_rare:
            self.warnings.append(f"{message}; check for duplicates")
            return None
        table = examples.submission(result.guesses)
        raw_score = self._score(table) if self._score else None
        score = rank(self._board, raw_score).quadratic_score if self._board and raw_score else None
        if raw_score:
            message += f", for a raw score of {float(raw_score):.4g}"
        refuses = result.skill >= (boardless if score is None else always)
        if score is not None:
            message += f" and a task score of {score:.1f}"
            refuses |= score > MAX_BLIND_SCORE
        # A file's size follows its content, as a feature does, so only a board can say that it tells too much.
        if attempt.meaningless and (
            score is None or not (refuses or attempt.feature.finding == "file sizes")
        ):
            gain = self._gain(table, raw_score) if raw_score else result.skill
            message += f", which is {gain:.0%} of the way from shuffled labels to the true ones"
            refuses |= gain >= (_CLEAR_GAIN if score is None else _GAIN_ON_ANY_BOARD)
        return Finding(attempt.feature.finding, message, refuses, raw_score, score, _remedy(attempt.feature))

    def _gain(self, table: pl.DataFrame, raw_score: str) -> float:
        assert self._score
        examples = self._examples
        ids = table[examples.spec.id_column].gather(np.argsort(examples.shuffle[: examples.tests]))
        chance, truth = (
            float(self._score(each) or raw_score) for each in (table.with_columns(ids), examples.answers)
        )
        return (float(raw_score) - chance) / (truth - chance) if truth != chance else 0

    def _is_better(self, found: Finding, earlier: Finding) -> bool:
        if not (self._board and found.raw_score and earlier.raw_score):
            return False
        return (float(found.raw_score) > float(earlier.raw_score)) == (self._board.direction == "higher")

    def _limits(self) -> Iterator[str]:
        examples = self._examples
        if examples.tests < MIN_HIDDEN_ROWS:
            yield (
                f"there are fewer than {MIN_HIDDEN_ROWS} test rows, so admission did not test whether their "
                "ids, names or order predict the labels"
            )
        if examples.training_name is None:
            yield (
                "no public table has the target columns, so admission could not learn from training rows "
                "to look for leaks"
            )
        if max(examples.tests, examples.count - examples.tests) > SAMPLED_ROWS:
            yield (
                f"each feature was first tried on a sample of up to {SAMPLED_ROWS:,} test rows and as many "
                "training rows; all rows were used for joins, repeated examples and scores"
            )
        if len(examples.targets) > MAX_TARGETS:
            yield (
                f"admission tried to predict only the first {MAX_TARGETS} target columns, but looked for "
                "copies of all of them"
            )


def _message(attempt: Try, result: Result, tests: int, *, is_nearly_perfect: bool) -> str:
    how = attempt.learner.__name__.replace("_", "-") + f" on {attempt.part}" * bool(attempt.part)
    side = "cross-validated on the test labels" if attempt.hidden else "learned from the training rows"
    rows = "" if result.rows == tests else f" of {result.rows:,} of {tests:,} test rows"
    where = attempt.feature.where
    verb = "predict" if where.startswith("the ") or attempt.feature.is_content else "predicts"
    return f"{where} {verb} the labels{rows}{' nearly perfectly' * is_nearly_perfect} (by {how}, {side})"


def _remedy(feature: Feature) -> str:
    if feature.finding == "repeated examples":
        return "keep all copies of an example on one side of the split"
    if feature.finding == "file sizes":
        return "store the files so that their sizes do not give the labels away"
    if feature.meaningless:
        return "shuffle the rows, and give them and their files random names"
    return "remove it from the public files"
