import pytest
from pydantic import ValidationError

from mlproctor_scoring.errors import CheckCrashed, ScoringError
from mlproctor_scoring.manuscripts import desk
from mlproctor_scoring.manuscripts.paper import Submitted
from mlproctor_scoring.manuscripts.rules import Format, ManuscriptRules
from tests.support import papers

RULES = ManuscriptRules(min_words=100, sections=("abstract", "results|experiments"))
TEXT = papers.markdown()["paper.md"]


def problems(file, **changes):
    rules = RULES.model_copy(update=changes)
    try:
        return "; ".join(desk.problems(rules, Submitted(file).paper(rules.formats)))
    except ScoringError as error:
        return str(error)


@pytest.mark.parametrize("write", [papers.markdown, papers.latex, papers.pdf])
def test_a_paper_passes_in_each_format_and_fails_when_too_short(saved, write):
    assert problems(saved(write())) == ""
    assert "too short" in problems(saved(write()), min_words=300)


def test_the_child_gives_a_pass_the_score_one_and_a_failure_its_causes(saved):
    assert desk.check_isolated(RULES, saved(papers.pdf())).raw_score == "1"
    refused = desk.check_isolated(RULES, saved({"paper.md": "# Lorem ipsum"}, code=None))
    assert (refused.valid, refused.raw_score, len(refused.problems)) == (False, None, 5)


def test_a_paper_that_outlasts_the_limit_is_refused_and_a_lost_file_is_our_fault(
    saved, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(desk, "SECONDS", 0.05)
        slow = desk.check_isolated(RULES, saved({"paper.md": "a line\n" * 200_000}))
    assert "takes more than 0.05 s" in slow.problems[0]
    with pytest.raises(CheckCrashed):
        desk.check_isolated(RULES, tmp_path / "absent.zip")


@pytest.mark.parametrize(
    ("files", "changes", "cause"),
    [
        ({"README.md": TEXT, "figs/a.pdf": "x"}, {}, "name it paper.pdf or paper.tex or paper.md"),
        ({"a.md": TEXT, "b.md": TEXT}, {}, "could be any of 'a.md', 'b.md'"),
        ({"paper.md": TEXT}, {"formats": (Format.PDF,)}, "name it paper.pdf"),
        ({"paper.pdf": "not one"}, {}, "is not a PDF"),
        ({"paper.pdf": papers.typeset([])}, {}, "holds no text"),
        ({"paper.pdf": papers.typeset(["a"], password="x")}, {}, "needs a password"),
        (papers.pdf(), {"min_pages": 4}, "has 2 pages, and needs 4"),
        (papers.pdf(), {"max_pages": 1}, "too long"),
        (papers.latex(), {"sections": ("limitations",)}, "no section headed 'limitations'"),
        ({"main.tex": papers.latex()["main.tex"]}, {}, "inputs 'sections/results' on line"),
        ({"main.tex": r"\input{/etc/hostname}"}, {}, "the archive lacks it"),
        ({"main.tex": r"\input{main}"}, {}, "inputs itself"),
        ({"main.tex": r"\def\a{" + r"\a" * 99 + r"} \a"}, {}, "more than 2 MiB"),
        ({"paper.md": b"\0\1\2"}, {}, "not text"),
        ({"paper.md": TEXT, "../up.py": "1"}, {}, "leads outside"),
    ],
)
def test_a_refusal_names_its_cause(saved, files, changes, cause):
    assert cause in problems(saved(files), **changes)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_paper_reads_the_same_however_it_was_saved_or_named(saved, encoding):
    plain = Submitted(saved({"paper.md": TEXT})).paper(list(Format))
    files = {"work/Our Study.MD": TEXT.replace("\n", "\r\n").encode(encoding), "work/README.md": "Run it."}
    assert [line.text for line in Submitted(saved(files)).paper(list(Format)).lines] == [
        line.text for line in plain.lines
    ]


@pytest.mark.parametrize(
    "table",
    [
        {"min_words": 10, "max_words": 5},
        {"min_wrods": 5},
        {"rubric": {"criteria": [{"name": "a", "question": "?", "low": 3, "high": 3}]}},
        {"rubric": {"criteria": [{"name": "a", "question": "?"}] * 2}},
    ],
)
def test_rules_that_cannot_be_meant_are_refused(table):
    with pytest.raises(ValidationError):
        ManuscriptRules.model_validate(table)
