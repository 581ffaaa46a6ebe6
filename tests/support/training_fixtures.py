"""Fixtures for the tests of training, which stand in the folders of three packages."""

import uuid

import pytest

from tests.support.distinct_tasks import write_distinct
from tests.support.remote import Remote


@pytest.fixture
def new_task(rules):
    return lambda **options: rules.install(write_distinct(rules.root, **options))


@pytest.fixture(scope="session")
def served(service):
    """Three tasks of the shared service. Each test is a team of its own, so its suites bind no other test."""
    return [service.add_task(write_distinct(service.folder)) for _ in range(3)]


@pytest.fixture
def team(service, monkeypatch):
    token = service.new_token("team")
    monkeypatch.setenv("PROCTOR_URL", service.url)
    monkeypatch.setenv("PROCTOR_TOKEN", token)
    with Remote() as remote:
        yield remote


@pytest.fixture
def suite(team, served):
    split = {name: [task] for name, task in zip(("reward", "promotion", "final"), served, strict=True)}
    return team.post("/v1/suites", {"id": f"suite-{uuid.uuid4().hex[:8]}", **split})["id"]
