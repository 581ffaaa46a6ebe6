"""Learn from each part of a feature, and keep the tries that are better than chance."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mlproctor_catalog.admission.leaks import cells, learners
from mlproctor_catalog.admission.leaks.cells import Floats, Ints
from mlproctor_catalog.admission.leaks.examples import Examples, follows
from mlproctor_catalog.admission.leaks.features import Feature
from mlproctor_catalog.admission.leaks.learners import Guess, Learner, Target, curve, look_up, threshold

MIN_HIDDEN_ROWS = 30
MAX_TARGETS = 30
_DOUBT_BITS = 10
"""Of all the tries of one kind on a sound task, one is taken for a finding about once in 2**10 tasks."""
_PROMISING = 0.8
_KEPT = 3
_FEW_VALUES = 24

_Subset = Literal["", "filled", "recurring"]


@dataclass(frozen=True)
class Try:
    feature: Feature
    part: str
    target: int
    learner: Learner
    hidden: bool
    """It learned from the answers of other test rows, and not from the training rows."""
    meaningless: bool
    """As its feature's, but false if the feature only repeats a column."""
    bits: float = 0
    skill: float = 0
    only: _Subset = ""
    """The rows on which alone it is measured, if not all."""


@dataclass(frozen=True)
class Result:
    """Of a try on all rows."""

    guesses: list[Guess]
    skill: float
    rows: int
    is_rare: bool
    """The rows that it knows recur no more than real data's do."""


class Learning:
    def __init__(self, examples: Examples) -> None:
        self._examples = examples
        self._tried = Counter[bool]()
        self._kept: dict[tuple[str, bool], list[Try]] = {}

    @property
    def count(self) -> int:
        return self._tried.total()

    def examine(self, feature: Feature) -> None:
        examples = self._examples
        if np.searchsorted(feature.rows, examples.tests) < 2:
            return
        places = np.arange(len(feature.rows)) if feature.is_content else examples.sampled(feature.rows)
        seen: set[bytes] = set()
        for part in cells.cut(feature.values.gather(places), feature.parts):
            if part.n_unique() < 2:
                continue
            values = cells.encode(part)
            if (mark := np.unique(values, return_inverse=True)[1].tobytes()) not in seen:
                seen.add(mark)
                self._examine_part(feature, part.name, values, places)
        if not feature.meaningless and not feature.is_content:
            self._examine_filled(feature)

    def beyond_chance(self) -> Iterator[Try]:
        """The more was tried, the more evidence a try needs."""
        for tries in self._kept.values():
            yield from (
                each
                for each in tries
                if each.bits >= _DOUBT_BITS + np.log2(self._tried[each.feature.meaningless])
            )

    def run(self, attempt: Try) -> Result:
        examples, feature = self._examples, attempt.feature
        (part,) = cells.cut(feature.values, {"": feature.parts[attempt.part]})
        values, rows = cells.encode(part), feature.rows
        if attempt.only == "filled":
            filled = cells.is_filled(feature.values)
            values, rows = cells.encode(feature.values.filter(filled)), rows[filled]
        values, tests = _filled(values), rows < examples.tests
        guesses = []
        for at, target in enumerate(examples.targets):
            learner = threshold if attempt.learner is curve and target.scale is None else attempt.learner
            guess = self._guess(replace(attempt, learner=learner), values, rows, target)
            guesses.append(Guess.constant(target[np.arange(examples.tests)], examples.tests))
            guesses[-1].put(rows[tests], guess)
            if at == attempt.target:
                judged = rows[tests][guess.known] if attempt.only == "recurring" else rows[tests]
        skill = learners.skill(guesses[attempt.target][judged], examples.targets[attempt.target][judged])
        share, counts = len(judged) / examples.tests, np.unique(values[~tests], return_counts=True)[1]
        usual = counts[counts > 1].sum() / max(counts.sum(), 1)
        is_rare = attempt.only == "recurring" and share < min(0.1, max(0.01, 2 * usual))
        return Result(guesses, skill, len(judged), is_rare)

    def _examine_filled(self, feature: Feature) -> None:
        """A column may tell all about the few rows that it is filled for, so those are sampled on their own."""
        values = feature.values
        places = np.flatnonzero(cells.is_filled(values))
        tested = np.searchsorted(feature.rows[places], self._examples.tests)
        if 2 <= tested < np.searchsorted(feature.rows, self._examples.tests):
            places = places[self._examples.sampled(feature.rows[places])]
            self._examine_part(feature, "", cells.encode(values.gather(places)), places, "filled")

    def _examine_part(
        self, feature: Feature, part: str, values: Floats, places: Ints, only: _Subset = ""
    ) -> None:
        examples, rows = self._examples, feature.rows[places]
        tests = rows < examples.tests
        if np.isnan(values[~tests]).all():
            values, rows, places, tests = values[tests], rows[tests], places[tests], tests[tests]
        values = _filled(values)
        confounders: list[bool] | None = None
        for at, target in enumerate(examples.targets[:MAX_TARGETS]):
            for attempt in self._attempts(feature, part, at, values, rows, only):
                if (found := self._measured(attempt, values, rows, target)) is None:
                    continue
                if confounders is None:
                    confounders = self._confounders(feature, values[tests], places[tests])
                # Nobody is told the future of a series, or the label of another row of a new group.
                if found.hidden and (
                    any(confounders) or (found.learner is look_up and examples.grouping(values, rows))
                ):
                    continue
                found = replace(found, meaningless=feature.meaningless and not confounders)
                if found.meaningless or found.skill >= _PROMISING:
                    kept = self._kept.setdefault((feature.finding, found.meaningless), [])
                    kept.append(found)
                    kept.sort(key=lambda each: (-round(each.skill, 2), each.hidden, -each.bits))
                    strongest = max(kept, key=lambda each: each.bits)
                    kept[_KEPT:] = [each for each in kept[_KEPT:] if each is strongest]

    def _attempts(
        self, feature: Feature, part: str, at: int, values: Floats, rows: Ints, only: _Subset
    ) -> Iterator[Try]:
        examples, target = self._examples, self._examples.targets[at]
        tests = rows < examples.tests
        distinct = len(np.unique(values[tests]))
        is_too_few = feature.meaningless and examples.tests < MIN_HIDDEN_ROWS
        ways: list[Learner] = [look_up]
        if not feature.is_content and distinct > (_FEW_VALUES if part else 2):
            ways += [threshold] if target.scale is None else [threshold, curve]
        for hidden in (False, True):
            side = tests if hidden else ~tests
            if not side.any() or (hidden and (is_too_few or distinct < 2)):
                continue
            self._tried[feature.meaningless] += len(ways)
            # Where only a nearly perfect guess counts, rows with neighbouring values must be alike.
            is_worth_it = feature.meaningless or (
                learners.similarity(values[side], target[rows[side]], examples.shuffle[rows[side]]) > 0.4
            )
            for learner in ways:
                recurs = learner is look_up and not hidden and not part and not feature.meaningless
                if recurs or (
                    is_worth_it and not (hidden and learner is look_up and distinct > 0.8 * side.sum())
                ):
                    subset: _Subset = "recurring" if recurs and not only else only
                    yield Try(feature, part, at, learner, hidden, feature.meaningless, only=subset)

    def _measured(self, attempt: Try, values: Floats, rows: Ints, target: Target) -> Try | None:
        """With its evidence and its skill, or None if it cannot be a finding."""
        examples, tests = self._examples, rows < self._examples.tests
        tested, fold_keys = target[rows[tests]], examples.fold_keys[rows]
        if attempt.hidden:
            bits = learners.evidence_within(attempt.learner, values[tests], tested, fold_keys[tests])
            if bits < _DOUBT_BITS * examples.redundancy:
                return None
        guess = self._guess(attempt, values, rows, target)
        if attempt.only == "recurring":
            guess, tested = guess[guess.known], tested[guess.known]
        skill = learners.skill(guess, tested)
        if not len(tested.values) or (skill < _PROMISING and not attempt.meaningless):
            return None
        if not attempt.hidden:
            bits = learners.evidence(guess, tested)
            # The training rows may confirm a few test rows.
            if bits > _DOUBT_BITS / 2 and attempt.only != "recurring":
                bits += learners.evidence_within(
                    attempt.learner, values[~tests], target[rows[~tests]], fold_keys[~tests]
                )
        bits /= examples.redundancy
        return replace(attempt, bits=bits, skill=skill) if bits >= _DOUBT_BITS else None

    def _guess(self, attempt: Try, values: Floats, rows: Ints, target: Target) -> Guess:
        tests = rows < self._examples.tests
        if attempt.hidden:
            fold_keys = self._examples.fold_keys[rows[tests]]
            return learners.cross_validated(attempt.learner, values[tests], target[rows[tests]], fold_keys)
        return attempt.learner(values[~tests], target[rows[~tests]], values[tests])

    def _confounders(self, feature: Feature, values: Floats, places: Ints) -> list[bool]:
        """For each column that the feature only repeats, whether that column is a time."""
        rows = feature.rows[places]
        columns = [(each[rows], is_time) for each, is_time in self._examples.confounders]
        columns += [(cells.encode(each.gather(places)), cells.is_dates(each)) for each in feature.neighbours]
        bases = [values] if feature.counter is None else [values, feature.counter[places]]
        return [is_time for column, is_time in columns if any(follows(base, column) for base in bases)]


def _filled(values: Floats) -> Floats:
    """A missing value is one of its own, below all others."""
    lowest = np.nanmin(values, initial=0)
    return np.where(np.isnan(values), lowest - 1 - abs(lowest) / 1000, values)
