"""The `shell` tool, against a real service. Each call has a dispatcher of its own, as each request over MCP has."""

import re

import pytest

from mlproctor.tools import Dispatcher


@pytest.fixture(scope="module")
def run(service):
    return service.begin()


@pytest.fixture
def shell(run):
    def call(command, **arguments):
        return Dispatcher.for_run(run).dispatch("shell", {"command": command, "wait": 600, **arguments})

    call("cd /work; unset WORD")
    return call


def test_it_is_bash(shell):
    failed = shell("python3 -c 'raise SystemExit(\"broke\")' &> log")
    assert (failed.reply.exit_code, failed.reply.stderr) == (1, "")
    lines = "mkdir -p out/{a,b}; echo X=1 > vars\nsource vars && [[ $X == 1 ]] && cat log <(ls out); echo $0 $#\nnope"
    seen = shell(lines).reply
    assert (seen.stdout, seen.stderr) == ("broke\na\nb\nbash 0\n", "bash: line 3: nope: command not found\n")
    assert seen.argv[:3] == ["bash", "-c", lines]


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("true", 0),
        ("exit 3", 3),
        ("set -euo pipefail; false; true", 1),
        ("trap 'echo bye' EXIT", 0),
        ("exec 2>/dev/null; IFS=x; set -ax; (exit 4)", 4),
        ("cat <<END\nno end", 0),
    ],
)
def test_the_folder_and_exported_variables_carry_over_however_a_command_ends(shell, ending, code):
    first = shell(f"""mkdir -p "a b/é"; cd "a b/é"; export WORD=$'$(x) \\'"\\n\\r\\xff'; OTHER=1; {ending}""")
    assert (first.reply.exit_code, "proctor" in first.reply.stderr) == (code, False)
    seen = shell('pwd; printf %s $OTHER "$WORD" | od -An -tx1; cd -').reply
    assert (seen.stdout, seen.stderr) == ("/work/a b/é\n 24 28 78 29 20 27 22 0a 0d ff\n/work\n", "")


def test_a_command_that_is_killed_leaves_the_shell_as_it_was(shell):
    shell("cd /data; export WORD=before")
    assert shell("cd /; export WORD=after; sleep 60", seconds=0.5).reply.state == "timed_out"
    assert shell("echo $PWD $WORD").reply.stdout == "/data before\n"


def test_only_the_shell_changes_the_shell_and_nothing_of_it_is_in_work(run, shell):
    before = run.list()
    shell("cd /data; export WORD=kept")
    tools = Dispatcher.for_run(run)
    job = tools.dispatch("start_job", {"command": "echo $PWD $WORD; cd /; export WORD=lost"}).reply.job
    assert tools.dispatch("poll_job", {"job": job, "wait": 600}).reply.stdout == "/data kept\n"
    assert run.job(["bash", "-c", "echo $PWD $WORD"], wait=True).stdout == "/work\n"
    assert shell("echo $PWD $WORD; env | grep _proctor").reply.stdout == "/data kept\n"
    assert run.list() == before


def test_a_folder_that_is_gone_is_told_and_left(run, shell):
    assert "the next command runs in /work" in shell("mkdir gone; cd gone; rmdir ../gone").text
    assert shell("pwd; mkdir gone; cd gone").reply.stdout == "/work\n"
    run.job(["rmdir", "gone"], wait=True)
    assert "stdout:\n/work\nstderr:\nmlproctor: the folder /work/gone is gone" in shell("pwd").text
    assert shell("pwd").reply.stderr == ""


@pytest.mark.system
@pytest.mark.parametrize(
    "command",
    [
        """nohup sleep 71 & (setsid env -i sleep 72 &>/dev/null &)
        python3 -c 'import subprocess; subprocess.Popen(["sleep", "73"])'""",
        "nohup sleep 77 > log 2>&1 & disown; exit",
        "(sleep 77; echo late) & exec true",
    ],
    ids=["at its end", "at exit", "at exec"],
)
def test_what_is_left_running_is_named_with_what_to_use(shell, command):
    text, left = shell(command).text, [f"sleep {seconds}" for seconds in re.findall(r"7\d", command)]
    assert all(words in text for words in ("were killed", *left, "start_job")), text


def test_processes_that_end_in_time_are_not_remarked_on(shell):
    seen = shell("sleep 0.1 & wait; echo hi > >(sleep 0.1; tee late); pgrep -f train.py").reply
    assert (seen.stdout, seen.stderr) == ("hi\n", "")


def test_the_longest_command_runs(shell):
    assert shell("echo ran #".ljust(128 * 1024 - 1, "x")).reply.stdout == "ran\n"


def test_every_result_between_long_progress_bars_is_shown(run, shell):
    run.write(
        "bars.py",
        "for fold in range(10):\n"
        "    print(*(f'\\r{step:<90}' for step in range(4000)), sep='')\n"
        "    print('fold', fold)\n",
    )
    text = shell("python3 bars.py; python3 bars.py >&2; cd /data").text
    assert [text.count(f"fold {fold}\n") for fold in range(10)] == [2] * 10
    assert shell("pwd").reply.stdout == "/data\n"
