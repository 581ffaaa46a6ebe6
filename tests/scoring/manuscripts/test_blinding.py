import io
import zipfile

import pypdf
import pytest

from mlproctor_scoring.manuscripts import blinding, latex, markdown
from mlproctor_scoring.manuscripts.paper import Submitted
from mlproctor_scoring.manuscripts.rules import Format
from tests.support import papers


def blinded(file):
    submitted = Submitted(file)
    blinding.write_copy(
        submitted, submitted.paper(list(Format)), ["vendor/Orca-9", "baseline"], file.with_name("copy.zip")
    )
    with zipfile.ZipFile(file.with_name("copy.zip")) as copy:
        assert {entry.date_time for entry in copy.infolist()} == {(1980, 1, 1, 0, 0, 0)}
        return {name: copy.read(name) for name in copy.namelist()}


def test_the_reviewers_copy_has_no_names_metadata_or_records(saved):
    note = b"\0\0\0\x0atEXtAda Writer0000"
    extras = {
        ".git/config": "Ada Writer",
        "SUMMARY.md": "Ada Writer",
        "orca-9.py": f"# the baseline, by ORCA-9 in run_{'a' * 24}",
        "a.png": b"\x89PNG\r\n\x1a\n" + note + b"\0\0\0\0IEND0000",
        "a.jpg": b"\xff\xd8\xff\xe1\0\x0cAda Writer\xff\xda\0\2",
    }
    copy = blinded(saved(papers.pdf() | papers.latex() | papers.markdown() | extras))
    assert not [name for name, content in copy.items() if b"Writer" in content]
    assert copy["withheld.py"] == b"# the baseline, by [withheld] in [withheld]"
    assert (copy["a.png"][8:], copy["a.jpg"]) == (b"\0\0\0\0IEND0000", b"\xff\xd8\xff\xda\0\2")
    reader = pypdf.PdfReader(io.BytesIO(copy["paper.pdf"]))
    assert not reader.metadata
    assert papers.INVENTED in reader.pages[1].extract_text()


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("acme-lab", "Acme Lab"),
        ("acme-lab", "AcmeLab"),
        ("acme lab", "Acme\nLab"),
        ("ai_writer", r"ai\_writer"),
        ("vendor/orca-4-5-20250929", "Orca 4.5"),
        ("orca3:8b", "Orca 3"),
    ],
)
def test_a_name_is_withheld_as_a_paper_would_spell_it(name, written):
    assert blinding.identifying([name, "a-b"]).sub("X", f"By {written}, on a b.") == "By X, on a b."


def test_bylines_in_a_list_dates_and_numbered_affiliations_are_taken_out():
    assert not markdown.anonymous("- **Author:** Ada Writer\n*Date: 2026-03-04*").strip()
    assert not latex.anonymous(r"\affiliation[1]{Acme}")


def test_a_pdf_that_names_its_model_on_a_page_is_given_as_text(saved):
    copy = blinded(saved(papers.pdf(byline="Written by Orca-9")))
    assert sorted(copy) == ["paper.pdf.txt", "train.py"]
    assert b"Written by [withheld]" in copy["paper.pdf.txt"]
