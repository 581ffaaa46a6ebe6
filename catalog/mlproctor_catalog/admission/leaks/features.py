"""Everything that an agent could know about a test row, one column at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from mlproctor_catalog.admission.leaks import cells
from mlproctor_catalog.admission.leaks.cells import CELL, WHOLE, Floats, Ints, Parts, header
from mlproctor_catalog.admission.leaks.examples import Examples, places_in, serial_numbers
from mlproctor_catalog.admission.leaks.joins import MIN_MATCHES, Hashes, Join, Key, contents
from mlproctor_catalog.admission.public_tables import SAMPLE
from mlproctor_catalog.format.tables import PublicTable

ROW_ORDER = "row order"
WIDE = 50
_MAX_KEYS = 10
_MAX_KINDS = 12
_MIN_KEY_VALUES = 20


@dataclass(frozen=True)
class Feature:
    finding: str
    """The name by which an author accepts what is learned from it."""
    where: str
    rows: Ints
    """The examples that have it, in rising order."""
    values: pl.Series
    parts: Parts
    meaningless: bool = False
    """It should carry no signal at all, unless it only repeats a column."""
    counter: Floats | None = None
    """The running number that every part is cut from, if there is one."""
    neighbours: Sequence[pl.Series] = ()
    """The other columns of its table, for the same rows."""
    is_content: bool = False


class FeatureFinder:
    """Is shown the files, and then each public table."""

    def __init__(self, examples: Examples, sample: pl.DataFrame | None, unsearched: list[str]) -> None:
        self._examples, self._unsearched = examples, unsearched
        self._all, self._tests = np.arange(examples.count), examples.tests
        self._keys = [Key(each, self._tests, is_name=True) for each in examples.names[:_MAX_KEYS]]
        foreign = sorted(
            filter(self._is_foreign_key, examples.columns), key=lambda c: not cells.is_named_as_key(c.name)
        )
        self._keys += [Key(each, self._tests, is_name=False) for each in foreign[:_MAX_KEYS]]
        if max(len(foreign), len(examples.names)) > _MAX_KEYS:
            unsearched.append(
                f"{examples.test_name}: only {_MAX_KEYS} columns of each kind were tried as keys"
            )
        self._found_keys: list[tuple[str, Key]] = []
        self._contents: dict[tuple[str, ...], tuple[list[str], Hashes]] = {}
        self._seen_orders: set[bytes] = set()
        ids = examples.ids[: self._tests]
        self._listed = {
            SAMPLE: None if sample is None else places_in(sample, ids),
            examples.test_name: examples.test_places,
        }
        orders = [self._all[: self._tests], np.argsort(cells.encode(ids)), ids.arg_sort().to_numpy()]
        orders += [np.argsort(places) for places in self._listed.values() if places is not None]
        self._orders = list({(order := each.astype(np.int64)).tobytes(): order for each in orders}.values())

    def own(self) -> Iterator[Feature]:
        """The ids, the test table and the sample's order."""
        examples, table = self._examples, self._examples.test_name
        for name, places in reversed(self._listed.items()):
            if places is not None:
                yield from self._order(ROW_ORDER, name, self._all[: self._tests], places)
        for each in examples.names:
            yield self._name(*self._column(table, each), self._all, each)
        for each in examples.columns:
            yield self._data(*self._column(table, each), self._all, each, len(examples.columns))
        self._note_width(table, len(examples.columns))
        if shared := examples.shared:
            self._remember((), table, self._all, contents(shared))
            rounded = [_rounded(each) for each in shared if cells.is_numeric(each)]
            if len(rounded) > 1:
                self._remember(("rounded",), table, self._all, contents(rounded))

    def from_files(self, listing: pl.DataFrame) -> Iterator[Feature]:
        of_training = listing["path"].str.contains("(?i)train").to_numpy()
        endings = listing["path"].str.extract(r"\.([^./]*)$")
        for key in self._keys:
            for join in key.joins(listing.select("path"), of_training):
                of = f"the files that column {key.values.name!r} of {self._examples.test_name} points at"
                yield self._presence("file names", f"the number of {of}", join, is_list=key.is_name)
                for rows, files in self._views(join, [endings, listing["path"].str.extract(r"^(.*)/")]):
                    yield from self._of_files(of, listing, rows, files, is_name=key.is_name)

    def from_table(self, table: PublicTable) -> Iterator[Feature]:
        examples, frame = self._examples, table.frame
        if table.name == examples.test_name and table.name != SAMPLE:
            return
        if frame.height >= MIN_MATCHES:
            is_training = table.name == examples.training_name
            for key in self._keys[:1] if is_training else self._keys:
                yield from self._joined(table, key, deeper=True)
            yield from self._by_place(table)
            if not is_training:
                yield from self._by_content(table)

    @property
    def leads_further(self) -> bool:
        return bool(self._found_keys)

    def through_found_keys(self, table: PublicTable) -> Iterator[Feature]:
        """A second join, on the keys that the first ones brought."""
        for origin, key in self._found_keys[:_MAX_KEYS]:
            if table.name not in (origin, self._examples.test_name) and table.frame.height >= MIN_MATCHES:
                yield from self._joined(table, key, deeper=False)

    def same_content(self) -> Iterator[Feature]:
        training = self._examples.training_name
        for names, hashes in self._contents.values():
            rows = np.flatnonzero(hashes)
            is_varied = (
                len(np.unique(hashes)) > 2 * self._examples.classes + 1
                or names[0] == self._examples.test_name
            )
            if training and is_varied and len(rows) and rows[0] < self._tests <= rows[-1]:
                where = (
                    f"{training}: the labelled examples with the same content as test rows, in {names[-1]},"
                )
                values = pl.Series(hashes[rows] >> np.uint64(11))
                yield Feature("repeated examples", where, rows, values, WHOLE, is_content=True)

    def _of_files(
        self, of: str, listing: pl.DataFrame, rows: Ints, files: Ints, *, is_name: bool
    ) -> Iterator[Feature]:
        found = listing[files]
        yield replace(
            self._name("file names", f"the paths of {of}", rows, found["path"]), meaningless=is_name
        )
        parts = WHOLE | cells.residues(CELL.cast(pl.Int64), self._examples.classes)
        yield Feature("file sizes", f"the sizes of {of}", rows, found["size"], parts, is_name)
        if found["text"].null_count() < len(rows):
            yield Feature("file contents", f"the texts of {of}", rows, found["text"], cells.text_parts())
        if found["place"].null_count() < len(rows):
            yield Feature("file times", f"the archived times of {of}", rows, found["time"], WHOLE, is_name)
            if is_name:
                places = found["place"].cast(pl.Int64).fill_null(-1).to_numpy()
                yield from self._order("file order", f"the archive of {of}", rows, places)
        hashes, ours = (
            np.where(each["sha256"].is_null(), 0, each["sha256"].hash()).astype(np.uint64)
            for each in (listing, found)
        )
        self._remember((of, str(files[0])), of, rows, ours)
        hashes[files] = 0
        twins, others = Join.on(None, ours, hashes).one_row()
        where = f"the paths of other files with the same bytes as {of}"
        yield Feature(
            "repeated examples", where, rows[twins], listing["path"].gather(others), cells.name_parts(0)
        )

    def _joined(self, table: PublicTable, key: Key, *, deeper: bool) -> Iterator[Feature]:
        name, frame = table.name, table.frame
        for join in key.joins(frame, "train" in name.lower()):
            if not len(join.rows):
                continue
            assert join.column
            others = [each for each in frame if each.name != join.column]
            if others and key is self._keys[0] and name not in (SAMPLE, self._examples.training_name):
                sums = np.zeros(len(join.rows), np.uint64)
                np.add.at(sums, join.row_slots, contents([each.gather(join.rows) for each in others]))
                self._remember(
                    tuple(each.name for each in others), name, join.examples, sums[join.example_slots]
                )
            if np.searchsorted(join.examples, self._tests) < MIN_MATCHES:
                continue
            how = f", joined on {self._header(frame, join.column)!r},"
            is_list = key.is_name and all(each.n_unique() == 1 for each in others)
            yield self._presence(f"{name}:rows", f"{name}: how often it lists a row", join, is_list=is_list)
            rows, first = join.one_row()
            keys = frame[join.column].gather(first)
            if key.is_name:
                yield from self._order(
                    f"{name}:{ROW_ORDER}", name, rows, first, [each.gather(first) for each in others[:WIDE]]
                )
            if not keys.equals(key.values.gather(rows)):
                feature = self._name(*self._column(name, keys, frame), rows, keys)
                yield replace(feature, meaningless=key.is_name)
            for at, (rows, picked) in enumerate(self._views(join, others[:WIDE])):
                for each in others:
                    finding, where = self._column(name, each, frame)
                    values = each.gather(picked)
                    if key.is_name and cells.is_names(values):
                        yield self._name(finding, where + how, rows, values)
                    else:
                        yield self._data(finding, where + how, rows, values, len(others) * (1 + at))
                    if not at and (cells.is_names(values) or self._is_foreign_key(values, named=True)):
                        self._lead(name, rows, values, deeper=deeper)
            if len(join.rows) > join.row_slots.max() + 1:
                yield from self._summaries(table, join, others, how)
            self._note_width(name, len(others))

    def _views(self, join: Join, columns: list[pl.Series]) -> Iterator[tuple[Ints, Ints]]:
        """One row for each example: its first, its last, and that of each kind where a column tells its rows apart."""
        if not len(join.rows):
            return
        yield join.one_row()
        if len(join.rows) == join.row_slots.max() + 1:
            return
        yield join.one_row(last=True)
        for each in columns:
            kinds = each.gather(join.rows).fill_null("")
            if 2 <= (count := kinds.n_unique()) <= _MAX_KINDS:
                codes = kinds.rank("dense").to_numpy().astype(np.int64) - 1
                if len(np.unique(join.row_slots * count + codes)) == len(codes):
                    yield from (join.one_row(codes == code) for code in range(count))
                    return

    def _summaries(
        self, table: PublicTable, join: Join, others: list[pl.Series], how: str
    ) -> Iterator[Feature]:
        for each in others:
            finding, where = self._column(table.name, each, table.frame)
            values = pl.Series(cells.encode(each.gather(join.rows))).fill_nan(None)
            slots = pl.DataFrame({"slot": join.row_slots, "cell": values}).group_by("slot")
            ways = {"mean": CELL.mean(), "sum": CELL.sum(), "minimum": CELL.min(), "maximum": CELL.max()}
            for summary in slots.agg(**ways).sort("slot").drop("slot")[join.example_slots]:
                yield Feature(
                    finding, f"{where}{how} as each row's {summary.name},", join.examples, summary, WHOLE
                )

    def _by_place(self, table: PublicTable) -> Iterator[Feature]:
        """A table with a row for each example, and no ids."""
        examples, name, frame = self._examples, table.name, table.frame
        trains = examples.count - self._tests
        if name in (SAMPLE, examples.training_name):
            return
        # A bare list's first row was read as its header.
        if frame.height + 1 in (self._tests, examples.count):
            frame = pl.DataFrame(
                {
                    f"number {at}": pl.concat([pl.Series([each.name]), each])
                    for at, each in enumerate(frame, 1)
                }
            )
        if not frame.width or any(header(each) == header(examples.ids.name) for each in frame.columns):
            return
        layout = ("by place", *frame.columns)
        if frame.height == trains and (trains != self._tests or "train" in name.lower()):
            self._remember(layout, name, self._all[self._tests :], contents(frame.get_columns()))
            return
        if frame.height not in (self._tests, examples.count):
            return
        pairings = [np.argsort(order) for order in self._orders]
        if frame.height == self._tests:
            as_listed = self._orders[0] if examples.test_places is None else np.argsort(examples.test_places)
            self._remember(layout, name, as_listed, contents(frame.get_columns()))
        else:
            pairings += [each + trains for each in pairings]
            by_id = np.argsort(np.argsort(cells.encode(examples.ids), kind="stable"))
            pairings.append(by_id[: self._tests])
        for picked in pairings:
            for each in frame:
                finding, where = self._column(name, each, frame)
                yield self._data(
                    finding, f"{where}, row by row,", self._all[: self._tests], each.gather(picked), WIDE + 1
                )

    def _by_content(self, table: PublicTable) -> Iterator[Feature]:
        """A table that knows the test rows by their features."""
        ours, frame = {header(each.name): each for each in self._examples.columns}, table.frame
        shared = [each for each in frame if header(each.name) in ours]
        if not shared or len(shared) == frame.width:
            return
        hashes = contents([ours[header(each.name)][: self._tests] for each in shared])
        rows, picked = Join.on(None, hashes, contents(shared)).one_row()
        if len(rows) >= self._tests / 100:
            for each in (each for each in frame if header(each.name) not in ours):
                finding, where = self._column(table.name, each, frame)
                yield Feature(
                    finding, f"{where}, in rows with the same features,", rows, each.gather(picked), WHOLE
                )

    def _order(
        self, finding: str, file: str, rows: Ints, places: Ints, neighbours: Sequence[pl.Series] = ()
    ) -> Iterator[Feature]:
        mark = np.argsort(places[rows < self._tests], kind="stable").tobytes()
        if mark not in self._seen_orders:
            self._seen_orders.add(mark)
            parts = WHOLE | cells.residues(CELL, self._examples.classes)
            where = f"{file}: the order of its rows"
            yield Feature(
                finding, where, rows, pl.Series(places), parts, True, places.astype(np.float64), neighbours
            )

    def _presence(self, finding: str, where: str, join: Join, *, is_list: bool) -> Feature:
        counts = np.zeros(self._examples.count, np.int64)
        if len(join.rows):
            counts[join.examples] = join.counts
        return Feature(finding, where, self._all, pl.Series(counts), WHOLE, is_list and counts.max() == 1)

    def _name(self, finding: str, where: str, rows: Ints, names: pl.Series) -> Feature:
        """A name such as `north_2024-01-05` may repeat the row's columns, which are no secret."""
        head, tested = rows[:200], names[:200]
        repeated = [
            each
            for each in self._examples.columns[:WIDE]
            if (seen := each.gather(head)).n_unique() > 1
            and all(cell and name and cell in name for cell, name in zip(seen, tested, strict=True))
        ]
        for each in sorted(repeated, key=lambda each: -len(each[int(rows[0])])):
            names = names.str.split(each.gather(rows).fill_null("\0")).list.join("")
        counter = cells.encode(names) if cells.is_dates(names) else serial_numbers(names)
        return Feature(finding, where, rows, names, cells.name_parts(self._examples.classes), True, counter)

    def _data(self, finding: str, where: str, rows: Ints, values: pl.Series, width: int) -> Feature:
        if width > WIDE:
            return Feature(finding, where, rows, values, WHOLE)
        parts = cells.number_parts() if cells.is_numeric(values) else cells.text_parts()
        return Feature(finding, where, rows, values, parts)

    def _is_foreign_key(self, values: pl.Series, *, named: bool = False) -> bool:
        if cells.is_numeric(values):
            may_be = cells.is_whole_numbers(values) and (
                cells.is_named_as_key(values.name) or not (named or len(self._examples.columns) > WIDE)
            )
        else:
            may_be = True
        return may_be and values.n_unique() >= _MIN_KEY_VALUES

    def _lead(self, table: str, rows: Ints, values: pl.Series, *, deeper: bool) -> None:
        if any(header(values.name) == header(key.values.name) for key in self._keys):
            return
        if not deeper or len(self._found_keys) >= _MAX_KEYS:
            self._unsearched.append(
                f"{table}: some of its joins were not tried, because admission follows at most two steps "
                f"and {_MAX_KEYS} keys"
            )
            return
        places = np.full(self._examples.count, -1)
        places[rows] = np.arange(len(rows))
        spread = values.gather(pl.Series(places).replace(-1, None))
        self._found_keys.append((table, Key(spread, self._tests, is_name=cells.is_names(values))))

    def _remember(self, layout: tuple[str, ...], name: str, rows: Ints, hashes: Hashes) -> None:
        """Tables of one layout, such as the training and the test images, describe the examples together."""
        names, known = self._contents.setdefault(layout, ([], np.zeros(self._examples.count, np.uint64)))
        names.append(name)
        known[rows] = hashes

    def _column(self, table: str, values: pl.Series, frame: pl.DataFrame | None = None) -> tuple[str, str]:
        name = values.name if frame is None else self._header(frame, values.name)
        return f"{table}:{name}", f"{table}: column {name!r}"

    def _header(self, frame: pl.DataFrame, name: str) -> str:
        """A table with no header has a label in its place, which the report must not hold."""
        return f"number {frame.columns.index(name) + 1}" if self._examples.is_label(name) else name

    def _note_width(self, table: str, width: int) -> None:
        if width > WIDE:
            self._unsearched.append(
                f"{table}: it has over {WIDE} columns, so their cells were tried only whole, and not in parts"
            )


def _rounded(numbers: pl.Series) -> pl.Series:
    return pl.Series(np.round(cells.encode(numbers), 2)).cast(pl.String)
