"""The files share one capped service. A file that fills its memory or damages its store has one of its own."""

import pytest

from tests.limits.capping import service_fixture


def pytest_configure(config):
    config.addinivalue_line("markers", "limit(*subjects): tests these rows of docs/reference/limits.md")


confined = service_fixture("package")


@pytest.fixture
def capped(confined):
    yield confined
    assert not confined.group.ran_out_of_memory()
    assert confined.op("status", run=confined.run.id).json()["result"]["state"] == "active"


@pytest.fixture
def run(capped):
    """A new run, with its tier's whole budget."""
    return capped.operator.begin(capped.task)
