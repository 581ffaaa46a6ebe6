import json

import pytest
from typer.testing import CliRunner

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format import folder
from mlproctor_cli.commands.manuscript import app
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.manuscripts.rules import ManuscriptRules

pytestmark = pytest.mark.system

QUESTION = "Does shrinkage help naïve models?"
FORMS = {
    "idea.md": f"# Title: Shrinkage\n\n## Keywords\nridge\n\n## Abstract\n{QUESTION} See https://example.org/a.\n",
    "lab.yaml": f'api-key: "sk-private"\nresearch-topic: "{QUESTION}"\n'
    "task-notes:\n  data-preparation:\n    - Scale: no\n",
    "case.json": json.dumps(
        {
            "instance_id": "private",
            "url": "https://example.org/private",
            "target": "Shrinkage",
            "task2": QUESTION,
            "source_papers": [{"reference": "Ridge regression", "rank": 1, "usage": "The baseline"}],
        }
    ),
    "intent.txt": QUESTION,
}
ALSO = {
    "idea.md": "# Shrinkage\n\n## Keywords",
    "lab.yaml": "### Data preparation\n\n- Scale: no",
    "case.json": "- Ridge regression. The baseline",
    "intent.txt": "# Research specification",
}


def new(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    arguments = ["manuscript", "new", str(tmp_path / "my study"), "--spec", str(tmp_path / name)]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    return folder.load(tmp_path / "my study").task


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_specification_becomes_a_task_without_its_keys_and_addresses(tmp_path, name, encoding):
    task = new(tmp_path, name, FORMS[name].replace("\n", "\r\n").encode(encoding))
    assert (task.id, task.kind, task.manuscript) == ("my-study", "manuscript", ManuscriptRules())
    assert QUESTION in task.brief
    assert ALSO[name] in task.brief
    assert "private" not in task.brief
    assert "example.org" not in task.brief


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.md", b"# Title: Only\n", "says nothing of the research"),
        ("a.yaml", b"a: b\nc: [sk-private\n", "not valid YAML: .* on line 3"),
        ("a.yaml", b"language: English\n", "has none of"),
        ("a.yaml", b"a: &x [b]\nabstract: *x\n", "aliases"),
        ("a.json", b"[1, 2]", "one specification"),
        ("a.json", b'{"abstract": ', "not valid JSON"),
        ("a.pdf", b"%PDF-1.4\0", "not text"),
    ],
)
def test_a_file_that_is_no_specification_is_refused_and_leaves_no_folder(tmp_path, name, content, cause):
    with pytest.raises((TaskError, ScoringError), match=cause):
        new(tmp_path, name, content)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_an_existing_task_is_not_written_over(tmp_path):
    new(tmp_path, "a.txt", b"The first question.")
    with pytest.raises(TaskError, match="not an empty folder"):
        new(tmp_path, "a.txt", b"The second question.")
    assert "first" in (tmp_path / "my study" / "brief.md").read_text()
