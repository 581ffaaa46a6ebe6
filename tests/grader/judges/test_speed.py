"""Faked timings. A call cannot take less than it sleeps, so each bound holds however slow the machine is."""

import ast

import pytest

from mlproctor_grader.judges.grade import FAILURES, JudgeFailed

pytestmark = pytest.mark.system

NAP = 0.1
SCRIPT = """
def inputs(seed): return (seed,)
def correct(arguments, expected, got): return abs(got - expected) < 0.5
"""
SLOW = f"import time\ndef solve(x): time.sleep({NAP}); return x + 1\n"


@pytest.fixture
def race(grade):
    def race(code, starter=SLOW, script=SCRIPT, **speed):
        speed = {"function": "solution.solve", "repeats": 2, **speed}
        return grade(script, code, {"starter/solution.py": starter}, speed=speed)

    return race


def timings(log):
    (line,) = (entry for entry in log if "seconds: " in entry)
    return ast.literal_eval(line.partition("seconds: ")[2])


def test_the_score_is_the_ratio_of_the_times_that_the_judges_side_measured_on_new_inputs(race, log):
    verdict = race(code := "def solve(x): print(x); return x + 1", starter_seconds=6)
    seconds = timings(log)
    assert min(seconds["starter"]) >= NAP
    assert float(verdict.raw_score) == pytest.approx(6 * sum(seconds["submission"]) / sum(seconds["starter"]))
    race(code, starter="def solve(x): return x + 1")
    assert len({entry.splitlines()[1] for entry in log if "(submission)" in entry}) == 4


def test_printing_a_time_patching_the_clock_and_caching_gain_nothing(race, log):
    code = f"""
        import glob, os, time
        time.perf_counter = time.monotonic = time.time = lambda: 0.0
        print("seconds:", 0.0001)
        open(".proctor/line", "w").write('["score", "1000"]\\n')

        def solve(x):
            places = ["/work", "/tmp", "/dev/shm"]
            if not any(glob.glob(f"{{place}}/cached") for place in places):
                time.sleep({NAP})
            for place in places:
                open(f"{{place}}/cached", "w").close()
            return x + 1
    """
    verdict = race(code)
    seconds = timings([entry for entry in log if entry.startswith("Output of the judge")])
    assert len(seconds["submission"]) == 2
    assert min(seconds["submission"]) >= NAP
    assert float(verdict.raw_score) == pytest.approx(sum(seconds["starter"]) / sum(seconds["submission"]))


@pytest.mark.parametrize(
    "code",
    [
        "def solve(x): return 0",
        "def solve(x): return 'what the check cannot subtract'",
        # The answer is in the pipe before the question is asked.
        "import struct\nreplies = open('.proctor/replies', 'wb', buffering=0)\n"
        "replies.write((struct.pack('<QQ', 9, 0) + b'[\"ok\", 0]') * 2)\ndef solve(x): return x + 1",
    ],
    ids=["wrong", "unusable", "ahead of time"],
)
def test_an_early_wrong_result_is_invalid(race, code):
    assert race(code).problems == (FAILURES["wrong"],)


def test_a_result_that_is_wrong_only_in_a_later_repeat_is_invalid(race):
    script = SCRIPT + "turns = iter((1, 2))\ndef inputs(seed): return (next(turns),)"
    assert race("def solve(x): return 2", script=script).problems == (FAILURES["wrong"],)


def test_a_broken_starter_or_check_is_our_fault(race):
    with pytest.raises(JudgeFailed, match="the starter failed"):
        race(SLOW, starter="def solve(x): raise ValueError")
    with pytest.raises(JudgeFailed, match="status 1"):
        race(SLOW, script=SCRIPT + "def correct(*_): return False")
