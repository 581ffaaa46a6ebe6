"""The claim check on papers, and on output, that mark decimals with commas."""

import pytest

from mlproctor_scoring.manuscripts import claims, latex, markdown
from mlproctor_scoring.manuscripts.evidence import RunText
from mlproctor_scoring.manuscripts.notation import numerals


def check(text, printed):
    return claims.check(markdown.read("paper.md", text).lines, [RunText(printed, "stdout", "job", 1)]).claims


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0,932 and 93,2 % and \u22120,41", ["0.932", "93.2", "-0.41"]),
        ("1.234,5 or 1\u202f234,56 or 1234,567", ["1234.5", "1234.56", "1234.567"]),
        ("93,2 ± 0,4, then 3,17e-5 (0,93).", ["93.2", "0.4", "0.0000317", "0.93"]),
        ("12,481 and 1,234,567.5 and 1.234", ["12481", "1234567.5", "1.234"]),
        ("[3,12] of (28,28) in (0,1] or 1,2,3", ["3", "12", "28", "28", "0", "1", "1", "2", "3"]),
        ("7,0.93", ["7", "0.93"]),
    ],
)
def test_a_comma_is_read_as_what_it_can_only_be(text, values):
    assert [str(numeral.value) for numeral in numerals(text)] == values


@pytest.mark.parametrize(
    ("written", "printed", "status"),
    [
        ("0,932", "0.93189", "traced"),
        ("0,932", "932", "missing"),
        ("93,2 %", "0.93189", "traced"),
        ("93,7 %", "93 and 7%", "missing"),
        (r"$93{,}2\,\%$", "0.93189", "traced"),
        ("0.932", "0,93189", "traced"),
        ("93.2%", "93,19 %", "traced"),
        ("0.932", "\nforest;0,932;7", "traced"),
        ("932.0", "0,932", "missing"),
        ("7.93", "\n7,93\n8,94", "missing"),
        ("12.481", "12,481", "missing"),
    ],
)
def test_a_figure_is_traced_by_its_value_whichever_side_has_the_comma(written, printed, status):
    (claim,) = check(f"The final score is {written} here.", f"score {printed}")
    assert claim.status == status


@pytest.mark.parametrize("printed", ["12.4807", "12480.7"])
def test_three_digits_after_a_comma_are_said_to_be_ambiguous_in_a_paper_with_decimal_commas(printed):
    text = "As Figures 1,2 show, accuracy is 0,932 and the RMSE is 12,481 here."
    plain, doubtful = check(text, f"accuracy 0.93189 rmse {printed}")
    assert (plain.figure, plain.status, plain.note) == ("0,932", "traced", None)
    assert (doubtful.status, doubtful.source.printed) == ("traced", printed)
    assert doubtful.note == "12,481 is ambiguous, so both 12.481 and 12481 were looked for"


def test_a_table_with_decimal_commas_has_one_figure_in_each_cell():
    found = check("| Model | RMSE |\n|---|---|\n| tree | 3,41 ± 0,07 |", "tree rmse 3.4102 0.0712")
    assert [(claim.figure, claim.status) for claim in found] == [("3,41", "traced"), ("0,07", "traced")]


def test_a_thin_space_in_latex_never_becomes_a_decimal_comma():
    (numeral,) = numerals(latex.plain(r"$12\,481$"), commas=True)
    assert (numeral.value, numeral.other_value) == (12481, None)
