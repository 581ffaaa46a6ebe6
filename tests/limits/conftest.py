"""Each file has one service, which shares CAP with its grader, their checkers and its jobs."""

import pytest

from tests.endurance.confined import Confined
from tests.limits.capping import CAP


def pytest_configure(config):
    config.addinivalue_line("markers", "limit(*subjects): tests these rows of docs/reference/limits.md")


@pytest.fixture(scope="module")
def cap():
    return CAP


@pytest.fixture(scope="module")
def confined(tmp_path_factory, cap):
    with Confined(tmp_path_factory.mktemp("capped"), memory_bytes=cap, starter_tasks=False) as service:
        service.task = service.new_task()
        service.run = service.operator.begin(service.task)
        service.team = service.new_token("team")
        yield service
    assert "Traceback" not in service.log.read_text(), service.log.read_text()


@pytest.fixture
def capped(confined):
    yield confined
    assert not confined.group.ran_out_of_memory()
    assert confined.op("status", run=confined.run.id).json()["result"]["state"] == "active"


@pytest.fixture
def run(capped):
    """A new run, with its tier's whole budget."""
    return capped.operator.begin(capped.task)
