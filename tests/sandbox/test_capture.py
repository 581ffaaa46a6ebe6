import re
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlproctor_sandbox.capture import Capture


@settings(derandomize=True, deadline=None)
@given(st.text("aé漢🙂"), st.integers(0, 40), st.integers(1, 50))
def test_every_byte_is_either_kept_or_counted_however_it_arrives(text, limit, step):
    capture, data = Capture(limit), text.encode()
    for start in range(0, len(data), step):
        capture.write(data[start : start + step])
    assert capture.total == len(data)
    if len(data) <= limit:
        assert capture.text() == text
        return
    head, left_out, tail = re.split(r"\n\[\.\.\. (\d+) bytes left out \.\.\.\]\n", capture.text())
    assert text.startswith(head)
    assert text.endswith(tail)
    assert limit - 6 <= len((head + tail).encode()) == len(data) - int(left_out) <= limit


def test_invalid_utf8_is_replaced():
    capture = Capture()
    capture.write(b"a\xffb")
    assert capture.text() == "a\ufffdb"


def test_memory_stays_bounded_over_a_flood():
    capture, chunk = Capture(), bytes(2**18)
    tracemalloc.start()
    try:
        for _ in range(2**9):
            capture.write(chunk)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert capture.total == 2**27
    assert peak < 4 * 2**20


def captured(data, limit, step=4096):
    capture = Capture(limit)
    for start in range(0, len(data), step):
        capture.write(data[start : start + step])
    return capture.text()


def test_output_within_the_limit_keeps_its_redraws():
    assert captured(b"1%\r2%\x08\x08\x1b[A\r\n", 100) == "1%\r2%\x08\x08\x1b[A\r\n"


@pytest.mark.parametrize(
    "redraw",
    [
        "\r{} of 5000",
        "{} of 5000\r",
        "\x08" * 12 + "{:4} of 5000",
        "\x08" * 12 + "\r{} of 5000",
        "\x1b[2K\x1b[1G{} of 5000",
        "\n\r{} of 5000\x1b[A",
        "loss\n{} of 5000\n\x1b[2F",
    ],
    ids=ascii,
)
@pytest.mark.parametrize("step", [1001, 2**16])
def test_the_lines_between_progress_bars_outlast_the_limit(monkeypatch, redraw, step):
    monkeypatch.setattr("mlproctor_sandbox.capture._SPARE_SECONDS", 1000)
    bar = "".join(map(redraw.format, range(5000)))
    data = "begun\n" + "".join(f"{bar}\n\nRESULT {epoch}\n" for epoch in range(4))
    lines = captured(data.encode(), 1000, step).split("\n")
    assert [line for line in lines if "RESULT" in line] == [f"RESULT {epoch}" for epoch in range(4)]
    assert [line.count("4999 of 5000") for line in lines if "of 5000" in line] == [1] * 4
    assert lines[0] == "begun"
    assert any(
        re.fullmatch(r"\[\.\.\. \d+ bytes left out, of lines that were redrawn \.\.\.\]", line)
        for line in lines
    )


def test_windows_line_endings_and_colours_are_no_redraws():
    line = "\x1b[1ma,b\x1b[0m\r\n"
    head, _, tail = re.split(
        r"\n\[\.\.\. (\d+) bytes left out \.\.\.\]\n", captured(line.encode() * 20_000, 260)
    )
    assert head == tail == line * 10


def test_a_flood_of_redraws_is_cut_as_it_came_once_its_time_is_spent(monkeypatch):
    monkeypatch.setattr("mlproctor_sandbox.capture._SPARE_SECONDS", -1000)
    text = captured(b"a\rb\n" * 100_000 + b"end", 16)
    assert text == "a\rb\na\rb\n\n[... 399987 bytes left out ...]\n\na\rb\nend"
