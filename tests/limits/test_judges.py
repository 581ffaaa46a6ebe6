"""The limits on judged artifacts, on players and on judges."""

import re

import pytest

from mlproctor_controller.limits import GIB, MIB
from mlproctor_grader.judges.grade import FAILURES
from tests.limits.excess import crowd, zipped
from tests.limits.rows import case, limit
from tests.support.tasks import taken_on_trust, write_judged_task

JUDGE = """
import proctor_judge as judge

first = judge.start()
others = [judge.start() for _ in range(first.call("inference.players") - 1)]
while first.call("inference.reply"):
    pass
judge.score(1)
"""
# It writes to its end of the pipe, and so can announce a reply that it could never have held.
ANNOUNCES = """
import struct, time
def players():
    open(".proctor/replies", "wb", buffering=0).write(struct.pack("<QQ", {}, {}))
    time.sleep(600)
"""


def playing(players=1, reply="None"):
    return f"def players(): return {players}\ndef reply(): return {reply}\n"


@pytest.fixture
def begin(capped, tmp_path):
    def begin(artifact, required="", player="", files=None):
        folder = write_judged_task(
            tmp_path / "task",
            "judged",
            tables=f"[grading.player]\n{player}",
            files={"private/grader/judge.py": JUDGE} | (files or {}),
        )
        settings = (folder / "task.toml").read_text().replace('"guess.txt"', f'"{artifact}"\n{required}')
        (folder / "task.toml").write_text(settings)
        return capped.operator.begin(capped.operator.install(taken_on_trust(folder))["id"])

    return begin


def evaluated(run, path, content):
    run.write(path, content)
    return run.evaluate().wait()


def assert_invalid(run, path, content, cause):
    evaluation = evaluated(run, path, content)
    assert (evaluation.state, run.validate().valid) == ("invalid", False)
    for said in (evaluation.error, run.validate().problems[0]):
        assert re.search(cause, said), said


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        case("An archive", lambda path: crowd(path, 21).read_bytes(), "20,000", part="entries"),
        case("An archive", lambda path: crowd(path, 3000).read_bytes(), "20,000", part="millions of entries"),
        case(
            "An archive", lambda _: zipped({"inference.py": "1", "w": ""}, 8 * GIB), "8 GiB", part="unpacked"
        ),
        case(
            "An archive",
            lambda _: zipped({"inference.py": "1"}, 7 * GIB),
            "inference.py.*2 MiB",
            part="script",
        ),
    ],
)
def test_an_archive_beyond_a_limit_is_invalid(begin, tmp_path, content, cause):
    run = begin("code.zip", required='required = ["inference.py"]')
    assert_invalid(run, "code.zip", content(tmp_path / "zip"), cause)


@limit("A judged `.py` artifact")
def test_a_long_script_is_invalid_whether_it_is_validated_or_submitted(begin):
    assert_invalid(begin("inference.py"), "inference.py", playing() + "#" * 2 * MIB, "larger than 2 MiB")


@pytest.mark.parametrize(
    ("code", "player"),
    [
        case("A judge's players", playing(reply=f"'x' * {16 * MIB}"), "", part="a reply"),
        case("A judge's players", ANNOUNCES.format(0, GIB + 1), "output_mib = 4096", part="a reply's arrays"),
        case("A judge's players", playing(reply=f"bytes({8 * MIB})"), "", part="endless replies"),
        case("A judge's players", ANNOUNCES.format(0, 256 * MIB + 1), "", part="output"),
    ],
)
def test_a_player_that_sends_too_much_is_invalid(begin, code, player):
    evaluation = evaluated(begin("inference.py", player=player), "inference.py", code)
    assert (evaluation.state, evaluation.error) == ("invalid", FAILURES["output"])


@limit("Players that a judge has open", "A judge's own failures")
def test_a_judge_with_a_ninth_player_fails_three_times_and_is_blocked(capped, begin):
    run = begin("inference.py", files={"starter/inference.py": playing(9)})
    assert evaluated(run, "inference.py", playing(8)).state == "scored"
    assert evaluated(run, "inference.py", playing(9)).state == "blocked"
    logs = "".join(log.read_text() for log in (capped.home / "grader/submissions").glob("*.log"))
    assert "more than 8 players" in logs
    assert "judge failed 3 times" in capped.log.read_text()
