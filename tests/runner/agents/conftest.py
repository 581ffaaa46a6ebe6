import contextlib

import pytest

from mlproctor.agents import Settings
from mlproctor_runner import limits
from mlproctor_runner.agents.supervisor import Supervisor
from tests.support.service import Service


@pytest.fixture
def said():
    """The lines of progress."""
    return []


@pytest.fixture
def supervising(tmp_path, monkeypatch, said, capfd):
    """Makes a supervisor whose agent is a shell script, which starts in the test's folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(limits, "POLL_SECONDS", 0.1)
    with contextlib.ExitStack() as stack:
        yield lambda script: stack.enter_context(
            Supervisor(["sh", "-c", script], Settings(), said.append, None)
        )
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def own_service(tmp_path, monkeypatch):
    """Starts a service that the test may stop or set up as it likes, and points the environment at it."""
    with contextlib.ExitStack() as stack:

        def start(**settings):
            started = stack.enter_context(Service(tmp_path, starter_tasks=False, **settings))
            monkeypatch.setenv("PROCTOR_URL", started.url)
            monkeypatch.setenv("PROCTOR_TOKEN", started.token)
            return started

        yield start
