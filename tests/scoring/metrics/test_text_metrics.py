import csv
import io
import random
from functools import cache
from itertools import combinations, groupby
from statistics import mean

import pytest
from scipy import stats
from sklearn.metrics import jaccard_score

from mlproctor_scoring import submission
from mlproctor_scoring.metrics import Cells, lookup
from mlproctor_scoring.spec import SubmissionSpec

ORDERINGS = {"orderings": True}


def table(rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([("id", "y"), *rows])
    return text.getvalue()


@pytest.fixture
def verdict(blob):
    def run(metric, truth, predicted, **options):
        spec = SubmissionSpec(id_column="id", target_columns=("y",), metric=metric, metric_options=options)
        file = blob(table(reversed(list(enumerate(predicted)))))
        found = submission.score(spec, blob(table(enumerate(truth))), file)
        check = submission.check(spec, blob(table((n, "") for n in range(len(truth)))), file)
        assert check.problems == found.problems
        return found

    return run


@pytest.fixture
def measure(verdict):
    def run(*arguments, **options):
        found = verdict(*arguments, **options)
        assert found.problems == ()
        return pytest.approx(float(found.raw_score), rel=1e-12)

    return run


@pytest.mark.parametrize(
    ("metric", "truth", "predicted", "options", "expected"),
    [
        ("map_at_k", ["a", "a", "a", "a"], ["a b c", "b c a", "b c d a", ""], {"k": 3}, (1 + 1 / 3) / 4),
        ("map_at_k", ["a b c", ""], ["a a b", "a"], {"k": 12}, (1 + 2 / 3) / 3),
        ("map_at_k", ["a b c"], ["c a"], {"k": 2}, 1),
        ("map_at_k", ["7", "007", "1 2"], ["3.0 7.0", "7", "1\t 2"], {"k": 2}, 0.5),
        ("word_jaccard", ["it was, yes", "NA", "", "x"], ['IT it "was," yes', "na", "", ""], {}, 2.5 / 4),
        ("word_jaccard", ["भारत देश", "a\nb"], ["भारत", "b a"], {}, 0.75),
        (
            "levenshtein",
            ["kitten", "1.0", "é😀", "a,b"],
            ["sitting", "1", "E😀", ""],
            {},
            (3 + 2 + 1 + 3) / 4,
        ),
        ("dice_rle", ["1 3 10 5", "-", "4 2"], ["2 9", "", "-"], {}, 2 * 3 / (8 + 9 + 2)),
        ("dice_rle", ["1 3 10 5", "-", "4 2"], ["2 9", "", "-"], {"average": "image"}, (6 / 17 + 1) / 3),
        ("dice_rle", ["1 4", ""], ["1.0 2.0 3.0 2.0", "9 1"], {}, 8 / 9),
        ("dice_rle", ["1 999999999999999"], ["1 333333333333333"], {}, 0.5),
        ("kendall_tau", ["a b c", "x y", "z"], ["a c b", "x y", "z"], ORDERINGS, 1 - 4 * 1 / (6 + 2)),
        ("kendall_tau", ["a b c"], ["c b a"], ORDERINGS, -1),
        ("kendall_tau", ["a b c"], ["a stranger c"], ORDERINGS, -1 / 3),
    ],
)
def test_a_metric_matches_a_worked_value(measure, metric, truth, predicted, options, expected):
    assert measure(metric, truth, predicted, **options) == expected


@pytest.mark.parametrize("k", [1, 3, 12])
def test_map_at_k_follows_its_definition(measure, k):
    draw = random.Random(k)
    truth = [draw.sample("abcdefgh", draw.randint(1, 6)) for _ in range(200)]
    predicted = [draw.choices("abcdefghij", k=draw.randint(0, 14)) for _ in truth]

    def precision(wanted, given):
        found = [len(set(given[:n]) & set(wanted)) for n in range(k + 1)]
        return sum(found[n] / n for n in range(1, k + 1) if found[n] > found[n - 1]) / min(len(wanted), k)

    cells = [[" ".join(row) for row in rows] for rows in (truth, predicted)]
    assert measure("map_at_k", *cells, k=k) == mean(map(precision, truth, predicted))


def test_word_jaccard_agrees_with_scikit_learn(measure):
    draw, words = random.Random(0), ["a", "b,", '"c', "ü", "1.0"]
    bits = [[[draw.randint(0, 1) for _ in words] for _ in range(200)] for _ in range(2)]
    truth, predicted = (
        [" ".join(word for word, bit in zip(words, row, strict=True) if bit) for row in rows] for rows in bits
    )
    expected = jaccard_score(*bits, average="samples", zero_division=1)
    assert measure("word_jaccard", truth, [text.upper() for text in predicted]) == expected


def test_levenshtein_follows_its_definition(measure):
    @cache
    def edits(a, b):
        if not (a and b):
            return len(a + b)
        return min(edits(a[1:], b) + 1, edits(a, b[1:]) + 1, edits(a[1:], b[1:]) + (a[0] != b[0]))

    draw = random.Random(0)
    texts = [["".join(draw.choices('ab,"é😀', k=draw.randint(0, 80))) for _ in range(40)] for _ in range(2)]
    assert measure("levenshtein", *texts) == mean(map(edits, *texts))


def test_dice_agrees_with_counting_pixels(measure):
    def encoded(pixels):
        runs = [list(run) for on, run in groupby(range(1, 41), pixels.__contains__) if on]
        return " ".join(f"{run[0]} {len(run)}" for run in runs)

    draw = random.Random(0)
    masks = [[set(draw.sample(range(1, 41), draw.choice([0, 3, 20, 38]))) for _ in range(200)] for _ in "ab"]
    counts = [(2 * len(a & b), len(a) + len(b)) for a, b in zip(*masks, strict=True)]
    cells = [list(map(encoded, column)) for column in masks]
    assert measure("dice_rle", *cells) == sum(a for a, _ in counts) / sum(b for _, b in counts)
    assert measure("dice_rle", *cells, average="image") == mean(a / b if b else 1 for a, b in counts)


def test_kendall_tau_of_orderings_pools_the_pairs_of_all_rows(measure):
    draw = random.Random(0)
    truth = [draw.sample("abcdefghijkl", draw.randint(1, 12)) for _ in range(200)]
    predicted = [draw.sample(row, len(row)) for row in truth]
    signs = [
        1 if given.index(a) < given.index(b) else -1
        for wanted, given in zip(truth, predicted, strict=True)
        for a, b in combinations(wanted, 2)
    ]
    cells = [[" ".join(row) for row in rows] for rows in (truth, predicted)]
    assert measure("kendall_tau", *cells, **ORDERINGS) == mean(signs)


def test_cells_of_megabytes_are_scored(measure):
    items = range(150_000)
    order = random.Random(0).sample(items, len(items))
    truth, predicted = ([" ".join(map(str, row))] for row in (items, order))
    assert measure("kendall_tau", truth, predicted, **ORDERINGS) == stats.kendalltau(items, order).statistic
    assert measure("map_at_k", truth, predicted, k=len(items)) == 1
    assert measure("word_jaccard", truth, predicted) == 1
    assert measure("levenshtein", ["ab" * 500], ["b" * 3_000_000]) == 3_000_000 - 500
    runs = ([" ".join(f"{4 * n + first} 2" for n in items)] for first in (1, 2))
    assert measure("dice_rle", *runs) == 0.5


@pytest.mark.parametrize(
    ("metric", "options", "cell", "cause"),
    [
        ("dice_rle", {}, "1 3 5", "odd count"),
        ("dice_rle", {}, "0 3", "counted from 1"),
        ("dice_rle", {}, "1 3 8 0", "length 0 at pixel 8"),
        ("dice_rle", {}, "1 1 9 2 4 1", "out of order: 4 follows 9"),
        ("dice_rle", {}, "1 3 3 2", "overlap: those at 1 and 3"),
        ("dice_rle", {}, "1 -3", "not a run-length mask"),
        ("dice_rle", {}, "nan", "not a run-length mask"),
        ("dice_rle", {}, "1 " + "9" * 30, "not a run-length mask"),
        ("dice_rle", {}, "[1, 3]", "printed Python object"),
        ("map_at_k", {"k": 3}, "['a', 'b']", "printed Python object"),
        ("kendall_tau", ORDERINGS, "1 2 1", "has '1' twice"),
        ("kendall_tau", ORDERINGS, "", "empty"),
    ],
)
def test_a_faulty_cell_is_placed_and_explained(verdict, metric, options, cell, cause):
    (problem,) = verdict(metric, ["1 2", "1 2"], [cell, "1 2"], **options).problems
    assert problem.startswith("row 2 (line 3), column 'y': ")
    assert cause in problem


def test_labels_that_could_not_count_are_pointed_out(verdict):
    assert "only the first 2 labels" in verdict("map_at_k", ["a"], ["b c a"], k=2).repairs[0]
    assert "every label as wrong" in verdict("map_at_k", ["0706 0372"], ["706 372"], k=2).repairs[0]
    assert verdict("map_at_k", ["a", "b"], ["b c", "a"], k=2).repairs == ()


def test_the_options_decide_what_a_cell_of_kendall_tau_holds():
    assert lookup("kendall_tau").cells is Cells.NUMBER
    assert lookup("kendall_tau", ORDERINGS).cells is Cells.ORDERING
