import zipfile

from hypothesis import strategies as st

from mlproctor_scoring.manuscripts import blinding, claims, desk
from mlproctor_scoring.manuscripts.evidence import RunText
from mlproctor_scoring.manuscripts.lines import Paper
from mlproctor_scoring.manuscripts.paper import Submitted
from mlproctor_scoring.manuscripts.rules import Format, ManuscriptRules
from tests.fuzz.fuzzing import DAMAGE, TOKENS, folder_of, fuzz, unless_refused
from tests.support import papers

PAPERS = {"markdown": papers.markdown(), "latex": papers.latex(), "pdf": papers.pdf()}
MARKUP = r"""
    { } $ $$ % & \\ ~ ^ _ # ## | --- ``` ** <!-- --> [ ] ( ) <td> </td> &#0; &#xD800; \( \) \[ \] ± x10^ e-
    ... 93.2% 0,93 \begin{tabular} \end{tabular} \begin{document} \end{document}
    \begin{verbatim} \begin{abstract} \section \cite \input{paper}
    \input{ \newcommand{\a}{\a\a} \newcommand{\b}[1]{#1#2} \def\c \a \b \c
    \author \verb \iffalse \fi \num{ \SI{ \multicolumn{ \times
    accuracy References
""".split()  # noqa: SIM905
TEXT = st.lists(st.sampled_from([*MARKUP, "\n", "\n\n", " "]) | TOKENS, max_size=12).map("".join)


def goes_through_every_reader(files, printed=papers.OUTPUT):
    with folder_of({"given": papers.packed(files)}) as root:
        submitted = Submitted(root / "given")
        paper = submitted.paper(list(Format))
        assert Paper.model_validate_json(paper.model_dump_json()) == paper
        list(desk.problems(ManuscriptRules(), paper))
        blinding.write_copy(submitted, paper, ["Ada Writer"], root / "copy")
        with zipfile.ZipFile(root / "copy") as copy:
            assert copy.testzip() is None
    checked = claims.check(paper.lines, [RunText(printed, "stdout", "job", 1)])
    assert checked.traced + checked.weak + checked.missing == len(checked.claims)
    return checked.model_dump_json()


@fuzz(20, kind=st.sampled_from(list(PAPERS)), damage=DAMAGE)
def test_a_damaged_paper_is_read_or_refused(kind, damage):
    files = {
        name: damage(data if isinstance(data, bytes) else data.encode())
        for name, data in PAPERS[kind].items()
    }
    unless_refused(lambda: goes_through_every_reader(files))


@fuzz(1, name=st.just("paper.tex"))
def test_a_long_run_of_digits_is_read_in_linear_time(name):
    """A pattern that went back over these would pass the limit that marks a hang many times over."""
    files = {name: "9" * 300_000 + "\n\nThe score is 0.932."}
    assert '"traced":1' in goes_through_every_reader(files, "100," * 100_000 + "1\nscore 0.93189")


@fuzz(50, name=st.sampled_from(["paper.md", "paper.tex"]), text=TEXT, times=st.sampled_from([1, 1, 1, 30]))
def test_any_markup_is_read_or_refused(name, text, times):
    body = text * times
    if name.endswith(".tex"):
        body = f"\\documentclass{{article}}\n\\begin{{document}}\n{body}\n\\end{{document}}"
    unless_refused(lambda: goes_through_every_reader({name: body}, text))
