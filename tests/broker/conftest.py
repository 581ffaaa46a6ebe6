import pytest

from mlproctor_broker.platforms.kaggle import packing
from mlproctor_scoring.spec import Check
from tests.support.files import zipped
from tests.support.kaggle import StandIn
from tests.support.kaggle.exam import COPIES_THE_SAMPLE, Exam, official_task
from tests.support.rules import Rules
from tests.support.tasks import submission


@pytest.fixture
def kaggle():
    with StandIn() as running:
        yield running


@pytest.fixture(scope="module")
def official(tmp_path_factory):
    """Shared, since a new controller costs several times what a test does."""
    rules = Rules(tmp_path_factory.mktemp("official"), platforms={"grader", "kaggle"})
    folders = {code: official_task(rules.root / f"code-{code}", code=code) for code in (False, True)}
    yield rules, {code: rules.install(folder) for code, folder in folders.items()}
    rules.controller.database.close()


@pytest.fixture
def exam(official, kaggle, tmp_path, monkeypatch):
    shared, tasks = official

    def make(content=None, *, code=False, checked=False, task=None, rules=shared, **settings):
        """The checker's process costs more than all the rest, so only the tests about it have it `checked`."""
        if not checked:
            for name in ("repair_isolated", "repair_archive_isolated"):
                monkeypatch.setattr(packing, name, lambda *_: Check(valid=True))
        content = content or (zipped({"inference.py": COPIES_THE_SAMPLE}) if code else submission(4).encode())
        chosen = rules.install(official_task(tmp_path / "task", code=code, **task)) if task else tasks[code]
        rules.report_node(gpus=[16000])
        return Exam(rules, kaggle, chosen, content, code, settings)

    return make
