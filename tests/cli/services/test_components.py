import pytest

from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.services.import_sandbox import ImportSandboxes
from tests.support.service import proctor
from tests.support.services import free_port

pytestmark = pytest.mark.system

STORAGE = {"PROCTOR_DATABASE_URL": "sqlite://", "PROCTOR_BLOB_URL": "blobs"}


@pytest.mark.parametrize(
    ("command", "env", "named"),
    [
        (
            "gateway",
            {"PROCTOR_GRANT_KEY": "a-short-secret"},
            ["DATABASE_URL", "GRANT_KEY", "LOG_SECRET", "GRADER_URL"],
        ),
        (
            "controller",
            STORAGE | {"PROCTOR_QUEUE_URL": "amqp://u:a-short-secret@queue.invalid"},
            ["QUEUE_URL"],
        ),
        ("broker", STORAGE | {"PROCTOR_DATABASE_URL": "a-short-secret"}, ["DATABASE_URL", "GRADER_TOKEN"]),
        ("worker", {"PROCTOR_POOLS": "easy,huge"}, ["WORKER_FOLDER", "POOLS"]),
        ("grader", {}, ["GRADER_FOLDER", "GRANT_KEY"]),
        ("migrate", STORAGE, ["LOG_SECRET", "OPERATOR_TOKEN", "POOL_TOKEN"]),
    ],
)
def test_a_component_names_each_bad_setting_and_shows_no_value(tmp_path, command, env, named):
    ended = proctor(command, env=env, cwd=tmp_path)
    assert (ended.returncode, [name for name in named if f"PROCTOR_{name}" not in ended.stderr]) == (2, [])
    assert "Traceback" not in ended.stderr
    assert "a-short-secret" not in ended.stderr


def test_migrate_gives_up_on_a_database_that_is_away(tmp_path):
    env = {f"PROCTOR_{name}": name * 5 for name in ("LOG_SECRET", "OPERATOR_TOKEN", "POOL_TOKEN")}
    url = f"postgresql://proctor:the-password@127.0.0.1:{free_port()}/proctor"
    ended = proctor("migrate", "--wait", 0, env=env | STORAGE | {"PROCTOR_DATABASE_URL": url}, cwd=tmp_path)
    assert (ended.returncode, "database: " in ended.stderr, "the-password" in ended.stderr) == (
        2,
        True,
        False,
    )


def test_with_nothing_configured_doctor_tries_the_sandbox():
    ended = proctor("doctor")
    assert (ended.returncode, "bubblewrap" in ended.stdout) == (0, True)


def test_the_sandbox_of_an_import_names_a_bad_setting(monkeypatch):
    monkeypatch.setenv("PROCTOR_POOLS", "huge")
    with pytest.raises(CommandError, match="PROCTOR_POOLS: "):
        ImportSandboxes("auto", print).build("any", [])
