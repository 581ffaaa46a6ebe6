"""The limits of the desk check and of the claim check."""

import pytest

from mlproctor_controller.limits import MIB
from tests.limits.excess import crowd, zipped
from tests.limits.rows import case, limit
from tests.support.papers import typeset
from tests.support.tasks import taken_on_trust, write_manuscript_task


@pytest.fixture(scope="module")
def author(confined):
    folder = write_manuscript_task(confined.folder / "paper", "paper")
    return confined.operator.begin(confined.operator.install(taken_on_trust(folder))["id"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        case("A manuscript", lambda path: crowd(path, 3000).read_bytes(), "20,000", part="entries"),
        case("A manuscript", lambda _: zipped({"paper.md": "a"}, 512 * MIB + 1), "512 MiB", part="unpacked"),
        case(
            "A manuscript",
            lambda _: zipped({"paper.pdf": "%PDF-1.4"}, 500 * MIB),
            "64 MiB",
            part="a PDF's size",
        ),
        case(
            "A manuscript",
            lambda _: zipped({"paper.pdf": typeset(*[["a"]] * 201)}),
            "200 pages",
            part="pages",
        ),
        case("A manuscript", lambda _: zipped({"paper.md": b"word " * 20 * MIB}), "2 MiB", part="text"),
        case(
            "A manuscript",
            lambda _: zipped({"paper.tex": r"\def\a{" + r"\a" * 99 + r"} \a"}),
            "2 MiB",
            part="macros",
        ),
    ],
)
@pytest.mark.usefixtures("capped")
def test_a_manuscript_beyond_a_limit_fails_the_desk_check(author, tmp_path, content, cause):
    author.write("submission.zip", content(tmp_path / "zip"))
    check = author.validate()
    assert (check.valid, cause in " ".join(check.problems)) == (False, True), check.problems


def claim_problems(service, run, summary="The accuracy is 0.931."):
    run.write("SUMMARY.md", summary)
    return " ".join(service.operator.get(f"/v1/runs/{run.id}/claims")["problems"])


@limit("The claim check")
@pytest.mark.parametrize(
    "summary", ["See Table 1.\n" * 20_001, "The accuracy is 0.931.\n" * 5001], ids=["numbers", "figures"]
)
def test_a_document_with_too_many_numbers_is_not_checked(capped, run, summary):
    assert "the limit is 20,000, of which 5,000 may be results" in claim_problems(capped, run, summary)


@limit("The claim check")
def test_only_so_many_files_are_searched(capped, run):
    assert run.job(["sh", "-c", "seq -f %g.txt 5001 | xargs touch"]).wait().state == "succeeded"
    assert "first 5,000 small files" in claim_problems(capped, run)


@limit("The claim check")
@pytest.mark.thorough
def test_only_so_much_output_is_searched(capped, run):
    fill = "yes text | head -c 65536 > a; for n in $(seq 4200); do ln a $n.txt; done"
    assert run.job(["sh", "-c", fill]).wait().state == "succeeded"
    assert "first 256 MiB" in claim_problems(capped, run)
