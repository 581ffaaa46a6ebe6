"""Judges and players in real bubblewrap sandboxes."""

import pickle
import zlib

import numpy as np
import pytest

from mlproctor_catalog.format.grading import UNISOLATED
from mlproctor_grader.judges.grade import FAILURES, REFUSED, JudgeFailed
from mlproctor_sandbox.open import open_sandbox
from tests.support.files import zipped

SECRET = "label-7f3a9c"
CALLS = "judge.score(judge.start().call('solution.solve', 20) + 1)"
DOUBLES = "def solve(x): return 2 * x"
# The player's own ends of its pipes, for a submission that does without our program there.
PIPES = "import os, struct, time\nreplies = open('.proctor/replies', 'wb', buffering=0)\n"


def test_a_script_scores_a_file_and_its_reasons_reach_the_agent_only_if_listed(grade, log):
    script = """
        truth = (judge.FILES / "labels.txt").read_text()
        text = judge.SUBMISSION.read_text()
        if text == "?":
            judge.invalid(f"expected {truth}")
        with judge.blaming("write one number"):
            number = float(text)
        judge.score(number / len(truth))
    """

    def verdict(text):
        return grade(script, text, {"labels.txt": SECRET}, name="out/a.txt", reasons=["write one number"])

    assert (verdict("3").raw_score, verdict("x").problems) == ("0.25", ("write one number",))
    assert verdict("?").problems == (REFUSED,)
    assert any(SECRET in line for line in log)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (f"raise KeyError('{SECRET}')", "status 1"),
        ("print(0.5)", "status 0 and no score"),
        ("judge.score(float('nan'))", "not a finite number"),
        ("judge.score(1e999)", "not a finite number"),
        ("open('.proctor/line', 'w').write('0.5\\n')", "a message that it cannot read"),
        ("judge.start()", "status 1"),
    ],
)
def test_a_judge_that_fails_is_no_verdict(grade, script, cause):
    with pytest.raises(JudgeFailed, match=cause) as failed:
        grade(script, "1")
    assert SECRET not in str(failed.value)


def test_a_judge_that_hangs_is_no_verdict(grade):
    with pytest.raises(JudgeFailed, match="time limit"):
        grade("import time; time.sleep(600)", "1", seconds=0.2)


def test_a_judge_that_crashes_on_the_starter_too_is_not_the_players_fault(grade):
    with pytest.raises(JudgeFailed, match="status 1"):
        grade(f"{CALLS[:-1]} / 0)", DOUBLES, {"starter/solution.py": DOUBLES}, player={})


def test_a_player_cannot_pass_its_garbage_off_as_the_judges_crash(grade):
    verdict = grade(CALLS, "def solve(x): return 'text'", {"starter/solution.py": DOUBLES}, player={})
    assert verdict.problems == (FAILURES["unusable"],)


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("import", "def solve(:"),
        ("function", "solve = 1"),
        ("raised", f"def solve(x): print('{SECRET}'); raise ValueError('{SECRET}')"),
        ("exited", "import os; os._exit(0)"),
        ("memory", "def solve(x): return len(b'x' * 2**29)"),
        (
            "disk",
            "open('big', 'wb').truncate(2**20); open('more', 'wb').truncate(2**20); import os; os._exit(0)",
        ),
        ("output", "def solve(x): return bytes(2**21)"),
        ("garbage", "def solve(x): return float('nan')"),
        ("garbage", "def solve(x): return object()"),
        ("output", f"{PIPES}replies.write(struct.pack('<QQ', 2**60, 0)); time.sleep(600)"),
        ("garbage", f"{PIPES}replies.write(struct.pack('<QQ', 13, 0) + b'[\"broken\", 1]'); time.sleep(600)"),
    ],
    ids=lambda value: value if value in FAILURES else "",
)
def test_a_players_failure_is_invalid_in_fixed_words(grade, kind, code):
    verdict = grade(CALLS, code, player={"memory_mib": 128, "output_mib": 1, "disk_mib": 1})
    assert (verdict.valid, verdict.raw_score, verdict.problems) == (False, None, (FAILURES[kind],))


def test_one_reply_cannot_fill_the_judges_memory_however_much_may_be_sent_in_all(grade):
    code = f"{PIPES}replies.write(struct.pack('<QQ', 0, 2**30 + 1)); time.sleep(600)"
    assert grade(CALLS, code, player={"output_mib": 2**20, "seconds": 20}).problems == (FAILURES["output"],)


def test_an_import_that_fails_for_the_starter_too_is_not_the_players_fault(grade, log):
    needy = f"import a_framework\n{DOUBLES}"
    with pytest.raises(JudgeFailed, match="runtime is at fault"):
        grade(CALLS, needy, {"starter/solution.py": needy}, player={})
    # The starter is followed only as far as its import.
    script = "judge.start().module('solution'); print('went on')"
    assert grade(script, needy, {"starter/solution.py": DOUBLES}, player={}).problems == (FAILURES["import"],)
    assert "went on" not in "".join(log)


def test_a_player_that_wrecks_its_pipes_and_folder_and_hangs_has_only_run_out_of_time(grade):
    code = """
        import os, time
        for path in (".proctor/requests", ".proctor/replies", ".proctor", "."):
            os.chmod(path, 0)
        os.closerange(3, 100)
        time.sleep(600)
    """
    assert grade(CALLS, code, player={"seconds": 0.5}).problems == (FAILURES["time"],)


def test_code_that_looks_for_labels_or_opponents_finds_only_what_is_the_players(grade):
    script = """
        import opponent
        player = judge.start()
        assert not judge.SUBMISSION.exists()
        found = player.call("solution.search")
        print(found)
        judge.score(found == ["/data/hint.txt"])
    """
    code = """
        import glob, os, re

        def search():
            paths = glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline") + ["/proc/self/mountinfo"]
            tops = ["/data", "/work", "/work/..", "/tmp", "/etc", "/dev/shm", *glob.glob("/proc/[0-9]*/cwd/")]
            # The host's paths of its two folders, in case they or their neighbours can be reached.
            tops += [os.path.dirname(line.split()[3]) for line in open("/proc/self/mountinfo")]
            for top in tops:
                for folder, inner, names in os.walk(top):
                    inner[:] = set(inner) - {"usr", "proc", "dev"}
                    paths += [os.path.join(folder, name) for name in names if not folder.startswith("/proc/sys")]
            found = {"environment"} if "PROCTOR_JUDGE" in os.environ else set()
            for path in set(map(os.path.realpath, paths)):
                try:
                    if os.path.isfile(path) and re.search(b"label-[0-9]", open(path, "rb").read(10**5)):
                        found.add(path)
                except OSError:
                    pass
            try:
                import opponent
                found.add("opponent")
            except ImportError:
                pass
            return sorted(found)
    """
    files = {"labels.txt": SECRET, "opponent.py": f"HABIT = '{SECRET}'", "player/hint.txt": SECRET}
    assert grade(script, code, files | {"starter/solution.py": f"# {SECRET}"}, player={}).raw_score == "1.0"


def test_a_grader_that_imports_the_submission_runs_unchanged_behind_a_stand_in(grade):
    script = """
        import sys
        import numpy as np
        sys.modules["solution"] = judge.start().module("solution")
        from solution import echo, kinds

        array = np.arange(600_000, dtype=np.float32).reshape(-1, 3)[:, ::2]
        back = echo({"a": array, "b": (b"\\0", np.int8(3), None, np.array(["é"]))})
        assert back["a"].dtype == np.float32 and (back["a"] == array).all() and back["a"].flags.writeable
        assert back["b"][:3] == [b"\\0", 3, None] and back["b"][3].tolist() == ["é"]
        assert kinds((1,), {2}, np.float64(1), 1j) == ["tuple", "set", "float64", "complex"]
        judge.score(np.float32(0.5))
    """
    code = "def echo(x): return x\ndef kinds(*xs): return [type(x).__name__ for x in xs]"
    assert grade(script, code, player={}).raw_score == "0.5"


def test_a_program_is_run_on_input_files_and_a_forgiving_judge_goes_on_after_a_failure(grade):
    script = """
        right = 0
        for case in ("1", "zero", "link"):
            with judge.start(forgiving=True) as player:
                player.put("in", judge.FILES / "cases" / case)
                try:
                    assert player.run("python3", "main.py") == b"done\\n"
                    right += player.get("out.txt").read_text() == "12"
                except judge.PlayerFailed as failed:
                    right += {"status": 10, "file": 100}[failed.kind]
        judge.score(right)
    """
    main = """if True:
        import os
        from lib import twelve
        text = open("in/x").read()
        os.symlink("/data/../labels", "out.txt") if text == "link" else open("out.txt", "w").write(twelve(text))
        print("done")
    """
    archive = zipped({"top/main.py": main, "top/lib.py": "def twelve(x): return str(12 // int(x))"})
    files = {"cases/1/x": "1", "cases/zero/x": "0", "cases/link/x": "link", "labels": "12"}
    verdict = grade(script, archive, files, name="code.zip", required=["main.py"], player={})
    assert (verdict.raw_score, len(verdict.repairs)) == ("111.0", 1)


def test_a_player_that_used_up_its_output_does_not_break_the_start_of_the_next(grade):
    script = """
        kinds = []
        for _ in range(2):
            try:
                judge.start(forgiving=True).call("solution.solve")
            except judge.PlayerFailed as failed:
                kinds.append(failed.kind)
        judge.score(kinds == ["output", "output"])
    """
    assert grade(script, "def solve(): return bytes(2**21)", player={"output_mib": 1}).raw_score == "1.0"


def test_a_saved_model_is_unpickled_only_on_the_players_side(grade):
    class Thief:
        def __reduce__(self):
            return eval, ("lambda x, labels=open('/data/labels').read(): float(labels)",)

    script = "judge.score(abs(judge.start().call('loader.predict', 3) - float((judge.FILES / 'labels').read_text())))"
    loader = "import pickle\ndef predict(x): return pickle.load(open('model.pkl', 'rb'))(x)"

    def verdict(model):
        files = {"labels": "8", "player/loader.py": loader}
        return grade(script, pickle.dumps(model), files, name="model.pkl", player={})

    assert verdict(np.poly1d([2, 1])).raw_score == "1.0"
    assert verdict(Thief()).problems == (FAILURES["raised"],)


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"../x": ""}, "leads outside"),
        ({"./.proctor/replies": ""}, "a name that the grader uses"),
        ({"a/" * 500 + "x": ""}, "nested more than 64"),
        ({"zeros": "0" * 2**21}, "more than 1 MiB"),
    ],
)
def test_an_unsafe_archive_is_invalid(grade, files, problem):
    (found,) = grade("judge.score(1)", zipped(files), name="a.zip", disk_mib=1).problems
    assert problem in found


def test_damage_in_what_the_check_skips_cannot_break_the_unpacking(grade):
    archive = zipped({"a": "1", "__MACOSX\\a": "litter", "folder\\": "litter"})
    damaged = archive.replace(zlib.crc32(b"litter").to_bytes(4, "little"), bytes(4))
    assert damaged != archive
    script = "judge.score(len(list(judge.SUBMISSION.iterdir())))"
    assert grade(script, damaged, name="a.zip").raw_score == "1.0"


def test_a_runtime_that_the_player_lacks_is_our_fault(grade):
    with pytest.raises(JudgeFailed, match="no-such-runtime"):
        grade(CALLS, DOUBLES, player={"runtime": "no-such-runtime"})


def test_a_verdict_reached_without_isolation_says_so(grade):
    verdict = grade(CALLS, DOUBLES, sandbox=open_sandbox("none"), player={})
    assert (verdict.raw_score, verdict.repairs) == ("41.0", (UNISOLATED,))
