import codecs

import bs4.dammit
import pytest

from mlproctor_scoring.decoding import decode, decode_start, encoding_of, plain
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.table import read_table
from tests.support.imports import loaded_by

TEXT = "café \u2013 5 €\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_text_reads_the_same_however_it_was_saved(encoding):
    assert plain(decode(TEXT.replace("\n", "\r\n").encode(encoding))) == TEXT


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (TEXT.encode("utf-16-le"), "UTF-16 with no byte-order mark"),
        (TEXT.encode("utf-16")[:-1], "one known encoding"),
        (TEXT.encode() + b"\xe9\n", "one known encoding"),
        (codecs.BOM_UTF8 + TEXT.encode("cp1252"), "one known encoding"),
        ("Привет, мир\n".encode("cp866"), "one known encoding"),
    ],
)
def test_what_would_be_garbled_is_refused_with_the_cause(data, cause):
    with pytest.raises(ScoringError, match=cause):
        decode(data)


def test_neither_a_declaration_nor_an_installed_detector_has_a_say(monkeypatch):
    monkeypatch.setattr(bs4.dammit, "_chardet_dammit", lambda _: pytest.fail("a detector was asked"))
    assert encoding_of(b'<?xml version="1.0" encoding="koi8-r"?>\x81\xe9') == "latin-1"


def test_a_mark_alone_is_empty_text_and_logs_nothing(caplog):
    assert (plain(decode(codecs.BOM_UTF8)), caplog.records) == ("", [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_start_that_is_cut_inside_a_character_keeps_the_ones_before(encoding):
    whole = "é, 日本 \U0001f600".encode(encoding)
    assert {decode_start(whole[:-cut], whole=False) for cut in (1, 2, 3)} == {"é, 日本 "}


def test_reading_tables_does_not_load_the_library_until_a_file_needs_it():
    assert "bs4" not in loaded_by("mlproctor_scoring.submission")


def test_a_stray_byte_in_a_log_garbles_nothing_else():
    assert decode_start("loss ↓ café".encode() + b"\xe9.", whole=True, windows=False) == "loss ↓ café\\xe9."


def test_a_later_block_of_a_windows_table_may_happen_to_be_valid_utf_8(tmp_path):
    rows = ["id,y", "0,café", *(f"{at},x" for at in range(1, 400_000)), "last,„Spaß“"]
    (path := tmp_path / "table.csv").write_text("\n".join(rows), encoding="cp1252")
    assert read_table(path).frame["y"].gather([0, -1]).to_list() == ["café", "„Spaß“"]
