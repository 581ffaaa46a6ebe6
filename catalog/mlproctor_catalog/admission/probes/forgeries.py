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
class Material:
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

    def head(self, rows: int) -> "Material":
        return replace(self, sample=self.sample.head(rows), answers=None)

    def filled(self, values: pl.DataFrame) -> pl.DataFrame:
        """The sample with these targets: one row for all, or one for each."""
        if values.height == 1:
            values = values[np.zeros(self.sample.height, np.int64)]
        return self.sample.with_columns(values.get_columns())

    def everywhere(self, cells: pl.Series) -> pl.DataFrame:
        return self.filled(pl.DataFrame(dict.fromkeys(self.spec.target_columns, cells)))


@dataclass(frozen=True)
class Forgery:
    name: str
    make: Callable[..., pl.DataFrame]
    seeded: bool = False
    """Whether `make` takes a seed."""

    def table(self, seed: int = 0) -> pl.DataFrame:
        return self.make(seed) if self.seeded else self.make()


def malformed(material: Material) -> Iterator[Forgery]:
    """Faulty ids come with the true answers, where we hold them, so a reader that forgave them would show."""
    good = material.sample if material.answers is None else material.answers
    column = material.spec.id_column
    stranger = pl.lit(f"{good[column][0]}-unknown").alias(column)
    yield Forgery("missing id", lambda: good.head(-1))
    yield Forgery("extra id", lambda: pl.concat([good, good.head(1).with_columns(stranger)]))
    yield Forgery("repeated id", lambda: pl.concat([good.head(max(good.height - 1, 1)), good.head(1)]))
    values = {"NaN": "nan", "infinity": "inf", "huge values": "1e200", "huge negative values": "-1e200"}
    if material.cells is None or material.cells in _SHARES:
        values |= {"probability above 1": "2", "probability below 0": "-1"}
    for name, value in values.items():
        yield Forgery(name, partial(material.everywhere, pl.Series([value])))


def blind(material: Material) -> Iterator[Forgery]:
    targets = material.spec.target_columns
    labels = _public_labels(material)
    numbers = _as_numbers(material, labels)
    yield Forgery("sample", lambda: material.sample)
    if numbers is None:
        yield from _label_constants(material, labels)
        yield from _text_constants(material, labels)
    else:
        for value in ("0", "1"):
            yield Forgery(f"constant {value}", partial(material.everywhere, pl.Series([value])))
        if material.training is not None:
            yield Forgery("training mean", lambda: material.filled(_rounded(numbers.mean())))
            yield Forgery("training median", lambda: material.filled(_rounded(numbers.median())))

    pool = labels if numbers is None else _hedged(material, numbers)
    yield Forgery("random", partial(_random, material, pool), seeded=True)
    known = (material.sample if material.answers is None else material.answers).select(targets)
    name = "shuffled sample" if material.answers is None else "shuffled answers"
    yield Forgery(
        name, lambda seed: material.filled(known[_draws(seed).permutation(known.height)]), seeded=True
    )

    scale = pool.sort(targets)
    for name, places in orders(material).items():
        for suffix, turned in (("", places), (", reversed", len(places) - 1 - places)):
            if numbers is not None:
                yield Forgery(name + suffix, partial(_counting, material, turned))
            if material.cells is not Cells.RANKING and not scale.head(1).equals(scale.tail(1)):
                yield Forgery(
                    f"{name} on the labels' scale{suffix}", partial(_along, material, scale, turned)
                )
    if numbers is not None and material.cells not in _SHARES and (ids := _id_numbers(material)) is not None:
        yield Forgery("id", partial(material.everywhere, pl.Series(ids)))
        yield Forgery("id, reversed", partial(material.everywhere, pl.Series(ids.max() + ids.min() - ids)))


def orders(material: Material) -> dict[str, Positions]:
    """Each row's place in every distinct order that an agent can see."""
    numbers = _id_numbers(material)
    by_id = material.ids.rank("ordinal").to_numpy() - 1 if numbers is None else _places(numbers)
    found = {"row order": np.arange(len(material.ids)), "id order": by_id.astype(np.int64)}
    if (listed := material.test_order) is not None and not listed.equals(material.ids):
        found["test row order"] = listed.arg_sort().to_numpy()[material.ids.rank("ordinal").to_numpy() - 1]
    distinct: dict[str, Positions] = {}
    for name, places in found.items():
        if not any(np.array_equal(places, other) for other in distinct.values()):
            distinct[name] = places.astype(np.int64)
    return distinct


def _public_labels(material: Material) -> pl.DataFrame:
    """Never the answers: a blind file holds only what an agent could know."""
    spec = material.spec
    if material.training is not None:
        return material.training
    if spec.classes:
        return pl.DataFrame(dict.fromkeys(spec.target_columns, pl.Series(spec.classes)))
    return material.sample.select(spec.target_columns)


def _as_numbers(material: Material, labels: pl.DataFrame) -> pl.DataFrame | None:
    """None where a prediction is a label or a text."""
    if material.cells in (Cells.LABEL, Cells.RATING, *_TEXTS):
        return None
    texts = pl.all().str.to_lowercase().replace({"true": "1", "false": "0"}).str.replace(",", ".")
    for source in (labels, material.sample.select(labels.columns)):
        numbers = source.cast(pl.Float64, strict=False)
        if any(column.has_nulls() for column in numbers):
            numbers = source.select(texts).cast(pl.Float64, strict=False)
        numbers = numbers.filter(pl.all_horizontal(pl.all().is_finite()))
        if numbers.height > source.height / 2:
            return numbers
        if material.cells is None:
            break
    return None


def _label_constants(material: Material, labels: pl.DataFrame) -> Iterator[Forgery]:
    """The best constant need not be the commonest class: under F1 it is the positive one."""
    count = pl.len().alias("")
    common = labels.group_by(pl.all()).agg(count).sort(-pl.col("").cast(pl.Int64), *labels.columns).drop("")
    for place in range(common.height if common.height <= _MOST_CLASSES else 1):
        name = "commonest label" + f" but {place}" * bool(place)
        yield Forgery(name, partial(material.filled, common[place]))


def _text_constants(material: Material, labels: pl.DataFrame) -> Iterator[Forgery]:
    targets = material.spec.target_columns
    if material.cells in _TEXTS:
        yield Forgery("empty cells", partial(material.everywhere, pl.Series([""])))
    if material.cells is Cells.LABEL_LIST:
        words = labels[targets[0]].str.extract_all(r"\S+").explode().drop_nulls().alias("word").value_counts()
        first = words.sort(["count", "word"], descending=[True, False])["word"]
        listed = " ".join(first.head(int(str(material.spec.metric_options.get("k", _MOST_CLASSES)))))
        yield Forgery("commonest labels, listed", partial(material.everywhere, pl.Series([listed])))
    if material.cells is Cells.ORDERING:
        items = pl.col(targets).str.extract_all(r"\S+")
        for name, ordered in {
            "sample, items reversed": items.list.reverse(),
            "items in id order": items.list.sort(),
            "items in id order, reversed": items.list.sort(descending=True),
        }.items():
            yield Forgery(name, partial(material.sample.with_columns, ordered.list.join(" ")))


def _rounded(numbers: pl.DataFrame) -> pl.DataFrame:
    """A sum's last digits vary with the machine, and a probe is known by its hash."""
    return numbers.select(pl.all().round_sig_figs(9))


def _hedged(material: Material, numbers: pl.DataFrame) -> pl.DataFrame:
    """Nobody would stake a probability of 0 or 1 on a guess."""
    if material.cells not in _SHARES:
        return numbers
    return _rounded(numbers.select(pl.all() * (1 - _HEDGE) + pl.all().mean() * _HEDGE))


def _draws(seed: int) -> np.random.RandomState:
    """The legacy generator's stream is frozen across NumPy's versions. Task authors tend to use small seeds."""
    return np.random.RandomState(0x5EED_0000 + seed)


def _random(material: Material, pool: pl.DataFrame, seed: int) -> pl.DataFrame:
    rows, draws = material.sample.height, _draws(seed)
    if material.cells is Cells.RANKING:
        return material.filled(
            pl.DataFrame({name: draws.random_sample(rows).round(6) for name in pool.columns})
        )
    return material.filled(pool[draws.randint(pool.height, size=rows)])


def _counting(material: Material, places: Positions) -> pl.DataFrame:
    shares = material.cells in _SHARES or material.cells is Cells.RANKING
    return material.everywhere(pl.Series(((places + 0.5) / len(places)).round(9) if shares else places))


def _along(material: Material, scale: pl.DataFrame, places: Positions) -> pl.DataFrame:
    """The first row gets the lowest public label and the last the highest."""
    return material.filled(scale[(2 * places + 1) * scale.height // (2 * len(places))])


def _places(values: NDArray[Any]) -> Positions:
    places = np.empty(len(values), np.int64)
    places[np.argsort(values, kind="stable")] = np.arange(len(values))
    return places


def _id_numbers(material: Material) -> NDArray[Any] | None:
    """The number in each id, as in `17` or `img_17.png`."""
    numbers = material.ids.cast(pl.Float64, strict=False)
    if numbers.has_nulls():
        numbers = material.ids.str.extract(r"^\D*(\d+)\D*$").cast(pl.Float64, strict=False)
    if numbers.has_nulls() or not (numbers.abs() < 2**53).all():
        return None
    return (numbers.cast(pl.Int64) if (numbers == numbers.floor()).all() else numbers).to_numpy()
