"""A table of one's own, as spreadsheets save it."""

import numpy as np
import polars as pl
import pytest

from mlproctor_catalog.builders.derive import features, labels, own_data
from mlproctor_catalog.builders.derive.recipe import Recipe
from mlproctor_catalog.builders.derive.spreadsheets import summary_row
from mlproctor_catalog.builders.derive.tables import read_rows
from mlproctor_catalog.errors import TaskError

PRICES = [round(900 + 37.13 * number, 2) for number in range(120)]


def cells(**columns):
    return pl.DataFrame({name: list(map(str, values)) for name, values in columns.items()})


@pytest.mark.parametrize(
    ("saved", "plain"),
    [
        (["2\u00a0869,6", "0,5"], ["2869.6", "0.5"]),
        (["2\u202f869", "15"], ["2869", "15"]),
        (["2 869,6", "0,5"], ["2869.6", "0.5"]),
        (["2,5", "", "#N/A", "NA", "7"], ["2.5", "", "#N/A", "NA", "7"]),
        (["123 456", "7 890"], ["123 456", "7 890"]),  # as likely a list of labels
        (["1,2,3", "4,5"], ["1,2,3", "4,5"]),
    ],
)
def test_numbers_are_read_as_they_were_meant_and_other_cells_are_left(tmp_path, saved, plain):
    (tmp_path / "t.csv").write_text("name;x\n" + "".join(f"a;{cell}\n" for cell in saved), "utf-8")
    assert read_rows(tmp_path, "t.csv")["x"].to_list() == plain


@pytest.mark.parametrize(
    "saved",
    [
        "area;price\n86,9;2.019\n31,8;911\n",
        "area\tprice\n86,9\t2.019\n31,8\t911\n",
        "area;price\n86;2.019\n31;\n",
        "area;price\n77.5;1,050\n83.5;758\n",
    ],
)
def test_a_mark_that_may_separate_thousands_is_not_read_as_decimal(tmp_path, saved):
    (tmp_path / "t.csv").write_text(saved)
    with pytest.raises(TaskError, match=r"line 2.*'price'.* is ambiguous"):
        read_rows(tmp_path, "t.csv")


@pytest.mark.parametrize(
    "saved",
    [
        "area;price\n86.9;2.019\n",
        "area;price\n86,9;2,019\n",
        "area;price\n86;2,019\n",
        "area,price\n86,2.019\n",
        "day,price\n02.06.2024,2.019\n",
    ],
)
def test_three_decimals_are_read_where_the_table_agrees(tmp_path, saved):
    (tmp_path / "t.csv").write_text(saved)
    assert read_rows(tmp_path, "t.csv")["price"].to_list() == ["2.019"]


@pytest.mark.parametrize(
    "layout", ["{rows}\n{summary}", "{rows}\n{summary}\nMost,9000\nSource: office,", "{summary}\n{rows}"]
)
@pytest.mark.parametrize(
    ("label", "value"), [("", sum(PRICES)), ("Summe", sum(PRICES)), ("Average", np.mean(PRICES))]
)
def test_a_summary_row_is_refused_whatever_it_is_called(tmp_path, layout, label, value):
    rows = "\n".join(f"s{at % 5},{price}" for at, price in enumerate(PRICES))
    (source := tmp_path / "mine.csv").write_text(
        "site,price\n" + layout.format(rows=rows, summary=f"{label},{value:.2f}")
    )
    with pytest.raises(TaskError, match=r"mine\.csv has a row .* which is not an example"):
        own_data.derive(source, Recipe(target="price", metric="rmse"), tmp_path / "out", draft=True)


@pytest.mark.parametrize("odd", ["Oak", "oak.", "\uff4f\uff41\uff4b"])
def test_a_class_in_two_spellings_is_named(odd):
    (warning,) = labels.twins(pl.Series(["oak", "oak", "elm", odd]))
    assert f"'oak', {odd!r}" in warning
    assert labels.twins(pl.Series(["oak", "oak", "elm"])) == []


def test_an_ordinary_last_row_is_not_taken_for_a_total():
    sparse, balanced = [1, 1, *[0] * 30, 2], [*[5, -5] * 16, 1]
    assert (
        summary_row(cells(grade=[*"ab" * 16, "average"], sparse=sparse, balanced=[4, *balanced[1:]])) is None
    )
    assert summary_row(cells(price=PRICES)) is None
    counts = {f"word{number}": [0, 1] * 6 for number in range(20)}
    assert summary_row(cells(**counts, bursting=[*[1] * 11, 11])) is None


@pytest.mark.parametrize(
    ("cell", "remedy"),
    [
        *((date, "2026-01-31") for date in ("6/2/2024", "02.06.2024 13:05", "2-Jun-24", "2024/06/02")),
        *((number, "currency sign") for number in ("$2869.6", "2869.6 €", "12%", "(1,200)", "142,179")),
    ],
)
def test_a_column_in_a_display_format_is_named_with_the_remedy(cell, remedy):
    plain = {"day": ["2024-06-02"] * 2, "area": [2869.6, ""], "street": ["2 High Street"] * 2}
    (warning,) = features.misformatted(cells(**plain, shown=[cell, ""]))
    assert all(part in warning for part in ("'shown'", repr(cell), remedy))
