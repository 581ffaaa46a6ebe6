import itertools
import shutil
import textwrap

import pytest

from mlproctor_catalog.format.grading import Grading, pack
from mlproctor_grader.judges.grade import judge
from mlproctor_sandbox.open import open_sandbox
from tests.support.files import write_dedented
from tests.support.needs import missing


@pytest.fixture(scope="session")
def bubblewrap():
    if not shutil.which("bwrap"):
        missing("bubblewrap")
    return open_sandbox("bubblewrap")


@pytest.fixture
def log():
    return []


@pytest.fixture
def grade(bubblewrap, tmp_path, log):
    """Grades `submission`, as solution.py unless named, with `script` as the judge and `files` beside it."""
    numbers = itertools.count()

    def grade(
        script, submission, files=None, *, name="solution.py", required=(), sandbox=bubblewrap, **settings
    ):
        folder = tmp_path / str(next(numbers))
        script = f"import proctor_judge as judge\n{textwrap.dedent(script)}"
        write_dedented(folder, {"artifact": submission, "scratch/.keep": ""})
        write_dedented(folder / "grader", {"judge.py": script, **(files or {})})
        pack(folder / "grader", folder / "bundle")
        try:
            return judge(
                sandbox,
                Grading.model_validate(settings),
                folder / "bundle",
                folder / "artifact",
                name=name,
                required=required,
                scratch=folder / "scratch",
                log=log.append,
            )
        finally:
            assert [path.name for path in (folder / "scratch").iterdir()] == [".keep"]

    return grade
