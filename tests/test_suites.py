"""The rules of tests/support/suites.py, on a small suite of their own."""

import re
import subprocess
import sys

import pytest

from tests.support.environment import inherited
from tests.support.files import write_files
from tests.support.repository import ROOT

SUITE = {
    "pytest.ini": "[pytest]\nmarkers =\n  system\n  thorough\n",
    "tests/cluster/test_folder.py": "def test_in_a_folder(): pass\n",
    "tests/test_absent.py": "import pytest\npytest.importorskip('no_such_module')\n",
    "tests/test_some.py": """
import pytest
from tests.support.needs import reaches_for

@pytest.fixture
def postgres(): reaches_for("PostgreSQL")
@pytest.fixture
def table(postgres): pass
@pytest.fixture(scope="session")
def unlisted(): reaches_for("Redis")

def test_plain(): pass
def test_through_a_fixture(table): pass
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_on(database): pass
@pytest.mark.system
def test_marked(): reaches_for("Redis")
def test_unmarked(): reaches_for("Redis")
def test_unlisted(unlisted): pass
@pytest.mark.skipif(True, reason="the vectors are absent")
def test_skipping(): pass
def test_gpu(): pytest.skip("needs a GPU")
""",
}


@pytest.fixture
def outcomes(tmp_path):
    write_files(tmp_path, SUITE)

    def run(chosen, **env):
        options = ["-p", "tests.support.suites", "--import-mode=importlib", "--continue-on-collection-errors"]
        env = (
            inherited("CI", "PYTEST_")
            | env
            | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        )
        command = [sys.executable, "-P", "-m", "pytest", *options, "-v", "-m", chosen]
        said = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
        return dict(re.findall(r"^\S+::test_(\S+) ([A-Z]+)", said, re.MULTILINE)), said

    return run


def test_a_folder_a_fixture_a_parameter_or_a_mark_makes_a_system_test(outcomes):
    found, _ = outcomes("system")
    assert found == dict.fromkeys(["in_a_folder", "through_a_fixture", "on[postgresql]", "marked"], "PASSED")


def test_a_quick_test_that_reaches_for_a_service_fails(outcomes):
    found, said = outcomes("not system")
    assert found == {
        "plain": "PASSED",
        "on[sqlite]": "PASSED",
        "unmarked": "FAILED",
        "unlisted": "ERROR",
        "skipping": "SKIPPED",
        "gpu": "SKIPPED",
    }
    assert "may not use Redis" in said


def test_in_ci_only_a_test_that_lacks_a_gpu_may_skip(outcomes):
    found, said = outcomes("not system", CI="true")
    assert (found["skipping"], found["gpu"]) == ("ERROR", "SKIPPED")
    assert "No test may skip in CI. Skipped: the vectors are absent" in said
    assert "ERROR collecting tests/test_absent.py" in said
