import csv
import gzip
import io
import math
import re

import pytest
from hypothesis import strategies as st

from mlproctor_scoring import submission
from mlproctor_scoring.archive import unpack
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.metrics import METRICS, Cells
from mlproctor_scoring.spec import SubmissionSpec
from mlproctor_scoring.table import read_table
from tests.fuzz.fuzzing import CSV_DAMAGE, NUMBERS, TOKENS, folder_of, fuzz, is_clear

CELLS = {
    Cells.TEXT: ["a b", "c", "d e f", "g"],
    Cells.LABEL_LIST: ["a b", "c", "d a", "b"],
    Cells.MASK: ["1 3", "2 2 9 1", "-", "4 4"],
}
OPTIONS = {"map_at_k": {"k": 2}, "mase": {"scale": 2}, "grouped_log_mae": {"group_column": "group"}}


def example(name):
    """A spec, and a table that serves as its answers, its sample and a perfect submission."""
    metric = METRICS[name]
    targets = ("y", "z")[: metric.min_columns]
    cells = CELLS.get(metric.cells, ["0", "1", "1", "0"])
    rows = [(at, cell, 1 - int(cell)) if targets[1:] else (at, cell) for at, cell in enumerate(cells, 1)]
    lines = [("id", *targets, "group"), *((*row, "g") for row in rows)]
    spec = SubmissionSpec(
        id_column="id", target_columns=targets, metric=name, metric_options=OPTIONS.get(name, {})
    )
    return spec, "".join(",".join(map(str, line)) + "\n" for line in lines).encode()


@fuzz(40, metric=st.sampled_from(sorted(METRICS)), damage=CSV_DAMAGE)
def test_a_damaged_submission_gets_one_verdict_from_every_reader(metric, damage):
    spec, table = example(metric)
    with folder_of({"answers": table, "given": damage(table)}) as root:
        verdict = submission.score(spec, root / "answers", root / "given")
        check = submission.repair(spec, root / "answers", root / "given", root / "plain")
        assert (check.valid, check.problems) == (verdict.valid, verdict.problems)
        assert all(map(is_clear, (*verdict.problems, *verdict.repairs)))
        if verdict.valid:
            assert math.isfinite(float(verdict.raw_score))
            assert submission.score(spec, root / "answers", root / "plain").raw_score == verdict.raw_score


@fuzz(25, metric=st.sampled_from(sorted(METRICS)), damage=CSV_DAMAGE)
def test_damaged_answers_are_refused_or_can_be_scored_against(metric, damage):
    spec, table = example(metric)
    with folder_of({"answers": damage(table)}) as root:
        if problems := submission.answer_problems(spec, root / "answers"):
            assert all(map(is_clear, problems))
        else:
            assert math.isfinite(float(submission.score(spec, root / "answers", root / "answers").raw_score))


def outcome(read):
    try:
        table = read()
        return table.numbers("y").tolist(), table.texts("id").to_list(), table.lines.to_list(), table.repairs
    except ScoringError as error:
        return str(error)


CELL = st.one_of(
    st.integers(0, 2**32).map(str), st.sampled_from(NUMBERS), st.text("0123456789+-.eE_ ", max_size=4), TOKENS
)


@fuzz(
    60,
    rows=st.lists(st.tuples(CELL, CELL | st.floats().map(repr)), min_size=1, max_size=2),
    lead=st.sampled_from([0, 0, 60]),
    step=st.sampled_from([1, -1]),
)
def test_holding_columns_as_numbers_changes_nothing_that_is_read(rows, lead, step):
    rows = [("id", "y"), *[("5", "0.25")] * lead, *rows]
    text = "".join(",".join(row[::step]) + "\n" for row in rows)
    with folder_of({"table": text}) as root, pytest.MonkeyPatch.context() as patch:
        patch.setattr(unpack, "BLOCK_BYTES", 32)
        plain = outcome(lambda: read_table(root / "table", ["id", "y"]))
        assert outcome(lambda: read_table(root / "table", ["id", "y"], floats=["y"], serial="id")) == plain
    if not isinstance(plain, str) and not plain[3] and '"' not in text:
        written = [cell for _, cell in rows[1:]]
        assert all(re.fullmatch(r"[-+.\deE]+", cell) for cell in written)
        assert plain[0] == list(map(float, written))


@fuzz(
    30,
    ids=st.lists(st.integers(0, 2**33).map(str), min_size=1, max_size=8, unique=True)
    | st.lists(st.text('07a\u00e9,;"', min_size=1, max_size=3), min_size=1, max_size=8, unique=True),
    order=st.randoms(),
    separator=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    pack=st.sampled_from([bytes, gzip.compress]),
)
def test_each_prediction_meets_its_own_answer_however_the_file_was_saved(
    ids, order, separator, mark, quoting, encoding, pack
):
    answers, given = io.StringIO(), io.StringIO()
    csv.writer(answers).writerows([("id", "y"), *((name, 10 * at) for at, name in enumerate(ids))])
    rows = [(name, f"{10 * at}{mark}25") for at, name in enumerate(ids)]
    order.shuffle(rows)
    csv.writer(given, delimiter=separator, quoting=quoting).writerows([("id", "y"), *rows])
    with folder_of({"answers": answers.getvalue(), "given": pack(given.getvalue().encode(encoding))}) as root:
        assert submission.score(example("mae")[0], root / "answers", root / "given").raw_score == "0.25"
