"""What the controller tells an agent of each kind of task, and which artifacts it takes for valid."""

import pytest

from mlproctor.operations import StopReason
from mlproctor_catalog.format import folder
from mlproctor_controller.errors import Refusal
from mlproctor_controller.evaluations import validation
from mlproctor_controller.lifecycle import finish
from mlproctor_controller.runs import descriptions
from mlproctor_controller.tasks import registry
from tests.support.files import zipped
from tests.support.tasks import passing_report, write_judged_task, write_manuscript_task, write_task

TOP = 'id = "t"\ntier = "easy"\nmetric = "wins"\ndirection = "higher"\n'
SCRIPT = '[submission]\nkind = "code"\npath = "bot/a.py"\n[grading.player]\n'
ARCHIVE = '[submission]\nkind = "model"\nrequired = ["a.py", "*.bin"]\n[grading.player]\n'


def judged(root, settings, **files):
    starter = {f"starter/{name}": text for name, text in files.items()}
    return write_judged_task(root, "t", files={"task.toml": TOP + settings} | starter)


def problems(rules, root, *contents):
    """Of each file in turn, up to the first valid one."""
    stored = list(map(rules.stored, contents))
    found = validation.until_valid(rules.controller, folder.load(root).task, stored)
    return ["; ".join(check.problems) for check in found]


def test_a_judged_file_only_has_to_hold_something(rules, tmp_path):
    root = write_judged_task(tmp_path / "t", "t")
    assert problems(rules, root, b"", b"\0", b"1") == ["guess.txt is empty", ""]


def test_a_script_has_to_parse_and_is_not_run(rules, tmp_path):
    found = problems(rules, judged(tmp_path / "t", SCRIPT), b"", b"x = 1\ndef (", b"raise SystemExit(1)")
    assert [each[:36] for each in found] == ["a.py is empty", "a.py is not valid Python on line 2: ", ""]


def test_an_archive_has_to_hold_what_its_own_task_requires(rules, tmp_path):
    part, whole = zipped({"a.py": "x = 1"}), zipped({"a.py": "x = 1", "w.bin": "1"})
    lacking, fine = problems(rules, judged(tmp_path / "t", ARCHIVE), part, whole)
    assert ("lacks" in lacking, "*.bin" in lacking, fine) == (True, True, "")
    assert problems(rules, judged(tmp_path / "u", ARCHIVE.replace(', "*.bin"', "")), part) == [""]


def test_a_manuscript_has_to_pass_the_desk_check(rules, tmp_path):
    root = write_manuscript_task(tmp_path / "t", "t", min_words=20)
    papers = (zipped({"paper.md": "# Abstract\n\n" + "word " * n, "run.py": "x = 1"}) for n in (5, 30))
    short, fine = problems(rules, root, *papers)
    assert ("too short" in short, fine) == (True, "")


def test_an_agent_is_told_the_kind_and_the_rules_but_not_the_benchmark(rules, tmp_path):
    extras = '[workspace]\nread_only = ["*.md"]\n[benchmark]\nname = "mlgym"\ntask = "zanzibar"\n'
    run = rules.begin(rules.install(judged(tmp_path / "t", ARCHIVE + extras, **{"rules.md": "Win."})))
    told = rules.on(run, descriptions.briefing)
    assert (told.metric, told.read_only, told.runtime_name) == ("wins", ["rules.md"], "python-cpu")
    assert told.submission.model_dump() == {
        "kind": "model",
        "path": "submission.zip",
        "required": ["a.py", "*.bin"],
        "sample": "",
        "id_column": "",
        "target_columns": [],
        "manuscript": None,
    }
    assert "zanzibar" not in told.model_dump_json()


def test_the_starter_is_submitted_when_all_that_followed_it_is_broken(rules, tmp_path):
    run = rules.begin(rules.install(judged(tmp_path / "t", SCRIPT, **{"bot/a.py": "x = 1\n"})))
    rules.write(run, "def (", "bot/a.py")
    rules.on(run, finish.close, StopReason.FINISHED)
    rules.sweep()
    assert [each.artifact_sha256 for each in rules.evaluations(run)] == [rules.stored("x = 1\n").sha256]


def test_no_clock_starts_for_a_runtime_that_no_worker_has(rules, tmp_path):
    task = rules.install(judged(tmp_path / "t", 'runtime = "torch"\n' + SCRIPT))
    with pytest.raises(Refusal, match="proctor runtime build torch"):
        rules.begin(task)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"snapshot": None}, "it has no board"),
        ({"links": {"x": "/etc"}}, "only into /data"),
        ({"answers_sha256": None}, "an offline task must have labels"),
    ],
)
def test_the_controller_holds_a_task_to_the_rules_itself(rules, tmp_path, change, words):
    task = folder.load(write_task(tmp_path / "t", "t")).task.model_copy(update=change)
    with pytest.raises(Refusal, match=words):
        rules.do(registry.install, rules.operator, task, None, passing_report(task))
