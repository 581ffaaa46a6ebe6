"""The test rows and then the training rows, with their labels, and what makes neighbouring rows alike."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from mlproctor_catalog.admission.leaks import cells
from mlproctor_catalog.admission.leaks.cells import Floats, Ints, canonical, encode, header
from mlproctor_catalog.admission.leaks.learners import MAX_BINS, Guess, Target, similarity
from mlproctor_catalog.admission.public_tables import SAMPLE, Survey, column, targets_in
from mlproctor_scoring.metrics import METRICS, Cells, lookup
from mlproctor_scoring.spec import SubmissionSpec

SAMPLED_ROWS = 20_000
_MAX_CONFOUNDERS = 100
_NAMED_AS_TIME = re.compile(r"(?i)date|time|day|week|month|year|hour|minute|period|step|^t$|^ds$")


class Examples:
    """Rows are numbered from 0, and the first `tests` of them are the test rows, in the answers' order."""

    def __init__(self, spec: SubmissionSpec, answers: pl.DataFrame, survey: Survey) -> None:
        self.spec, self.answers, self.tests = spec, answers, answers.height
        metric = lookup(spec.metric, spec.metric_options) if spec.metric in METRICS else None
        self._cells = metric.cells if metric else None
        names = answers.select(spec.target_columns)
        if metric:
            self._are_numbers = not (metric.compares_labels or metric.takes_text)
        else:
            self._are_numbers = all(_are_measurements(each) for each in names)
        ids = answers[spec.id_column]
        training, labels = self._training(survey)
        self.training_name = survey.training.name if survey.training and training.height else None
        self.count = self.tests + training.height
        self.labels = pl.concat([names, labels]) if training.height else names
        self.targets = self._targets()
        self.ids = self._beside(ids, training)
        self.test_name, test = SAMPLE, pl.DataFrame()
        self.test_places: Ints | None = None
        if survey.test and (places := places_in(survey.test.frame, ids)) is not None:
            self.test_name, test, self.test_places = survey.test.name, survey.test.frame[places], places
        own = (self._beside(each, training) for each in test if header(each.name) != header(ids.name))
        self.names, self.columns = [self.ids], list[pl.Series]()
        for each in own:
            (self.names if cells.is_names(each[: self.tests]) else self.columns).append(each)
        draws = np.random.RandomState(0x5EED)
        self.shuffle = draws.permutation(self.count) / self.count
        self.fold_keys, self.redundancy = self._fold_keys(draws)

    @property
    def classes(self) -> int:
        first = self.targets[0]
        return int(first.values.max()) + 1 if first.scale is None else 0

    @property
    def shared(self) -> list[pl.Series]:
        """The columns that the training rows have too."""
        return [each for each in self.columns if each[self.tests :].null_count() < self.count - self.tests]

    def is_label(self, text: str) -> bool:
        return canonical(pl.Series([text]))[0] in self._spellings

    def sampled(self, rows: Ints) -> Ints:
        """Places in `rows`. Half of each side's sample is drawn evenly from the classes, so a rare one is in it."""
        sides = np.split(np.arange(len(rows)), [np.searchsorted(rows, self.tests)])
        for at, side in enumerate(sides):
            if len(side) > SAMPLED_ROWS:
                half = SAMPLED_ROWS // 2
                picks = (np.argpartition(by[rows[side]], half)[:half] for by in (self.shuffle, self._turns))
                sides[at] = side[np.union1d(*picks)]
        return np.concatenate(sides)

    def submission(self, guesses: Sequence[Guess]) -> pl.DataFrame:
        names = self.spec.target_columns
        if len(guesses) < len(names):
            (guess,) = guesses
            shares = guess.shares[:, np.arange(len(names)) % guess.shares.shape[1]]
            if len(names) > MAX_BINS:
                shares = shares * ((np.arange(len(names)) == guess.values[:, np.newaxis]) + 1 / len(names))
            columns = [pl.Series(name, shares[:, at]) for at, name in enumerate(names)]
        else:
            columns = [self._column(*each) for each in zip(names, self.targets, guesses, strict=True)]
        table = pl.DataFrame(columns)
        if self._cells is Cells.DISTRIBUTION:
            table = table.select(pl.all() / pl.sum_horizontal(pl.all()))
        return table.with_columns(self.answers[self.spec.id_column])

    @cached_property
    def confounders(self) -> list[tuple[Floats, bool]]:
        """The test rows' values in each column that may account for an order, and whether that column is a time."""
        found = []
        for each in (*self.names, *self.columns[:_MAX_CONFOUNDERS]):
            is_name = any(each is name for name in self.names)
            values = serial_numbers(each) if is_name and not cells.is_dates(each) else encode(each)
            if values is not None and ((is_time := self._is_time(each, values)) or not is_name):
                found.append((values[: self.tests], is_time))
        return [*found, (self.fold_keys[: self.tests], False)] if self.redundancy > 1 else found

    def grouping(self, feature: Floats, rows: Ints) -> float:
        """How alike a group's labels are, if the feature names groups that the split keeps apart. Otherwise 0."""
        tested, trained = feature[rows < self.tests], feature[rows >= self.tests]
        groups = len(np.unique(tested))
        if not max(4, self.classes) < groups < 0.8 * len(tested) or np.isin(tested, trained).mean() > 0.5:
            return 0
        if not 4 < len(np.unique(trained)) < 0.8 * len(trained):
            return 0
        rows = rows[rows >= self.tests]
        alike = similarity(trained, self.targets[0][rows], self.shuffle[rows])
        return alike if alike > 2 / np.sqrt(len(rows)) else 0

    def _fold_keys(self, draws: np.random.RandomState) -> tuple[Floats, float]:
        """A random key for each row, the same within a group, and how many rows of a group tell as much as one."""
        rows, best = np.arange(self.count), (draws.permutation(self.count) / self.count, 1.0)
        stems = (name.str.replace(r"[\W_][^\W_]+(\.\w+)?$", "") for name in self.names)
        for each in (*self.shared[:_MAX_CONFOUNDERS], *stems):
            tested = each[: self.tests]
            if tested.n_unique() >= 0.8 * self.tests or (alike := self.grouping(encode(each), rows)) <= 0:
                continue
            if (redundancy := 1 + (self.tests / tested.n_unique() - 1) * alike) > best[1]:
                groups = np.unique(encode(each), return_inverse=True)[1]
                best = (draws.permutation(groups.max() + 1) / (groups.max() + 1))[groups], redundancy
        return best

    def _is_time(self, source: pl.Series, values: Floats) -> bool:
        """Whether the test rows come later than the training rows, by a date or by the counter of a series."""
        tested, trained = values[: self.tests], values[self.tests :]
        is_called_so = cells.is_dates(source) or bool(_NAMED_AS_TIME.search(source.name))
        if not len(trained):
            return is_called_so
        if not (tested >= np.nanmax(trained, initial=-np.inf)).mean() > 0.9 or np.isnan(trained).all():
            return False
        target = self.targets[0]
        if is_called_so or target.scale is None or not _is_evenly_spaced(values):
            return is_called_so
        past, future = target.values[self.tests :][np.argsort(trained)], target.values[np.argsort(tested)]
        return _is_one_series(past, future)

    @cached_property
    def _spellings(self) -> set[str]:
        return {
            label for name in self.spec.target_columns for label in canonical(self.answers[name].unique())
        }

    @cached_property
    def _turns(self) -> Floats:
        frame = pl.DataFrame({"key": self.shuffle, "class": self.targets[0].bins})
        side = pl.int_range(self.count) < self.tests
        return frame.select(pl.col("key").rank().over("class", side) + pl.col("key")).to_series().to_numpy()

    def _training(self, survey: Survey) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The rows that have every label, and those labels."""
        frame = survey.training.frame if survey.training else pl.DataFrame()
        for name in self.spec.target_columns:
            if (labels := column(frame, name)) is not None:
                labels = canonical(labels)
                if self._are_numbers:
                    labels = labels.cast(pl.Float64, strict=False).abs() < 1e100
                frame = frame.filter(labels.fill_null(False) if self._are_numbers else labels.is_not_null())
        found = targets_in(frame, self.spec)
        return (pl.DataFrame(), pl.DataFrame()) if found is None else (frame, found)

    def _beside(self, tested: pl.Series, training: pl.DataFrame) -> pl.Series:
        trained = column(training, tested.name.strip())
        if trained is None:
            return tested.clone().extend_constant(None, training.height)
        return pl.concat([tested, trained], rechunk=True)

    def _targets(self) -> list[Target]:
        if not self._are_numbers:
            codes = (canonical(each).fill_null("").rank("dense").to_numpy() - 1 for each in self.labels)
            return [Target.of_classes(each.astype(np.int64)) for each in codes]
        numbers = [canonical(each).cast(pl.Float64, strict=False).to_numpy() for each in self.labels]
        numbers = [np.clip(np.nan_to_num(each), -1e100, 1e100) for each in numbers]
        if self._cells is Cells.PROBABILITY and len(numbers) > 1:
            return [Target.of_classes(np.argmax(numbers, axis=0))]
        if self._cells in (Cells.PROBABILITY, Cells.RANKING):
            return [Target.of_classes((each > 0.5).astype(np.int64)) for each in numbers]
        return [Target.of_numbers(each, self.tests) for each in numbers]

    def _column(self, name: str, target: Target, guess: Guess) -> pl.Series:
        if target.scale is not None:
            floor = 0 if self._cells in (Cells.NON_NEGATIVE, Cells.DISTRIBUTION) else -np.inf
            return pl.Series(name, np.maximum(guess.values, floor))
        if self._are_numbers:
            return pl.Series(name, guess.shares[:, -1])
        # A class is spelt as the answers spell it. One that they lack is wrong in any spelling.
        rows = np.zeros(int(target.values.max()) + 1, np.int64)
        rows[target.values[: self.tests].astype(np.int64)] = np.arange(self.tests)
        return self.answers[name].gather(rows[guess.values.astype(np.int64)])


def places_in(frame: pl.DataFrame, ids: pl.Series) -> Ints | None:
    """The row of each id, if the table has every one."""
    theirs = column(frame, ids.name)
    if theirs is None:
        return None
    if theirs.equals(ids):
        return np.arange(len(ids))
    rows = pl.DataFrame({"id": canonical(theirs)}).with_row_index().unique("id", keep="first")
    ours = pl.DataFrame({"id": canonical(ids)})
    found = ours.join(rows, on="id", how="left", maintain_order="left")["index"]
    return None if found.has_nulls() else found.to_numpy().astype(np.int64)


def serial_numbers(names: pl.Series) -> Floats | None:
    """The numbers of names such as `17` or `frames/17.png`, if they count rows and the rest tells only the side."""
    text, last = names.cast(pl.String), r"([0-9]{1,15})([^0-9]*(\.[A-Za-z]\w{0,4})?)$"
    rest = cells.spread_sample(text).str.replace(last, "${2}")
    if rest.n_unique() > 2 or (rest != rest.shift()).sum() > 1:
        return None
    numbers = text.str.extract(last).cast(pl.Float64).to_numpy()
    return numbers if _is_evenly_spaced(numbers) else None


def follows(feature: Floats, column: Floats) -> bool:
    """Whether the rows, in the feature's order, are sorted by a column or stand in its groups."""
    column = np.nan_to_num(column, nan=-1e101)
    steps, distinct = np.diff(column[np.lexsort((column, feature))]), len(np.unique(column))
    if distinct < 2:
        return False
    repeats = len(column) - distinct >= min(len(column) / 3, 200)
    return bool((steps >= 0).all() or (steps <= 0).all() or (repeats and np.count_nonzero(steps) < distinct))


def _is_evenly_spaced(values: Floats) -> bool:
    steps = np.diff(np.unique(values[~np.isnan(values)]))
    return len(steps) > 0 and bool(np.isclose(steps, steps.min()).mean() > 0.75)


def _is_one_series(past: Floats, future: Floats) -> bool:
    """The past depends on itself at some lag, and the future does not start a sorted run over again."""
    if len(past) < 20 or not past.std():
        return False
    centred = (past - past.mean()) / past.std()
    lagged = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * len(past))) ** 2)[1 : len(past) // 2]
    trends = [np.corrcoef(each, np.arange(len(each)))[0, 1] if each.std() else 0 for each in (past, future)]
    start = np.array_split(future, 2)[0].mean()
    first, last = (half.mean() for half in np.array_split(past, 2))
    starts_over = trends[0] * trends[1] > 0.25 and abs(start - first) < abs(start - last)
    return bool(lagged.max() > 4 * np.sqrt(len(past))) and not starts_over


def _are_measurements(labels: pl.Series) -> bool:
    return labels.n_unique() > MAX_BINS and not canonical(labels).cast(pl.Float64, strict=False).has_nulls()
