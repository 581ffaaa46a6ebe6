"""Real programs, under the real bubblewrap."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from mlproctor_runner import limits
from mlproctor_runner.agents import process
from mlproctor_runner.agents.confinement import Confinement
from mlproctor_runner.errors import RunnerError
from tests.support.processes import processes_with, read
from tests.support.waiting import until

LABEL = "a-label"
ENVIRONMENT = {"PATH": os.environ["PATH"]}


@pytest.fixture(params=["as it is", "user namespace"])
def confinement(request, tmp_path, monkeypatch):
    """As root, the second case gives the program what an ordinary user's gets."""
    if request.param == "user namespace":
        monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.chdir(tmp_path)
    Path("tasks/one/private").mkdir(parents=True)
    for secret in ("tasks/one/private/answers.csv", "token"):
        Path(secret).write_text(LABEL)
    hidden = [tmp_path / name for name in ("tasks/one/private", "token", "absent")]
    return Confinement(shutil.which("bwrap"), lambda: hidden)


def run(script, confinement, environment=ENVIRONMENT):
    said = []
    argv = ["sh", "-c", script] if isinstance(script, str) else script
    program = process.Program(argv, environment, said.append, confinement)
    code = program.wait(60)
    process.stop(program)
    program._relay.join()
    return code, said


@pytest.mark.parametrize(
    "script",
    [
        "cat tasks/one/private/answers.csv",
        "cat token",
        "ln -sf tasks/one/private link; cat link/answers.csv",
        "cat /proc/{other}/environ",
        "cat /proc/{other}/root$PWD/token",
        "cat /proc/{other}/cwd/token",
    ],
)
def test_what_is_hidden_can_be_read_only_without_confinement(confinement, script):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"TOKEN": LABEL}) as other:
        until(lambda: read(other.pid, "environ"))
        script = script.format(other=other.pid)
        assert LABEL in str(run(script, None))
        assert LABEL not in str(run(script, confinement))


def test_a_program_cannot_uncover_a_hidden_folder_for_itself_or_its_next_start(confinement):
    script = (
        "umount -l tasks/one/private; mv tasks/one tasks/two; mv tasks moved; cat */*/private/answers.csv"
    )
    assert LABEL not in str(run(script, confinement))
    assert Path("tasks/one/private/answers.csv").read_text() == LABEL


def test_a_program_has_no_disk_device_and_no_right_to_get_behind_a_mount(confinement):
    code, [held] = run("find /dev -type b; awk '/CapEff/ {print $2}' /proc/self/status", confinement)
    dac_read_search, sys_module, sys_rawio, sys_ptrace, sys_admin, mknod = 2, 16, 17, 19, 21, 27
    dangerous = (dac_read_search, sys_module, sys_rawio, sys_ptrace, sys_admin, mknod)
    assert (code, [bit for bit in dangerous if int(held, 16) >> bit & 1]) == (0, [])


def test_a_container_engines_socket_is_hidden(confinement, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/engine")
    with socket.socket(socket.AF_UNIX) as engine:
        engine.bind("engine")
        assert [run("test -S engine", each)[0] for each in (None, confinement)] == [0, 1]


@pytest.mark.parametrize(
    "script",
    [
        "echo out; echo error >&2; cat; exit 139",
        "kill -TERM $$",
        "kill -KILL 0",
        "id -u; pwd; umask; grep SigBlk /proc/self/status; yes | head -1; ls /proc/self/fd",
        "echo kept > tasks/one/a; ln -f tasks/one/a b; cat b; rm b",
        ["env"],
    ],
)
def test_a_program_ends_and_prints_as_it_does_without_confinement(confinement, script):
    environment = ENVIRONMENT | {"PWD": os.getcwd(), "odd.name": "a=b"}
    assert run(script, confinement, environment) == run(script, None, environment)


def test_a_program_keeps_the_network(confinement):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f"import socket; socket.create_connection({server.getsockname()})"
        assert run([sys.executable, "-c", script], confinement) == (0, [])


def test_root_keeps_its_rights_over_another_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("theirs").mkdir(mode=0o700)
    if os.geteuid() == 0:
        os.chown("theirs", 54321, 54321)
    assert run("touch theirs/file", Confinement(shutil.which("bwrap"), list)) == (0, [])


def test_programs_that_run_together_have_different_process_ids(confinement):
    assert len({run("echo $$", confinement)[1][0] for _ in range(3)}) > 1


def test_a_stopped_program_has_time_to_save_and_leaves_no_process(confinement, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "STOP_SECONDS", 60)
    said, mark = [], f"{tmp_path}-daemon"
    script = f"trap 'sleep 0.3; echo saved; exit 7' TERM; setsid sh -c 'echo up; sleep 300; :' {mark} & wait"
    program = process.Program(["sh", "-c", script], ENVIRONMENT, said.append, confinement)
    until(lambda: said)
    process.stop(program)
    program._relay.join()
    assert (program.wait(0), said) == (7, ["up", "saved"])
    until(lambda: not processes_with(mark))


def test_a_failure_to_start_is_never_the_programs_own_exit(confinement):
    with pytest.raises(RunnerError, match=r"absent could not be started \(No such file"):
        run(["./absent"], confinement)
    with pytest.raises(RunnerError, match="bubblewrap failed"):
        run("true", Confinement(shutil.which("false"), list))
