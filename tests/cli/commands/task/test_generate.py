import json
import uuid
from pathlib import Path

import pytest

from tests.support.service import proctor
from tests.support.tasks import write_task


@pytest.fixture
def generate(tmp_path):
    def run(*arguments, out="tasks"):
        env = {"PROCTOR_HOME": str(tmp_path / "home"), "XDG_STATE_HOME": str(tmp_path / "state")}
        done = proctor("task", "generate", "--count", "1", "--out", tmp_path / out, *arguments, env=env)
        assert "Traceback" not in done.stderr
        return done

    return run


def test_the_families_are_listed_with_their_skills():
    listed = json.loads(proctor("task", "families", "--json").stdout)
    assert len({each["name"] for each in listed}) == len({each["skill"] for each in listed}) == 8
    assert "label-noise" in proctor("task", "families").stdout


@pytest.mark.system
def test_a_new_secret_is_saved_apart_hidden_from_agents_and_gives_the_same_task_again(generate, tmp_path):
    done = generate("--family", "Leak", "--json")
    (made,) = json.loads(done.stdout)
    secret, folder = Path(made["secret_file"]), tmp_path / "tasks" / made["id"]
    assert (made["family"], made["state"], secret.parent) == ("leak", "made", tmp_path / "home/task-secrets")
    assert f"--secret-file {secret}" in done.stderr
    assert list(folder.parent.iterdir()) == [folder]
    written = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert secret.read_bytes().strip() not in written + (done.stdout + done.stderr).encode()
    hidden = {note.read_text() for note in (tmp_path / "state").glob("*/labels/*")}
    assert hidden == {str(secret), str(secret.parent), str(folder / "private")}

    (again,) = json.loads(generate("--family", "leak", "--secret-file", secret, "--json", out="again").stdout)
    assert again["task_sha256"] == made["task_sha256"]
    (other,) = json.loads(generate("--family", "leak", "--json").stdout)
    assert other["id"] != made["id"]
    assert len(list(secret.parent.iterdir())) == len(list(folder.parent.iterdir())) == 2


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--family", "drift", "there is no family 'drift'; choose from shift"),
        ("--secret-file", "{}/absent", "cannot be read"),
        ("--secret-file", "{}/blank", "is empty"),
        ("--secret-file", "{}/large", "is not a secret"),
        ("--out", "{}/blank", "is not a folder"),
    ],
)
def test_a_slip_is_named_and_nothing_is_written(generate, tmp_path, option, value, cause):
    (tmp_path / "blank").write_text("\n")
    (tmp_path / "large").write_text("x" * 70_000)
    done = generate(option, value.format(tmp_path))
    assert done.returncode == 2
    assert cause in done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"blank", "large"}


@pytest.mark.system
def test_task_add_installs_every_sound_task_among_several_folders(service, tmp_path):
    first, faulty, last = (f"{letter}-{uuid.uuid4().hex}" for letter in "abc")
    for path in (tmp_path / "set" / first, tmp_path / "set" / faulty, tmp_path / last):
        write_task(path, path.name)
    (tmp_path / "set" / faulty / "brief.md").write_text("As seen on Kaggle.")
    done = service.proctor("task", "add", tmp_path / "set", tmp_path / last, "--json")
    assert (done.returncode, [each["id"] for each in json.loads(done.stdout)]) == (1, [first, faulty, last])
    assert f"{faulty} was not installed" in done.stderr
    installed = {each["id"] for each in json.loads(service.proctor("task", "list", "--json").stdout)}
    assert installed & {first, faulty, last} == {first, last}


@pytest.mark.parametrize(
    ("twin", "brief", "cause"),
    [
        (None, "As seen on Kaggle.", "is not admitted"),
        ("in the folder", "Predict it.", "have the same id"),
        ("in the service", "Predict it.", "the service has another version"),
    ],
)
@pytest.mark.system
def test_eval_installs_nothing_unless_every_folder_is_fit(service, tmp_path, twin, brief, cause):
    sound, other = (f"task-{uuid.uuid4().hex}" for _ in range(2))
    write_task(tmp_path / "set/a", sound)
    folder = write_task(tmp_path / "set/b", sound if twin == "in the folder" else other)
    if twin == "in the service":
        service.add_task(folder)
    (folder / "brief.md").write_text(brief)
    done = service.proctor(
        "eval", "--agent", "control", "--task", folder.parent, "--out", tmp_path / "out.json"
    )
    assert done.returncode == 2
    assert cause in done.stderr
    assert sound not in service.proctor("task", "list", "--json").stdout
