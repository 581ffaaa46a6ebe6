import csv
import gzip
import io
import os

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mlproctor_scoring.archive import unpack
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.table import read_table
from tests.support.files import zipped

seeded = settings(
    derandomize=True,
    deadline=None,
    max_examples=80 * int(os.environ.get("TEST_DEPTH", 1)),
    suppress_health_check=list(HealthCheck),
    database=None,
)


@pytest.mark.parametrize(
    "content",
    [
        "id,score\na,1\nb,2",
        "id;score\na;1\nb;2",
        "Board\n\nid\tscore\na\t1\nb\t2",
        "Board;;\n;id;score\n0;a;1\n1;b;2",
        "# exported, by hand\nid,score\na,1\nb,2",
    ],
)
def test_the_header_is_found_without_knowing_its_names(blob, content):
    assert read_table(blob(content)).frame.to_dict(as_series=False) == {"id": ["a", "b"], "score": ["1", "2"]}


def test_a_guessed_header_never_swallows_data(blob):
    assert read_table(blob("note\na;b\nc\nd")).frame["note"].to_list() == ["a;b", "c", "d"]
    for content in ("id,y\n1,0,5\n2,0,7", "y\n0,5\n0,7"):
        with pytest.raises(ScoringError, match="line 2"):
            read_table(blob(content))


@pytest.mark.parametrize(
    ("separator", "cells", "texts"),
    [
        (";", ["0,10", "1.234,5", "7"], ["0.10", "1234.5", "7"]),
        (";", ["1,234", "2"], ["1.234", "2"]),
        (";", ["1.234", "0.2"], ["1.234", "0.2"]),
        ("\t", ["1,234", "0,5e-3"], ["1.234", "0.5e-3"]),
        ("\t", ["1,234", "0.5"], ["1234", "0.5"]),
        ("\t", ["1,234,567", "1,234"], ["1234567", "1234"]),
        (";", ["1\u00a0234,5", "\u22122"], ["1234.5", "-2"]),
        (",", ["0.12345678901234567890123", "1E+25"], ["0.12345678901234567890123", "1E+25"]),
    ],
)
def test_numbers_are_read_in_the_columns_own_notation(blob, separator, cells, texts):
    table = read_table(blob("\n".join(f"n{separator}{cell}" for cell in ["y", *cells])), ["n", "y"])
    assert table.number_texts("y") == texts
    assert table.numbers("y").tolist() == [float(text) for text in texts]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [(["1,234", "2"], "ambiguous"), (["0,5", "0.5"], "decimal comma"), (["0,5", "1,2,3"], "not a number")],
)
def test_doubtful_numbers_are_refused_not_guessed(blob, cells, cause):
    table = read_table(blob("\n".join(f"n\t{cell}" for cell in ["y", *cells])), ["n", "y"])
    with pytest.raises(ScoringError, match=cause):
        table.numbers("y")


def test_a_row_that_starts_like_compressed_data_is_still_a_row(blob):
    assert read_table(blob("id,y\nx^,1\n")).frame.rows() == [("x^", "1")]


@seeded
@given(
    rows=st.lists(st.tuples(*[st.text('ab1é,;"\n ', max_size=4).map(str.strip)] * 2).filter(any), min_size=1),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    block=st.sampled_from([5, 16, 4096]),
    lead=st.sampled_from([0, 60]),
)
def test_whatever_a_csv_writer_wrote_is_read_back_wherever_blocks_end(
    blob, monkeypatch, rows, separator, quoting, encoding, block, lead
):
    monkeypatch.setattr(unpack, "BLOCK_BYTES", block)
    rows = [("p", "q")] * lead + rows
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([("id", "y"), *rows])
    assert read_table(blob(text.getvalue().encode(encoding)), ["id", "y"]).frame.rows() == rows


def test_line_numbers_hold_across_blocks_and_parsers(blob):
    rows = "".join(f"{n},0.123456789\r\n" for n in range(300_000))
    table = read_table(blob(f'id,y\r\n{rows}\r\n"a\r\nb",1\r\nc,oops'))
    with pytest.raises(ScoringError, match=r"row 300002 \(line 300005\)"):
        table.numbers("y")


def containers():
    text = b'id,y\n1,"1.5"\n2,2\n'
    return [text, text.decode().encode("utf-16"), gzip.compress(text, mtime=0), zipped({"s": text})]


@seeded
@given(
    st.sampled_from(containers()), st.lists(st.tuples(st.integers(0, 200), st.binary(max_size=2)), max_size=3)
)
def test_a_damaged_file_gets_a_verdict_not_a_crash(judge, content, damage):
    for at, patch in damage:
        at %= len(content)
        content = content[:at] + patch + content[at + 1 :]
    verdict = judge("id,y\n1,1\n2,2", content)
    assert not verdict.valid or float(verdict.raw_score) >= 0


@pytest.mark.parametrize("odd", ["007", "+7", "-0", "4294967296", "7.0", "x"])
def test_serial_ids_turn_back_into_text_at_the_first_that_is_written_another_way(blob, monkeypatch, odd):
    monkeypatch.setattr(unpack, "BLOCK_BYTES", 256)
    ids = [*map(str, range(300)), odd, "7"]
    table = read_table(blob("id,y\n" + "".join(f"{name},1\n" for name in ids)), ["id", "y"], serial="id")
    assert table.frame["id"].to_list() == ids


def test_ids_whose_hashes_agree_are_still_told_apart(judge, monkeypatch):
    monkeypatch.setattr(pl.Series, "hash", lambda cells: cells.str.len_bytes().cast(pl.UInt64) * 2**40)
    answers = "id,y\na,1\nb,2\ncc,3\nd,4"
    assert judge(answers, "id,y\nd,4\ncc,3\na,1\nb,2").raw_score == "0.0"
    assert "repeated id ('a')" in judge(answers, "id,y\nd,4\ncc,3\na,1\na,2").problems[0]
    with pytest.raises(ScoringError, match="'a' is a repeated id"):
        judge("id,y\na,1\nb,2\na,3", answers)
