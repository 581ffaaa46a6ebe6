import contextlib
import itertools
import shutil
import subprocess
from pathlib import Path

import pytest

from mlproctor_controller.audit.integrity import check
from mlproctor_controller.maintenance import backups
from mlproctor_controller.maintenance.backups import making, updating
from mlproctor_controller.settings import Settings
from mlproctor_controller.storage.context import Controller
from tests.support.checkpoints import finish, prune, train
from tests.support.rules import Noted, Rules
from tests.support.weights import add_model, remove_model

pytestmark = pytest.mark.system


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "backup"


@pytest.fixture
def restored_runs(tmp_path):
    """Restores a backup, requires that the audit finds nothing, and counts its runs."""
    numbers = itertools.count()

    def restore(folder):
        (root := tmp_path / f"restored-{next(numbers)}").mkdir()
        settings = Settings(
            database_url=f"sqlite:///{root}/state.db", blob_url=f"{root}/blobs", log_secret="the-log-secret"
        )
        controller = Controller(settings, Noted())
        with contextlib.closing(controller.database):
            backups.restore(controller, folder, backups.open_backup(folder), {})
            findings = check(controller)
        assert findings.problems == []
        return findings.runs

    return restore


def blobs(folder):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob("blobs/??/*")}


def test_a_backup_has_the_weights_that_new_runs_and_old_ones_need(rules, folder, restored_runs):
    add_model(rules, "old")
    rules.finish(rules.begin())
    remove_model(rules, "old")
    add_model(rules, "new")
    backups.make(rules.controller, folder, {})
    assert {path.read_bytes() for path in folder.glob("blobs/??/*")} >= {
        b"the weights of old",
        b"the weights of new",
    }
    assert restored_runs(folder) == 1


def test_a_second_backup_copies_only_what_is_new_and_drops_what_was_freed(
    stored_rules, folder, restored_runs
):
    rules, task = stored_rules, stored_rules.new_task()
    (checkpoint,) = train(rules, run := rules.begin(task), "last")
    finish(rules, run)
    first = backups.make(rules.controller, folder, {})
    assert first.copied_bytes == first.manifest.blob_bytes
    subprocess.run(["cp", "-al", folder, earlier := folder.with_name("earlier")], check=True)
    before = blobs(folder)

    new = rules.write(rules.begin(task), "new", "notes")
    prune(rules)
    assert backups.make(rules.controller, folder, {}).copied_bytes == len("new")
    after = blobs(folder)
    assert (before.keys() - after.keys(), after.keys() - before.keys()) == ({checkpoint}, {new})
    assert all(after[name] == before[name] for name in before.keys() & after.keys())
    assert (restored_runs(folder), restored_runs(earlier)) == (2, 1)


def test_a_backup_is_whole_though_a_run_is_pruned_while_it_is_made(
    stored_rules, folder, restored_runs, monkeypatch
):
    rules, dump, pruned = stored_rules, making._dump, []
    train(rules, run := rules.begin(), "last")
    finish(rules, run)

    def dump_and_prune(*given):
        view = dump(*given)
        pruned.append(prune(rules))
        return view

    monkeypatch.setattr(making, "_dump", dump_and_prune)
    backups.make(rules.controller, folder, {})
    assert (pruned, restored_runs(folder)) == ([{run: 1}, {}], 1)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("other")])
def test_an_update_mends_a_damaged_blob(rules, folder, restored_runs, damage):
    name = rules.write(rules.begin(), "notes", "notes")
    backups.make(rules.controller, folder, {})
    damage(folder / "blobs" / name[:2] / name)
    assert backups.make(rules.controller, folder, {}).copied_bytes == len("notes")
    assert restored_runs(folder) == 1


def test_an_update_that_fails_leaves_the_earlier_backup(rules, folder, restored_runs):
    rules.begin()
    backups.make(rules.controller, folder, {})
    rules.controller.blobs.remove(rules.write(rules.begin(), "lost"))
    with pytest.raises(backups.BackupError, match="is missing, so no backup was made"):
        backups.make(rules.controller, folder, {})
    assert restored_runs(folder) == 1


@pytest.mark.parametrize("at", ["blobs.txt", "runs.jsonl.gz", "manifest.json"])
def test_an_update_that_is_interrupted_as_it_is_put_in_place_is_restored(
    rules, folder, restored_runs, monkeypatch, at
):
    rules.begin()
    backups.make(rules.controller, folder, {})
    rules.write(rules.begin(), "new")
    replace = Path.replace

    def interrupted(source, target):
        if target.name == at:
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Path, "replace", interrupted)
        backups.make(rules.controller, folder, {})
    assert restored_runs(folder) == 2


def test_an_update_never_drops_what_only_the_backup_has(rules, new_rules, folder, tmp_path):
    rules.controller.database.close()
    shutil.copytree(rules.root, tmp_path / "behind")
    rules.begin()
    (secret := tmp_path / "secret").write_text("hush")
    backups.make(rules.controller, folder, extras := {"log.secret": secret})
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    for other in (new_rules(), Rules(tmp_path / "behind")):
        with pytest.raises(backups.BackupError, match="of another service, or has log entries"):
            backups.make(other.controller, folder, extras)
    with pytest.raises(backups.BackupError, match=r"has log\.secret, which this one would drop"):
        backups.make(rules.controller, folder, {})
    with updating.locked(folder, shared=True), pytest.raises(backups.BackupError, match="another backup"):
        backups.make(rules.controller, folder, extras)
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_an_update_keeps_the_answers_that_a_grader_has_lost(rules, folder, tmp_path):
    (answers := tmp_path / "answers").mkdir()
    (answers / "abc").write_text("id,y")
    backups.make(rules.controller, folder, {"grader/answers": answers})
    (answers / "abc").unlink()
    with pytest.raises(backups.BackupError, match="labels that the grader now lacks"):
        backups.make(rules.controller, folder, {"grader/answers": answers})
    assert (folder / "grader/answers/abc").read_text() == "id,y"
