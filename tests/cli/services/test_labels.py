"""Which places are found to hold labels."""

import shutil
import subprocess
from pathlib import Path

import pytest

from mlproctor_catalog.builders.starter import STARTER_TASKS, starter_folder
from mlproctor_cli.services.labels import notes
from mlproctor_cli.services.labels.search import Search
from mlproctor_cli.services.process import exclusive
from tests.support.environment import export
from tests.support.service import Service
from tests.support.tasks import taken_on_trust, write_task

SHIPPED = "mlproctor_catalog/builders/starter/tasks/concrete/private/answers.csv"


@pytest.fixture(autouse=True)
def _apart(tmp_path, monkeypatch):
    for name in ("XDG_STATE_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    for name in ("UV_CACHE_DIR", "PIP_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def write(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("content")
    return path


def git(folder, *arguments):
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments], cwd=folder, check=True)


def visible(*paths, needed=()):
    places = Search(needed).places()
    return [path for path in paths if not any(path.resolve().is_relative_to(place) for place in places)]


def test_the_shipped_labels_are_found_where_they_are_installed_cached_or_built(tmp_path):
    cache, clone = tmp_path / "XDG_CACHE_HOME", Path("clone")
    copies = [
        cache / "uv/archive-v0/x" / SHIPPED,
        cache / "pip/wheels/a/b/c/d/mlproctor-1-py3-none-any.whl",
        *(clone / part / SHIPPED for part in ("catalog", "build/lib", ".venv/lib/python3/site-packages")),
        clone / "dist/mlproctor-1.tar.gz",
        clone / "deploy/compose/.env",
    ]
    python = write(clone / ".venv/bin/python")
    installed = [starter_folder(task) / "private/answers.csv" for task in STARTER_TASKS]
    assert visible(*map(write, copies), *installed, python) == [python]


def test_the_cached_data_sets_are_found_where_a_relative_cache_setting_leaves_them(tmp_path, monkeypatch):
    export(monkeypatch, {"HOME": str(tmp_path), "XDG_CACHE_HOME": "relative"})
    assert visible(write(tmp_path / ".cache/mlproctor/packages/data.whl")) == []


def test_git_is_hidden_only_where_it_tracks_labels_and_then_in_every_checkout(tmp_path):
    origin, clone, tree = (tmp_path / name for name in ("origin", "clone", "tree"))
    write(origin / "task/private/answers.csv")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "a"], ["clone", ".", clone]):
        git(origin, *arguments)
    git(clone, "worktree", "add", tree)
    own = write(tmp_path / "own/untracked/private/answers.csv").parents[2]
    git(own, "init")
    for root in (tree / "task", own / "untracked"):
        notes.add_task(root)
    objects = [each / ".git/objects" for each in (origin, clone, own)]
    assert visible(*objects, *(each / "task/private" for each in (origin, clone, tree))) == objects[-1:]


def test_a_task_is_found_by_its_note_or_below_the_current_folder(tmp_path):
    linked, near = write(tmp_path / "labels.csv"), write(Path("tasks/old/private/answers.csv"))
    (tmp_path / "far/private").mkdir(parents=True)
    (tmp_path / "far/private/answers.csv").symlink_to(linked)
    notes.add_task(tmp_path / "far")
    others = [write(Path("tasks/old/task.toml")), write(Path("private/notes.txt"))]
    assert visible(linked, near, tmp_path / "far/private", *others) == others


def test_a_home_is_found_while_it_is_served_and_an_agent_inside_keeps_its_own_files(tmp_path):
    home = tmp_path / "home"
    secrets = [write(home / name) for name in ("controller/state.db", "grader/answers/a", "operator.token")]
    agent = write(home / "agent.py")
    assert visible(*secrets) == secrets
    with exclusive(home / "controller"):
        assert visible(*secrets, agent) == []
        assert visible(*secrets, agent, needed=[agent]) == [agent]


def test_a_folder_that_is_no_longer_a_home_is_left_alone(tmp_path):
    notes.add(notes.HOMES, tmp_path / "home")
    file = write(tmp_path / "home/controller/code.py")
    assert visible(file) == [file]


@pytest.mark.system
def test_a_task_that_was_installed_with_no_note_is_found_when_its_home_is_first_served(tmp_path):
    installed, other = (write_task(tmp_path / "far/away" / name, name) for name in ("installed", "other"))
    with Service(tmp_path, starter_tasks=False) as service:
        assert service.operator.tasks.all() == []  # the starter tasks were left for later
        service.operator.install(taken_on_trust(installed))
    shutil.rmtree(tmp_path / "XDG_STATE_HOME")
    answers = [each / "private/answers.csv" for each in (installed, other)]
    assert visible(*answers) == answers
    with Service(tmp_path, starter_tasks=False):
        assert visible(*answers) == answers[1:]
