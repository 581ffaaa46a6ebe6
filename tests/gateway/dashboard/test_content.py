import time

import pytest
from markupsafe import Markup

from mlproctor_gateway.dashboard.content import code, excerpts, markdown, previews, terminal


def address(page, path):
    return f"/{page}?{path}"


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("10%\r50%\r100%\r\ndone\r\n", "100%\ndone\n"),
        (
            "\x1b[1;31m<a\nb\x1b[0m c",
            '<span class="ansi-bold ansi-1">&lt;a</span>\n<span class="ansi-bold ansi-1">b</span> c',
        ),
        ("\x1b[38;2;0;200;0mgo", '<span class="ansi-2">go</span>'),
        ("\x1b]0;title\x07\x1b[?25l\x1b[2Ka\x1b]8;;http://x.invalid\x1b\\b\x1b(B", "ab"),
        pytest.param(f"a\x1b[{'9' * 5000}mb", "ab", id="a number too long for Python"),
        ("a\x1b\x1b]\x07]b\x1b[32mc", 'a]b<span class="ansi-2">c</span>'),
    ],
)
def test_output_is_shown_as_a_terminal_would(printed, shown):
    assert terminal.html(printed) == shown


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("<b onclick=x>", "&lt;b onclick=x&gt;"),
        ("[a](javascript:alert(1))", "[a](javascript:alert(1))"),
        ("[a](//x.invalid/)", 'a <span class="muted">(//x.invalid/)</span>'),
        (
            "![<i>](data:image/png;base64,AA)",
            '<span class="muted">[picture: &lt;i&gt; data:image/png;base64,AA]</span>',
        ),
        ("![a](../../data/x.png)", '<span class="muted">[picture: a ../../data/x.png]</span>'),
        (
            "![a](<../a b.png>) [c](/work/c.py)",
            '<img src="/image?a b.png" alt="a"> <a href="/files?c.py">c</a>',
        ),
    ],
)
def test_markdown_leads_only_into_the_workspace(source, shown):
    assert markdown.html(source, address, "notes") == f"<p>{shown}</p>\n"


def test_a_table_that_would_swell_far_past_its_text_is_shown_as_text():
    head = "|a" * 250 + "\n" + "|-" * 250 + "\n"
    assert markdown.html(head + "b\n" * 250).startswith('<div class="kept">|a|a')
    assert markdown.html(head + ("|10" * 250 + "\n") * 20).count("<td>10</td>") == 5000


def test_c_is_not_given_to_a_lexer_that_cannot_be_interrupted():
    assert [code.html("int a;", name) for name in ("a.c", "a.cu", "cpp")] == ["int a;"] * 3


def test_code_keeps_its_lines_even_when_there_is_no_time_to_colour_it(monkeypatch):
    source = '\n\nx = """<a\nb"""\n\n'
    monkeypatch.setattr(time, "thread_time", lambda: 0)
    coloured = code.lines(source, "src/TRAIN.PY")
    assert [line.striptags() for line in coloured] == ["", "", 'x = """<a', 'b"""', ""]
    assert '<span class="t-s2">' in coloured[3]
    monkeypatch.setattr(time, "thread_time", iter(range(100)).__next__)
    assert [line.unescape() for line in code.lines(source, "py")] == source.split("\n")[:-1]
    assert isinstance(code.lines("<", "unknown")[0], Markup)


@pytest.mark.parametrize(
    "saved",
    [
        b'id,name\n1,"caf\xc3\xa9, x"\n',
        b"id;name\r\n\r\n1;caf\xe9, x\r\n;\r\n",
        "id\tname\n1\tcafé, x".encode("utf-16"),
    ],
)
def test_a_table_is_the_same_however_it_was_saved(rules, saved):
    blobs = rules.controller.blobs
    assert previews.of(blobs, blobs.put(saved), len(saved), "A.CSV").rows == (
        ["id", "name"],
        ["1", "café, x"],
    )


def test_an_excerpt_keeps_the_words_that_were_searched_for():
    text = "a" * 5000 + " Needle " + "z" * 5000
    assert ["Needle" in excerpts.around(text, 400, words) for words in ("", "needle")] == [False, True]
    assert excerpts.around(text, 400) == f"{'a' * 200}\n[… 9,608 characters left out …]\n{'z' * 200}"
