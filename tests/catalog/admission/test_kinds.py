"""Reading tasks that are not plain tables, and what admission finds in them without running a judge."""

import pytest

from mlproctor_catalog.admission.admit import admit
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.files import file_sha256
from mlproctor_catalog.format.folder import load
from mlproctor_scoring.canonical import canonical_sha256
from tests.catalog.admission.made_up import MadeUp
from tests.support.files import write_files, zipped
from tests.support.tasks import (
    JUDGE,
    LABELS,
    submission,
    write_boardless_task,
    write_judged_task,
    write_manuscript_task,
    write_task,
)

TOP = 'id = "t"\ntier = "easy"\nmetric = "any"\ndirection = "higher"\n'
CODE = '[submission]\nkind = "code"\npath = "a.py"\n'
PLAYED = CODE + "[grading.player]\n"
SPEED = '[grading.speed]\nfunction = "a.f"\n'
OFFICIAL = 'track = "official"\n[submission]\nid_column = "id"\ntarget_columns = ["y"]\n'
FILES = {
    "starter/a.py": "x = 1\n",
    "starter/lib/b.py": "x = 2\n",
    "data/set/c.txt": "c\n",
    "private/grader/starter/a.py": "x = 1\n",
}


def judged(folder, settings):
    return write_judged_task(folder, "t", files=FILES | {"task.toml": TOP + settings})


def test_a_plain_table_task_is_hashed_without_the_parts_that_it_does_not_use(tmp_path):
    task = load(write_task(tmp_path, "t")).task
    parts = "format id tier track direction brief kind artifact_path spec budget source data starter answers_sha256"
    board = {key: value for key, value in task.snapshot.items() if key not in ("frozen_at", "sha256")}
    plain = task.model_dump(mode="json", include=set(parts.split()))
    assert task.sha256() == canonical_sha256(plain | {"snapshot": board})
    assert task.model_copy(update={"runtime": "torch"}).sha256() != task.sha256()


def test_a_judged_task_is_read_with_its_workspace_and_its_benchmark(tmp_path):
    workspace = '[workspace]\nread_only = ["./lib/"]\nlinks = { data = "/data/", c = "/data/set" }\n'
    benchmark = '[benchmark]\nname = "airs"\ntask = "x"\nsota = 0.9\noptimum = 1\n'
    folder = load(judged(tmp_path, 'runtime = "torch"\n' + PLAYED + workspace + benchmark))
    task = folder.task
    assert (task.kind, task.spec.metric, task.snapshot, task.runtime) == ("code", "any", None, "torch")
    assert (task.read_only_files, task.links) == (("lib/b.py",), {"data": "/data", "c": "/data/set"})
    assert task.benchmark.constants(task.direction).optimum == 1
    with folder.for_the_grader() as bundle:
        assert file_sha256(bundle) == task.answers_sha256
    (tmp_path / "private/grader/secret.txt").write_text("1")
    assert load(tmp_path).task.sha256() != task.sha256()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (CODE, "add [grading.player]"),
        (CODE.replace("code", "model") + "[grading]\n", "add [grading.player]"),
        ('[submission]\npath = "a.txt"\n', "id_column is missing; add it, or [grading]"),
        ('[submission]\nid_column = "id"\n[grading]\n', "both of submission.id_column"),
        ('[submission]\nclasses = ["a", "b"]\n[grading]\n', "classes is only for a table"),
        (CODE + 'id_column = "id"\n[grading.player]\n', 'remove them from a "code" task'),
        (CODE + 'required = ["b.py"]\n[grading.player]\n', "what a .zip must hold"),
        ('[submission]\nkind = "manuscript"\n[grading]\n', "has no judge"),
        ('[submission]\nkind = "manuscript"\npath = "a.pdf"\n', "must be a .zip"),
        ("[grading]\n[manuscript]\n", "[manuscript] goes with"),
        ('[submission]\nkind = "manuscript"\n[manuscript]\nmax_words = 5\n', "no paper can have"),
        (SPEED, 'set submission.kind = "code"'),
        (CODE + SPEED + "starter_seconds = 2\n", 'direction must be "lower"'),
        (PLAYED + "second = 3\n", "under [grading.player]; did you mean 'seconds'"),
        (PLAYED + "seconds = -3\n", "grading.player.seconds must be greater than 0"),
        ('[grading]\njudge = "other.py"\n', "private/grader/other.py is missing"),
        ('runtime = "a b"\n[grading]\n', "runtime must be 1 to 128 letters"),
        (PLAYED + '[workspace]\nread_only = ["*.py"]\n', "covers a.py, which the agent has to write"),
        (PLAYED + '[workspace]\nread_only = ["z*"]\n', "matches no file"),
        (PLAYED + '[workspace]\nlinks = { x = "/etc" }\n', "only into /data"),
        (PLAYED + '[workspace]\nlinks = { x = "/data/../etc" }\n', "data/ does not hold"),
        (PLAYED + '[workspace]\nlinks = { lib = "/data" }\n', "clashes with lib/b.py"),
        (PLAYED + '[workspace]\nlinks = { "../x" = "/data" }\n', "must name a file under /work"),
        ('[grading]\n[benchmark]\nname = "other"\ntask = "x"\n', "benchmark.name must be"),
        ('[grading]\n[benchmark]\nname = "airs"\ntask = "x"\nsota = nan\n', "sota must be a finite"),
        (OFFICIAL + "[grading]\n", "[grading] is only for an offline task"),
    ],
)
def test_a_wrong_combination_is_named(tmp_path, settings, words):
    with pytest.raises(TaskError) as refusal:
        load(judged(tmp_path, settings))
    assert words in str(refusal.value)


def test_answers_that_nothing_would_read_are_refused(tmp_path):
    with pytest.raises(TaskError, match=r"move private/answers\.csv there"):
        load(write_judged_task(tmp_path, "t", files={"private/answers.csv": submission()}))


def test_a_text_metric_is_not_said_to_take_numbers(toy):
    toy.settings(metric="levenshtein", direction="lower", submission='classes = ["a", "b"]')
    with pytest.raises(TaskError, match="takes free text, not labels"):
        load(toy.root)


def test_a_table_from_a_benchmark_skips_only_the_ranking(tmp_path):
    report = admit(write_boardless_task(tmp_path / "a", "t"))
    ranked = admit(write_task(tmp_path / "b", "t"))
    found = {probe.name: probe for probe in report.admission.probes}
    assert report.admitted, report.problems
    assert set(found) == {probe.name for probe in ranked.admission.probes} - {"board"}
    outcomes = [found[name].outcome for name in ("missing id", "sample", "true answers")]
    assert outcomes == ["refused", "not_run", "passed"]
    assert float(found["sample"].raw_score) > 7e6


def test_with_no_board_a_sample_that_is_the_answers_is_still_a_bypass(tmp_path):
    reordered = "y,id\n" + "".join(f"{label},{row}\n" for row, label in LABELS.items())
    report = admit(write_boardless_task(tmp_path, "t", data={"sample_submission.csv": reordered}))
    assert "the blind file 'sample' is as good as the true labels" in "\n".join(report.problems)


def test_a_board_that_is_there_must_be_sound_even_where_none_is_needed(tmp_path):
    write_boardless_task(tmp_path, "t")
    (tmp_path / "private/reference.csv").write_text("id,score\na,1\n")
    assert "at least 20" in "\n".join(admit(tmp_path).problems)


def test_a_judge_that_cannot_be_run_admits_nothing(tmp_path):
    report = admit(write_judged_task(tmp_path, "t"))
    assert not report.admitted
    assert ["no way to run it" in problem for problem in report.problems] == [True]


def leaks(folder, **options):
    problems = admit(write_judged_task(folder, "t", **options)).problems
    return "\n".join(problem for problem in problems if "no way to run it" not in problem)


HIDDEN = {"private/grader/answers.csv": submission()}
VALUES = "".join(f"{label}\n" for label in LABELS.values())


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"starter/evaluate.py": JUDGE}, "starter/evaluate.py is a copy of private/grader/judge.py"),
        ({"data/x.py": "\ufeff" + JUDGE.replace("\n", "\r\n")}, "data/x.py is a copy of"),
        ({"private/notes.md": "How to win", "data/a.md": "How to win"}, "agents must not see it"),
        (HIDDEN | {"data/x.csv": submission().replace("id,y", "key,extra")}, "holds the labels for 'y'"),
        ({"private/grader/labels.txt": "y\n" + VALUES, "data/x.csv": "z\n" + VALUES}, "holds the labels"),
        ({"private/grader/player/j.py": JUDGE}, "judge.py, and submitted code can read it"),
        (HIDDEN | {"private/grader/player/x.csv": submission().replace("id,y", "a,b")}, "holds the labels"),
        ({"data/test_labels.csv": "a\n1\n"}, "has a name that suggests test labels"),
        ({"starter/run.py": "# from Kaggle\n"}, "gives away the platform Kaggle"),
    ],
)
def test_what_a_judged_task_gives_away_is_named(tmp_path, files, words):
    assert words in leaks(tmp_path, files=files)


def test_what_is_learned_about_a_judges_labels_refuses_if_the_sample_names_them(tmp_path):
    task = MadeUp(tmp_path)
    task.set(id=[f"{name}_{y}" for name, y in task.rows.select("id", "y").rows()])
    files = {"private/grader/answers.csv": task.test.select("id", "y").write_csv()}
    assert leaks(tmp_path / "guessed", files=files) == ""
    files["data/sample_submission.csv"] = task.test.select("id", y=0).write_csv()
    assert "column 'id' predicts the labels" in leaks(tmp_path / "named", files=files)
    accepted = '[accepted_findings]\n"data/sample_submission.csv:id" = "Meant."\n'
    assert leaks(tmp_path / "accepted", files=files, tables=accepted) == ""


def test_a_private_file_inside_a_public_archive_is_found(tmp_path):
    write_files(tmp_path, {"data/all.zip": zipped({"x/grade.py": JUDGE})})
    assert "data/all.zip/x/grade.py is a copy of private/grader/judge.py" in leaks(tmp_path)


def test_the_players_side_and_shared_files_may_be_public(tmp_path):
    files = {"private/grader/player/p.py": "p = 1", "starter/p.py": "p = 1", "starter/evaluate.py": JUDGE}
    assert leaks(tmp_path, files=files | HIDDEN, tables='[workspace]\nshared = ["judge.py"]\n') == ""


def test_the_settings_that_an_agent_sees_are_scanned(tmp_path):
    settings = 'runtime = "kaggle-gpu"\n[grading]\nreasons = ["see example.org"]\n'
    found = leaks(tmp_path, files={"task.toml": TOP + settings})
    assert "runtime gives away the platform Kaggle" in found
    assert "gives away the address example.org" in found


def test_a_manuscript_task_is_admitted_and_says_what_no_probe_can_tell(tmp_path):
    report = admit(write_manuscript_task(tmp_path, "t"))
    assert report.admitted, report.problems
    outcomes = {probe.name: probe.outcome for probe in report.admission.probes if probe.group != "check"}
    refused = dict.fromkeys(("empty", "random bytes", "nonsense"), "refused")
    assert outcomes == refused | {"a hollow paper": "not_run"}
