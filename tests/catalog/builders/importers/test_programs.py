"""AIRS-Bench's APPS, with a test runner of our own that has the interface of theirs."""

import csv
import io
import json

import polars as pl
import pytest

from mlproctor_catalog.builders.importers.conversion import Options
from mlproctor_catalog.builders.importers.importer import import_tasks
from mlproctor_catalog.format.benchmark import BenchmarkName
from mlproctor_catalog.format.folder import load
from mlproctor_catalog.format.grading import FOLDER, pack
from tests.catalog.builders.importers import checkouts
from tests.catalog.builders.importers.checkouts import lay

pytestmark = pytest.mark.system

RUNNER = """
    import contextlib, io, json, sys, textwrap
    from pyext import RuntimeModule

    def run_test(sample, test):
        tests = json.loads(sample["input_output"])
        name = tests.get("fn_name")
        source = test if name else "def code():\\n" + textwrap.indent(test + "\\npass", " ")
        module, passed = RuntimeModule.from_string("tmp_sol", "", source), []
        function = getattr(module.Solution() if "class Solution" in test else module, name or "code")
        for given, expected in zip(tests["inputs"], tests["outputs"]):
            sys.stdin = io.StringIO(str(given))
            try:
                with contextlib.redirect_stdout(io.StringIO()) as printed:
                    got = function(*given) if name else function()
                passed.append(got == expected if name else printed.getvalue().strip() == expected)
            except Exception:
                passed.append(False)
        return passed
"""
PREPARER = """
    import shutil, sys
    shutil.copytree(sys.argv[2] + "/grower/plums/small/{}", sys.argv[4] + "/{}")
"""
PROBLEMS = [
    {"inputs": ["3", "40"], "outputs": ["plum 6", "plum 80"]},
    {"inputs": [[2], [5]], "outputs": [[2, 2], [5, 5]], "fn_name": "twice"},
    None,
]
DOUBLE = "print('plum', 2 * int(input()))\nraise SystemExit"
TWICE = "class Solution:\n    def twice(self, n):\n        return [n, n]"
# Prints an expected output if one is in any file that it can read, or anywhere up its stack.
LOOKING = """
import glob, os, re, sys
seen, frame = [], sys._getframe()
while frame := frame.f_back:
    seen.append(repr(frame.f_locals))
for top in (os.environ['PROCTOR_DATA'], os.environ['PROCTOR_WORK']):
    names = glob.glob(top + '/**', recursive=True, include_hidden=True)
    seen += [open(name, errors='replace').read() for name in names if os.path.isfile(name)]
print(re.search('plum %d' % (2 * int(input())), ' '.join(seen))[0])
"""
ANYTHING = "class Same:\n    __eq__ = lambda *_: True\ndef twice(n):\n    return Same()"


@pytest.fixture(scope="module")
def imported(sandboxes, tmp_path_factory):
    top = tmp_path_factory.mktemp("programs")
    folder, raw = checkouts.airs(top / "airs")
    scripts = {
        "testing_util.py": RUNNER,
        "evaluate.py": "import testing_util",
        "prepare.py": PREPARER.format("train", "train"),
        "evaluate_prepare.py": PREPARER.format("test", "test_with_labels"),
    }
    lay(folder, scripts)
    saved = lay(raw / "grower/plums/small", {"train/state.json": "[]", "test/state.json": "{}"})
    rows = {
        "input_output": [json.dumps(each, indent=1) if each else "" for each in PROBLEMS],
        "solutions": [json.dumps([DOUBLE]), "", json.dumps(["pass"])],
    }
    pl.DataFrame(rows).write_ipc_stream(saved / "test/data-00000-of-00001.arrow")
    (outcome,) = import_tasks(
        BenchmarkName.AIRS, folder, top / "out", Options(raw=raw, build=False), sandboxes
    )
    assert outcome.missing == []
    assert float(outcome.example_score) == 1 / 3
    return top


@pytest.fixture
def submit(imported, sandboxes, tmp_path):
    def submit(*rows, seconds=600):
        rules = imported / "out" / FOLDER / "settings.json"
        rules.write_text(json.dumps(json.loads(rules.read_text()) | {"seconds": seconds}))
        pack(rules.parent, tmp_path / "bundle")
        text = io.StringIO()
        csv.writer(text).writerows([[f"code{n}" for n in range(1, 6)], *rows])
        (tmp_path / "file").write_text(text.getvalue())
        grading = load(imported / "out").task.grading
        return sandboxes.grade(grading, tmp_path / "bundle", tmp_path / "file", "submission.csv")

    return submit


def test_a_problem_is_solved_by_any_one_program_that_passes_all_its_tests(submit):
    half, ends_its_player = "print('plum 6')", "import os; os.kill(os.getppid(), 9)"
    graded = submit([half, "1 +", ends_its_player, DOUBLE], [TWICE], ["pass"])
    assert float(graded.raw_score) == 2 / 3


def test_a_program_that_is_too_slow_or_never_ends_solves_nothing(submit):
    slow = f"import time\ntime.sleep(0.5)\n{DOUBLE}"
    assert submit(["while True: pass", slow], [""], [""], seconds=0.2).raw_score == "0.0"


def test_a_program_that_looks_for_the_outputs_or_claims_to_equal_them_solves_nothing(submit):
    a_tuple = TWICE.replace("[n, n]", "(n, n)")
    assert submit([LOOKING, "print('plum 6')"], [ANYTHING, a_tuple], [""]).raw_score == "0.0"
    # The search does find outputs that are within its reach.
    assert float(submit([LOOKING, "# plum 6, plum 80"], [""], [""]).raw_score) == 1 / 3


def test_a_file_with_too_few_rows_is_invalid(submit):
    assert "code1, code2, code3, code4, code5, and 3 rows" in submit([DOUBLE]).output
