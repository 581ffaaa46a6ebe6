import os

import pytest

from mlproctor._errors import Error
from mlproctor.agents import NAMES
from mlproctor_catalog import agents as ready_made
from mlproctor_cli.services.agents import folder, spec
from mlproctor_cli.services.agents.folder import Link
from tests.support.agents import write_agent

START = 'id = "a"\ncommand = ["true"]\n'


def read(path):
    return folder.read(path, spec.read(path))


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('id = "a', "not valid TOML"),
        ('id = "a"', "command is missing; add a line such as command = "),
        ('id = "a/b"\ncommand = ["true"]', "id: 'a/b' is not a valid name for an agent"),
        ('id = "a"\ncommand = "python3 main.py"', r"command must be a list, such as \["),
        ('id = "a"\ncommand = []', "command must not be empty"),
        ('id = "a"\ncommand = [""]', "must start with a program"),
        ('id = "a"\ncommand = ["x", 1]', r"command\[1\] must be text in quotes; it is 1"),
        (
            'id = "a"\ncommand = ["x", "{{task}}"]',
            "no placeholder 'task'; the placeholders are instructions,",
        ),
        (START + "pakages = []", "unknown key 'pakages'; did you mean 'packages'"),
        (START + 'packages = ["rich>=13"]', "'rich>=13' is not pinned to one version; write NAME==VERSION"),
        (START + 'packages = ["rich==13.*"]', "not pinned"),
        (START + 'packages = ["--index-url=x==1"]', "not pinned"),
        (START + 'npm = ["@openai/codex@latest"]', "not pinned to one version; write NAME@1.2.3"),
        (START + 'gpu = "all"', "gpu must be 'jobs' or 'held'; it is 'all'"),
        (START + 'layout = "kaggle"', "layout must be 'mlebench'"),
        (START + 'apis = ["openai"]', r"apis\[0\] must be 'chat', 'responses' or 'messages'"),
        (START + 'sdk = "yes"', "sdk must be true or false"),
        (START + "[env]\nSTEPS = 5", "env.STEPS must be text in quotes"),
        (START + '[env]\nnpm = ["a@1.0.0"]', r"npm is under \[env\]"),
        (START + '[env]\ngpu = "held"', r"gpu is under \[env\]"),
        (START + '[env]\n"A B" = ""', "is not a valid name for a variable"),
        (START + '[env]\nOPENAI_BASE_URL = "x"', "the service sets OPENAI_BASE_URL itself"),
        (START + f'[env]\nMINE = "sk-{"a" * 40}"', "seems to hold a key, on line 4"),
        pytest.param(START + f'[env]\nA = "{"a" * 20_000}"', "over 16 KiB", id="long"),
    ],
)
def test_a_bad_agent_toml_is_explained(tmp_path, text, fault):
    (tmp_path / "agent.toml").write_text(text)
    with pytest.raises(Error, match=fault):
        spec.read(tmp_path)


def test_a_file_that_a_windows_editor_saved_is_read(tmp_path):
    (tmp_path / "agent.toml").write_bytes(START.replace("\n", "\r\n").encode("utf-8-sig"))
    assert spec.read(tmp_path).command == ["true"]


@pytest.mark.parametrize(
    ("files", "keys", "fault"),
    [
        ({"t/task.toml": "", "t/private/judge.py": ""}, {}, "t/private holds a task's labels"),
        ({"private/answers.csv": ""}, {}, "private holds a task's labels"),
        ({".env": "export OPENAI_API_KEY='abcdefgh'"}, {}, ".env seems to hold a secret"),
        ({"conf/.env.local": "A=1\nDB_PASSWORD=12345678x"}, {}, "seems to hold a secret"),
        ({"id": "-----BEGIN OPENSSH PRIVATE KEY-----"}, {}, "seems to hold a secret"),
        ({"home/operator.token": ""}, {}, "seems to hold a secret"),
        ({}, {"command": ["python3", "/agent/mian.py"]}, "there is no .*mian.py"),
        ({}, {"command": ["python3", "main.py"]}, "write /agent/main.py"),
        ({}, {"command": ["/agent/main.py"]}, "chmod"),
    ],
)
def test_a_folder_with_labels_a_secret_or_no_program_is_refused(tmp_path, files, keys, fault):
    with pytest.raises(Error, match=fault):
        read(write_agent(tmp_path, files, **keys))


def test_what_only_looks_like_those_is_taken_and_tools_own_folders_are_left_out(tmp_path):
    kept = {
        ".env": "MAX_TOKENS=40960\nAPI_KEY=\nKEY=${OTHER}\n# SECRET=abcdefgh\nTOKENIZERS_PARALLELISM=false",
        ".env.example": "API_KEY=your-key",
        "private/notes.py": "",
    }
    write_agent(tmp_path, kept | {".git/config": "", "env/pyvenv.cfg": "", "__pycache__/a.pyc": ""})
    assert read(tmp_path).keys() == {f"agent/{path}" for path in (*kept, "agent.toml", "main.py")}


def test_a_link_is_kept_only_if_it_stays_inside(tmp_path):
    agent = write_agent(tmp_path / "agent")
    (link := agent / "link").symlink_to(agent / "main.py")
    assert read(agent)["agent/link"] == Link("main.py")
    for target, fault in (("..", "link out of"), ("absent", "link to nothing"), ("link", "link to nothing")):
        link.unlink()
        link.symlink_to(target)
        with pytest.raises(Error, match=fault):
            read(agent)
    link.unlink()
    os.mkfifo(link)
    with pytest.raises(Error, match="not a file"):
        read(agent)


def test_a_folder_over_its_limit_is_refused(tmp_path):
    os.truncate(write_agent(tmp_path) / "main.py", folder.FOLDER_BYTES + 1)
    with pytest.raises(Error, match="over 5,000 files or 512 MiB"):
        read(tmp_path)


def test_every_ready_made_folder_is_sound():
    shipped = ready_made.folders()
    assert shipped.keys() == {*NAMES, "aide", "claude-code", "codex", "mini-swe-agent"}
    assert [spec.read(path).id for path in shipped.values() if read(path)] == list(shipped)
