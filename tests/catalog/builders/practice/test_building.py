import json
import shutil

import pandas as pd
import polars as pl
import pytest
from typer.testing import CliRunner

from mlproctor_catalog.admission.admit import admit
from mlproctor_catalog.builders.practice import building, writing
from mlproctor_catalog.builders.practice.building import State
from mlproctor_catalog.builders.practice.entries import entries, select
from mlproctor_catalog.builders.practice.packages import Packages
from mlproctor_catalog.builders.practice.recipes import Recipe
from mlproctor_catalog.builders.starter import starter_folder
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.folder import load
from mlproctor_cli.commands.task import suite
from mlproctor_cli.output.errors import CommandError
from tests.support.needs import missing

pytestmark = pytest.mark.system

REAL = ["monthly-demand", "hydration"]
LAST_YEAR = """
import pandas as pd
train, test = pd.read_csv("/data/train.csv"), pd.read_csv("/data/test.csv")
test["month"] = (test.month - 1) % 12 - 11
test.merge(train.drop(columns="id"))[["id", "value"]].to_csv("submission.csv", index=False)
"""


def build(root, *names, check=admit):
    """With no packages, so only shipped tasks can be made."""
    return list(building.build(root, select(names), Packages(root.parent), check))


def command(*arguments):
    return CliRunner().invoke(suite.app, list(map(str, arguments)))


def test_two_tasks_are_built_from_their_packages_installed_and_solved(service, tmp_path):
    for entry in select(REAL):
        try:
            Packages().read(entry.origin)
        except TaskError as error:
            if "could not download" not in str(error):
                raise
            missing(f"the package {entry.origin.package}")
    done = service.proctor("suite", "build", tmp_path, *REAL, "--add", "--json")
    assert done.returncode == 0, done.stderr
    assert "[2/2] hydration: fitting" in done.stderr
    for row in json.loads(done.stdout):
        assert (row["state"], row["admitted"], row["installed"], row["practice"]) == (
            "built",
            True,
            True,
            True,
        )
        assert row["systems"] >= 30
        assert row["best"] < row["constant"] / 2
        assert "for practice" in (tmp_path / row["id"] / "NOTICE").read_text()

    run = service.operator.begin("monthly-demand")
    run.write("solve.py", LAST_YEAR)
    assert run.job(["python3", "solve.py"]).wait().exit_code == 0
    run.finish()
    result = service.finished(run)
    board = pd.read_csv(tmp_path / "monthly-demand/private/reference.csv", index_col="id").score
    # 1.63 was measured apart from this code, straight from the package.
    assert float(result.raw_score) == pytest.approx(1.63, abs=0.005)
    assert float(result.raw_score) == pytest.approx(board["same-month-of-1-years"], abs=1e-5)


def test_a_missing_source_is_named_and_the_rest_go_on(tmp_path):
    done = command("build", tmp_path / "suite", "speakers", "tecator", "--packages", tmp_path)
    assert isinstance(done.exception, CommandError)
    assert "not done: speakers" in str(done.exception)
    assert "no wheel of aeon 1.6.0" in done.stderr
    assert "Admitted: 1 of 2" in done.stdout
    assert "for practice" in done.stdout
    assert [path.name for path in (tmp_path / "suite").iterdir()] == ["tecator"]


def test_the_debian_source_fails_a_build_only_if_it_was_asked_for(tmp_path, monkeypatch):
    only = tuple(select(["garments"]))
    monkeypatch.setattr("mlproctor_catalog.builders.practice.entries.entries", lambda: only)
    monkeypatch.setattr("mlproctor_catalog.builders.practice.debian.from_installed", lambda _: None)
    unasked = command("build", tmp_path / "suite", "--packages", tmp_path, "--json")
    assert (unasked.exit_code, json.loads(unasked.stdout)[0]["state"]) == (0, "unavailable")
    assert isinstance(
        command("build", tmp_path / "suite", "garments", "--packages", tmp_path).exception, CommandError
    )


def test_a_copy_is_the_shipped_task_and_a_second_build_keeps_it(tmp_path):
    (tmp_path / "suite/.mlproctor-building/data").mkdir(parents=True)  # as a killed build leaves it
    first, second = (build(tmp_path / "suite", "tecator")[0] for _ in range(2))
    assert (first.state, second.state) == (State.BUILT, State.KEPT)
    assert first.report.folder.root == second.report.folder.root == tmp_path / "suite/tecator"
    assert first.report.folder.task == load(starter_folder("tecator")).task
    assert (first.path / "NOTICE").read_text().endswith((starter_folder("tecator") / "NOTICE").read_text())


def test_a_folder_that_was_edited_or_is_not_ours_is_left_alone(tmp_path):
    root = tmp_path / "suite"
    build(root, "tecator")
    (root / "tecator/brief.md").write_text("mine")
    shutil.copytree(starter_folder("concrete"), root / "concrete")
    strange, edited = build(root, "concrete", "tecator")
    assert (strange.state, edited.state) == (State.FAILED, State.FAILED)
    assert "already exists" in strange.problems[0]
    assert "brief.md has changed" in edited.problems[0]
    assert (root / "tecator/brief.md").read_text() == "mine"


def test_a_task_that_is_not_admitted_does_not_appear(tmp_path):
    def leaky(folder):
        shutil.copy(folder / "private/answers.csv", folder / "data/extra.csv")
        return admit(folder)

    (outcome,) = build(tmp_path / "suite", "tecator", check=leaky)
    assert (outcome.state, outcome.report) == (State.FAILED, None)
    assert "extra.csv" in outcome.problems[0]
    assert list((tmp_path / "suite").iterdir()) == []


def test_a_board_of_too_few_systems_that_learn_is_refused(tmp_path, monkeypatch):
    shutil.copytree(starter_folder("tecator"), tmp_path, dirs_exist_ok=True)
    guess = pl.DataFrame({"fat": [1000.0] * 35})
    recipe = Recipe(None, lambda *_: {f"s{n}": lambda: guess for n in range(30)})
    monkeypatch.setitem(writing.RECIPES, "tecator", recipe)
    with pytest.raises(TaskError, match="only 0 systems beat a constant"):
        writing.write_board(tmp_path, *select(["tecator"]), load(tmp_path).task.spec, lambda _: None)


def test_a_folder_that_is_a_file_or_in_use_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TaskError, match="cannot hold the suite"):
        build(tmp_path / "file", "tecator")
    running = building.build(tmp_path / "suite", select(["speakers"]), Packages(tmp_path), admit)
    next(running)
    with pytest.raises(TaskError, match="another build"):
        build(tmp_path / "suite", "tecator")
    running.close()


def test_the_list_labels_the_suite_as_practice():
    assert "for practice" in command("list").stdout
    listed = json.loads(command("list", "--json").stdout)
    assert [(row["id"], row["practice"]) for row in listed] == [(entry.id, True) for entry in entries()]
