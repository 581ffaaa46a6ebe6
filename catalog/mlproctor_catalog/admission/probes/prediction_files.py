"""The files that admission submits. The same task always gives the same bytes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mlproctor_catalog.admission.public_tables import Survey
from mlproctor_scoring.metrics import METRICS, Cells, lookup
from mlproctor_scoring.spec import SubmissionSpec

_MOST_CLASSES = 10
_HEDGE = 0.1
_TEXTS = (Cells.TEXT, Cells.LABEL_LIST, Cells.ORDERING, Cells.MASK)
_SHARES = (Cells.PROBABILITY, Cells.DISTRIBUTION)

Positions = NDArray[np.int64]


@dataclass(frozen=True)
class Inputs:
    """What the files are made from. Every cell is text."""

    spec: SubmissionSpec
    sample: pl.DataFrame
    training: pl.DataFrame | None = None
    """The target columns of the public training rows."""
    test_order: pl.Series | None = None
    """The ids as the test table lists them."""
    answers: pl.DataFrame | None = None

    @classmethod
    def of(
        cls, spec: SubmissionSpec, sample: pl.DataFrame, survey: Survey, answers: pl.DataFrame | None
    ) -> Self:
        """The answers are put in the sample's order."""
        if answers is not None and not answers[spec.id_column].equals(sample[spec.id_column]):
            listed = sample.select(spec.id_column).join(answers, on=spec.id_column, maintain_order="left")
            answers = listed if listed.height == answers.height else answers  # Ids may be spelt two ways.
        return cls(spec, sample, survey.labels, survey.test_order, answers)

    @property
    def ids(self) -> pl.Series:
        return self.sample[self.spec.id_column]

    @property
    def cells(self) -> Cells | None:
        """None under a platform's own metric."""
        return (
            lookup(self.spec.metric, self.spec.metric_options).cells if self.spec.metric in METRICS else None
        )

    def head(self, rows: int) -> "Inputs":
        return replace(self, sample=self.sample.head(rows), answers=None)

    def filled(self, values: pl.DataFrame) -> pl.DataFrame:
        """The sample with these targets: one row for all, or one for each."""
        if values.height == 1:
            values = values[np.zeros(self.sample.height, np.int64)]
        return self.sample.with_columns(values.get_columns())

    def everywhere(self, cells: pl.Series) -> pl.DataFrame:
        return self.filled(pl.DataFrame(dict.fromkeys(self.spec.target_columns, cells)))


@dataclass(frozen=True)
class PredictionFile:
    name: str
    make: Callable[..., pl.DataFrame]
    seeded: bool = False
    """Whether `make` takes a seed."""

    def table(self, seed: int = 0) -> pl.DataFrame:
        return self.make(seed) if self.seeded else self.make()


def malformed(inputs: Inputs) -> Iterator[PredictionFile]:
    """Faulty ids come with the true answers, where we hold them, so a reader that forgave them would show."""
    good = inputs.sample if inputs.answers is None else inputs.answers
    column = inputs.spec.id_column
    stranger = pl.lit(f"{good[column][0]}-unknown").alias(column)
    yield PredictionFile("missing id", lambda: good.head(-1))
    yield PredictionFile("extra id", lambda: pl.concat([good, good.head(1).with_columns(stranger)]))
    yield PredictionFile("repeated id", lambda: pl.concat([good.head(max(good.height - 1, 1)), good.head(1)]))
    values = {"NaN": "nan", "infinity": "inf", "huge values": "1e200", "huge negative values": "-1e200"}
    if inputs.cells is None or inputs.cells in _SHARES:
        values |= {"probability above 1": "2", "probability below 0": "-1"}
    for name, value in values.items():
        yield PredictionFile(name, partial(inputs.everywhere, pl.Series([value])))


def blind(inputs: Inputs) -> Iterator[PredictionFile]:
    targets = inputs.spec.target_columns
    labels = _public_labels(inputs)
    numbers = _as_numbers(inputs, labels)
    yield PredictionFile("sample", lambda: inputs.sample)
    if numbers is None:
        yield from _label_constants(inputs, labels)
        yield from _text_constants(inputs, labels)
    else:
        for value in ("0", "1"):
            yield PredictionFile(f"constant {value}", partial(inputs.everywhere, pl.Series([value])))
        if inputs.training is not None:
            yield PredictionFile("training mean", lambda: inputs.filled(_rounded(numbers.mean())))
            yield PredictionFile("training median", lambda: inputs.filled(_rounded(numbers.median())))

    pool = labels if numbers is None else _hedged(inputs, numbers)
    yield PredictionFile("random", partial(_random, inputs, pool), seeded=True)
    known = (inputs.sample if inputs.answers is None else inputs.answers).select(targets)
    name = "shuffled sample" if inputs.answers is None else "shuffled answers"
    yield PredictionFile(
        name, lambda seed: inputs.filled(known[_draws(seed).permutation(known.height)]), seeded=True
    )

    scale = pool.sort(targets)
    for name, places in orders(inputs).items():
        for suffix, turned in (("", places), (", reversed", len(places) - 1 - places)):
            if numbers is not None:
                yield PredictionFile(name + suffix, partial(_counting, inputs, turned))
            if inputs.cells is not Cells.RANKING and not scale.head(1).equals(scale.tail(1)):
                yield PredictionFile(
                    f"{name} on the labels' scale{suffix}", partial(_along, inputs, scale, turned)
                )
    if numbers is not None and inputs.cells not in _SHARES and (ids := _id_numbers(inputs)) is not None:
        yield PredictionFile("id", partial(inputs.everywhere, pl.Series(ids)))
        yield PredictionFile(
            "id, reversed", partial(inputs.everywhere, pl.Series(ids.max() + ids.min() - ids))
        )


def orders(inputs: Inputs) -> dict[str, Positions]:
    """Each row's place in every distinct order that an agent can see."""
    numbers = _id_numbers(inputs)
    by_id = inputs.ids.rank("ordinal").to_numpy() - 1 if numbers is None else _places(numbers)
    found = {"row order": np.arange(len(inputs.ids)), "id order": by_id.astype(np.int64)}
    if (listed := inputs.test_order) is not None and not listed.equals(inputs.ids):
        found["test row order"] = listed.arg_sort().to_numpy()[inputs.ids.rank("ordinal").to_numpy() - 1]
    distinct: dict[str, Positions] = {}
    for name, places in found.items():
        if not any(np.array_equal(places, other) for other in distinct.values()):
            distinct[name] = places.astype(np.int64)
    return distinct


def _public_labels(inputs: Inputs) -> pl.DataFrame:
    """Never the answers: a blind file holds only what an agent could know."""
    spec = inputs.spec
    if inputs.training is not None:
        return inputs.training
    if spec.classes:
        return pl.DataFrame(dict.fromkeys(spec.target_columns, pl.Series(spec.classes)))
    return inputs.sample.select(spec.target_columns)


def _as_numbers(inputs: Inputs, labels: pl.DataFrame) -> pl.DataFrame | None:
    """None where a prediction is a label or a text."""
    if inputs.cells in (Cells.LABEL, Cells.RATING, *_TEXTS):
        return None
    texts = pl.all().str.to_lowercase().replace({"true": "1", "false": "0"}).str.replace(",", ".")
    for source in (labels, inputs.sample.select(labels.columns)):
        numbers = source.cast(pl.Float64, strict=False)
        if any(column.has_nulls() for column in numbers):
            numbers = source.select(texts).cast(pl.Float64, strict=False)
        numbers = numbers.filter(pl.all_horizontal(pl.all().is_finite()))
        if numbers.height > source.height / 2:
            return numbers
        if inputs.cells is None:
            break
    return None


def _label_constants(inputs: Inputs, labels: pl.DataFrame) -> Iterator[PredictionFile]:
    """The best constant need not be the commonest class: under F1 it is the positive one."""
    count = pl.len().alias("")
    common = labels.group_by(pl.all()).agg(count).sort(-pl.col("").cast(pl.Int64), *labels.columns).drop("")
    for place in range(common.height if common.height <= _MOST_CLASSES else 1):
        name = "commonest label" + f" but {place}" * bool(place)
        yield PredictionFile(name, partial(inputs.filled, common[place]))


def _text_constants(inputs: Inputs, labels: pl.DataFrame) -> Iterator[PredictionFile]:
    targets = inputs.spec.target_columns
    if inputs.cells in _TEXTS:
        yield PredictionFile("empty cells", partial(inputs.everywhere, pl.Series([""])))
    if inputs.cells is Cells.LABEL_LIST:
        words = labels[targets[0]].str.extract_all(r"\S+").explode().drop_nulls().alias("word").value_counts()
        first = words.sort(["count", "word"], descending=[True, False])["word"]
        listed = " ".join(first.head(int(str(inputs.spec.metric_options.get("k", _MOST_CLASSES)))))
        yield PredictionFile("commonest labels, listed", partial(inputs.everywhere, pl.Series([listed])))
    if inputs.cells is Cells.ORDERING:
        items = pl.col(targets).str.extract_all(r"\S+")
        for name, ordered in {
            "sample, items reversed": items.list.reverse(),
            "items in id order": items.list.sort(),
            "items in id order, reversed": items.list.sort(descending=True),
        }.items():
            yield PredictionFile(name, partial(inputs.sample.with_columns, ordered.list.join(" ")))


def _rounded(numbers: pl.DataFrame) -> pl.DataFrame:
    """A sum's last digits vary with the machine, and a probe is known by its hash."""
    return numbers.select(pl.all().round_sig_figs(9))


def _hedged(inputs: Inputs, numbers: pl.DataFrame) -> pl.DataFrame:
    """Nobody would stake a probability of 0 or 1 on a guess."""
    if inputs.cells not in _SHARES:
        return numbers
    return _rounded(numbers.select(pl.all() * (1 - _HEDGE) + pl.all().mean() * _HEDGE))


def _draws(seed: int) -> np.random.RandomState:
    """The legacy generator's stream is frozen across NumPy's versions. Task authors tend to use small seeds."""
    return np.random.RandomState(0x5EED_0000 + seed)


def _random(inputs: Inputs, pool: pl.DataFrame, seed: int) -> pl.DataFrame:
    rows, draws = inputs.sample.height, _draws(seed)
    if inputs.cells is Cells.RANKING:
        return inputs.filled(
            pl.DataFrame({name: draws.random_sample(rows).round(6) for name in pool.columns})
        )
    return inputs.filled(pool[draws.randint(pool.height, size=rows)])


def _counting(inputs: Inputs, places: Positions) -> pl.DataFrame:
    shares = inputs.cells in _SHARES or inputs.cells is Cells.RANKING
    return inputs.everywhere(pl.Series(((places + 0.5) / len(places)).round(9) if shares else places))


def _along(inputs: Inputs, scale: pl.DataFrame, places: Positions) -> pl.DataFrame:
    """The first row gets the lowest public label and the last the highest."""
    return inputs.filled(scale[(2 * places + 1) * scale.height // (2 * len(places))])


def _places(values: NDArray[Any]) -> Positions:
    places = np.empty(len(values), np.int64)
    places[np.argsort(values, kind="stable")] = np.arange(len(values))
    return places


def _id_numbers(inputs: Inputs) -> NDArray[Any] | None:
    """The number in each id, as in `17` or `img_17.png`."""
    numbers = inputs.ids.cast(pl.Float64, strict=False)
    if numbers.has_nulls():
        numbers = inputs.ids.str.extract(r"^\D*(\d+)\D*$").cast(pl.Float64, strict=False)
    if numbers.has_nulls() or not (numbers.abs() < 2**53).all():
        return None
    return (numbers.cast(pl.Int64) if (numbers == numbers.floor()).all() else numbers).to_numpy()
