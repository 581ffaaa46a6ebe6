"""The limits of literature search."""

import json

import pytest

from mlproctor import BadArgument
from mlproctor_controller.limits import MIB
from tests.limits.rows import case, limit
from tests.support.files import write_files
from tests.support.literature import write_literature_task
from tests.support.papers import typeset
from tests.support.tasks import taken_on_trust


@pytest.mark.parametrize(
    ("count", "text", "cause"),
    [
        case("A collection of papers", 20_001, "a", "20,000 papers", part="papers"),
        case("A collection of papers", 129, "a\n" + "b" * (2 * MIB - 2), "256 MiB", part="text"),
    ],
)
def test_a_folder_beyond_a_limit_is_not_installed(capped, tmp_path, count, text, cause):
    first = write_files(tmp_path, {"2001.00000.txt": text}) / "2001.00000.txt"
    for at in range(1, count):
        (tmp_path / f"2001.{at:05}.txt").hardlink_to(first)
    before, refused = capped.operator.papers.all(), capped.proctor("papers", "add", tmp_path)
    assert (refused.returncode, cause in refused.stderr) == (2, True), refused.stderr
    assert capped.operator.papers.all() == before


@limit(
    "One paper in a collection", "A query", "Words in a query", "Papers that a search finds", "`read-paper`"
)
def test_large_papers_are_left_out_and_answers_are_cut(capped, tmp_path):
    files = {f"2001.{at:05}.txt": "word " * 4000 for at in range(21)}
    files |= {"long.pdf": typeset(*[["a"]] * 201), "long.txt": "a" * (2 * MIB + 1)}
    added = json.loads(capped.proctor("papers", "add", write_files(tmp_path / "in", files), "--json").stdout)
    assert "200 pages" in added["left_out"]["long.pdf"]
    assert "2 MiB" in added["left_out"]["long.txt"]

    folder = taken_on_trust(write_literature_task(tmp_path, added["sha256"]))
    run = capped.operator.begin(capped.operator.install(folder)["id"])
    others = [f"absent{at}" for at in range(32)]
    assert len(run.search_papers(" ".join([*others[1:], "word"]), limit=10**30)) == 20
    assert run.search_papers(" ".join([*others, "word"])) == []
    with pytest.raises(BadArgument, match="1000"):
        run.search_papers("a" * 1001)
    part = run.read_paper("2001.00000.txt", limit=10**30)
    assert (len(part.text), part.eof) == (16_000, False)
