import itertools
import json
import shutil
import threading

import pytest
import sqlalchemy as sa

from mlproctor_cli.commands.admin import storage
from mlproctor_cli.output.errors import CommandError
from mlproctor_controller.audit.integrity import check
from mlproctor_controller.log import signing
from mlproctor_controller.maintenance import backups
from mlproctor_controller.storage.tables import Table
from tests.cli.endings import succeeded
from tests.support.environment import export
from tests.support.rules import Rules
from tests.support.service import Service, proctor
from tests.support.tasks import submission

pytestmark = pytest.mark.system


def succeeds(*arguments, env=None):
    done = proctor(*arguments, env=env)
    succeeded(done)
    return done


def scored(service, task, error):
    with service.operator.begin(task) as run:
        run.write("answer.txt", submission(error))
        run.job(["cp", "answer.txt", "submission.csv"]).wait()
        run.evaluate().wait()
    assert service.finished(run).status == "ok"
    return run.id


def verifies(receipt, key, folder):
    (folder / "receipt.json").write_text(json.dumps(receipt))
    return succeeds("verify", folder / "receipt.json", "--key", key)


def every_row(rules):
    with rules.controller.read() as tx:
        return {
            table.name: tx.session.execute(
                sa.select(table, *(column.is_(None) for column in table.columns)).order_by(*table.primary_key)
            ).all()
            for table in Table.metadata.sorted_tables
        }


@pytest.fixture
def cluster(postgres, s3, monkeypatch):
    """Makes the settings of new, empty storage."""
    export(monkeypatch, s3.env)
    return lambda: {
        **s3.env,
        "PROCTOR_DATABASE_URL": postgres.new_database(),
        "PROCTOR_BLOB_URL": f"{s3.new_bucket()}-not-made/blobs",
    }


def rules_on(env, folder, **settings):
    rules = Rules(folder, env["PROCTOR_DATABASE_URL"], blob_url=env["PROCTOR_BLOB_URL"], **settings)
    rules.controller.blobs.prepare()
    return rules


@pytest.mark.thorough
def test_a_busy_home_is_collected_backed_up_and_restored_and_moves_into_a_cluster(tmp_path, cluster):
    backup, watch = tmp_path / "backup", ("audit", "watch", "--state", tmp_path / "watched.json")
    with Service(tmp_path) as old:
        task = old.new_task()
        run = scored(old, task, 3)
        receipt, key = old.operator.get(f"/v1/audit/runs/{run}/receipt"), old.proctor("audit", "key").stdout
        assert old.proctor(*watch).returncode == 0
        old.request("POST", "/v1/task-uploads/files", content=(6).to_bytes(8) + b"orphan").raise_for_status()
        collected = json.loads(succeeds("gc", "--home", old.home, "--older-than", "0", "--json").stdout)
        assert (collected["set_aside"], collected["set_aside_bytes"]) == (1, 6)
        live, stop = old.operator.begin(task), threading.Event()

        def write():
            for number in itertools.takewhile(lambda _: not stop.wait(0.02), itertools.count()):
                live.write("count", str(number))

        live.write("count", "none")
        writer = threading.Thread(target=write)
        writer.start()
        try:
            succeeds("backup", backup, "--home", old.home, "--grader", old.home / "grader")
        finally:
            stop.set()
            writer.join()
    assert succeeds("restore", backup, "--home", tmp_path / "new").stderr == ""
    with Service(tmp_path, home=tmp_path / "new") as new:
        assert new.token == old.token
        later = new.operator.get(f"/v1/audit/runs/{scored(new, task, 4)}/receipt")
        for each in (receipt, later):
            verifies(each, key.strip(), tmp_path)
        for command in (watch, ("audit", "check"), ("replay", run)):
            succeeded(new.proctor(*command))

    env = cluster()
    moved = succeeds("restore", backup, "--grader", tmp_path / "grader", env=env)
    assert f"PROCTOR_LOG_SECRET must be the text of {backup / 'log.secret'}" in moved.stderr
    assert {file.name for file in (tmp_path / "grader/answers").iterdir()} == {
        file.name for file in (old.home / "grader/answers").iterdir()
    }
    rules = rules_on(env, tmp_path, log_secret=(backup / "log.secret").read_text().strip())
    rules.report_node()
    verifies(rules.receipt(rules.scored(task, "5")), key.strip(), tmp_path)
    assert check(rules.controller).problems == []
    rules.controller.database.close()


def test_a_cluster_is_restored_row_for_row_and_its_log_goes_on(tmp_path, cluster, monkeypatch, capsys):
    def notes(command, env):
        export(monkeypatch, env)
        command(tmp_path / "backup")
        return capsys.readouterr().err

    source, target = cluster(), cluster() | {"PROCTOR_LOG_SECRET": "the-log-secret"}
    old = rules_on(source, tmp_path)
    old.report_node()
    task = old.new_task(starter={"naïve \u2028.py": ""})
    experiment = old.declare(task)
    receipt, (key,) = old.receipt(old.scored(task, "3", experiment=experiment)), old.vkeys()
    old.commit(old.start_job(old.begin(task)), output={"stdout": "a NUL \0", "stderr": ""}, wall_seconds=0.1)
    signed = signing.checkpoint(old.controller)
    assert "--grader" in notes(storage.backup, source)
    assert {each.name for each in (tmp_path / "backup").iterdir()} == {
        *("blobs", "blobs.txt", "manifest.json", "tables")
    }
    assert "LOG_SECRET" not in notes(storage.restore, target)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Rules, "caller", lambda *_: None)  # which would add rows
        new = rules_on(target, tmp_path)
    assert every_row(new) == every_row(old)

    new.operator, new.worker = old.operator, old.worker
    for each in (receipt, new.receipt(new.scored(task, "4"))):
        verifies(each, key, tmp_path)
    grown = signing.checkpoint(new.controller)
    assert grown.size > signed.size
    assert (signed.size, signed.root) in [(row.size, row.root) for row in every_row(new)["checkpoints"]]
    assert check(new.controller).problems == []

    for taken, cause in (("PROCTOR_DATABASE_URL", "database"), ("PROCTOR_BLOB_URL", "blob store")):
        with pytest.raises(backups.BackupError, match=f"the {cause} is not empty"):
            notes(storage.restore, cluster() | {taken: target[taken]})
    for rules in (old, new):
        rules.controller.database.close()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    root = tmp_path_factory.mktemp("home")
    (root / "controller").mkdir()
    rules = Rules(root / "controller")
    rules.report_node()
    rules.write(rules.begin(), "a file")
    rules.controller.database.close()
    return root


@pytest.fixture
def backup(home, tmp_path):
    storage.backup(tmp_path / "backup", home)
    return tmp_path / "backup"


def rewritten(**fields):
    return lambda path: path.write_text(backups.read_manifest(path.parent).model_copy(update=fields).text())


def cut(path):
    path.write_bytes(path.read_bytes()[:-1])


def remove(path):
    path.unlink()


def edit(path):
    path.write_text(path.read_text().replace('"runs": 1', '"runs": 2'))


@pytest.mark.parametrize(
    ("file", "damage", "said"),
    [
        ("blobs/??/*", cut, "damaged: the blob .* has changed"),
        ("blobs/??/*", remove, "damaged: the blob .* is missing"),
        ("blobs.txt", cut, "blobs.txt has changed"),
        ("tables/runs.*", cut, "runs.jsonl.gz has changed"),
        ("tables/runs.*", remove, "runs.jsonl.gz is missing"),
        ("manifest.json", remove, "not a backup, or the backup did not finish"),
        ("manifest.json", cut, "cannot be read"),
        ("manifest.json", edit, "manifest.json has changed"),
        ("manifest.json", rewritten(files={"grader/../../outside": ""}), "cannot be read"),
        ("manifest.json", rewritten(format=2, release="9.0"), r"later release \(9.0\)"),
        ("manifest.json", rewritten(revision="9999", release="9.0"), r"later release \(9.0\)"),
    ],
)
def test_a_backup_that_cannot_be_trusted_is_refused_and_leaves_no_home(backup, tmp_path, file, damage, said):
    damage(next(backup.glob(file)))
    with pytest.raises(backups.BackupError, match=said):
        storage.restore(backup, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_restore_that_failed_can_be_run_again(backup, tmp_path, cluster, monkeypatch):
    export(monkeypatch, cluster())
    blob = max(backup.glob("blobs/??/*"))
    blob.rename(tmp_path / "away")
    with pytest.raises(backups.BackupError, match="is missing"):
        storage.restore(backup)
    (tmp_path / "away").rename(blob)
    storage.restore(backup)
    storage.backup(tmp_path / "second")
    assert backups.read_manifest(tmp_path / "second").rows == backups.read_manifest(backup).rows


def test_nothing_is_overwritten(home, backup):
    before = sorted([*home.rglob("*"), *backup.rglob("*")])
    with pytest.raises(backups.BackupError, match="not an empty folder"):
        storage.backup(backup / "tables", home)
    refused = proctor("restore", backup, "--home", home)
    assert (refused.returncode, refused.stderr) == (
        2,
        f"proctor: {home} is not an empty folder; name a new one\n",
    )
    assert sorted([*home.rglob("*"), *backup.rglob("*")]) == before


def test_a_damaged_store_is_not_backed_up_as_if_whole(home, tmp_path):
    shutil.copytree(home, tmp_path / "home")
    next(file for file in tmp_path.glob("home/*/blobs/??/*") if file.read_text() == "a file").write_text("x")
    with pytest.raises(backups.BackupError, match="has changed, so no backup was made"):
        storage.backup(tmp_path / "backup", tmp_path / "home")
    assert not (tmp_path / "backup").exists()


def test_mistaken_arguments_are_explained(home, backup, tmp_path, monkeypatch, postgres):
    def says(text, command, *arguments, **options):
        with pytest.raises(CommandError, match=text):
            command(*arguments, **options)

    says("such as 12h", storage.gc, "12", home=home)
    says("--home, or set", storage.gc)
    says("not a service's home", storage.gc, home=tmp_path)
    says("not a grader's folder", storage.backup, tmp_path / "other", home, home)
    says("made without --grader", storage.restore, backup, tmp_path / "new", tmp_path / "grader")
    monkeypatch.setenv("PROCTOR_BLOB_URL", str(home / "controller/blobs"))
    says("PROCTOR_DATABASE_URL: it is not set", storage.gc)
    for url, text in (
        ("nonsense", "PROCTOR_DATABASE_URL.* postgresql://"),
        (postgres.url("absent"), 'cannot use the database: .*"absent" does not exist'),
        (postgres.new_database(), "this release's schema"),
    ):
        monkeypatch.setenv("PROCTOR_DATABASE_URL", url)
        says(text, storage.gc)
