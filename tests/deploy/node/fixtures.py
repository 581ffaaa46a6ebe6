"""A plugin with the fixtures of a real single-node Kubernetes."""

import contextlib
import os
from pathlib import Path

import pytest


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The files that use the node run first, so that it is started once and need not idle through the rest."""
    using = {item.path for item in items if "node" in item.fixturenames}
    items.sort(key=lambda item: item.path not in using)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """The one that `python -m tests.deploy.node` keeps in the folder TEST_NODE, or else this run's own."""
    # Imported here, since every run of the tests loads this plugin.
    from tests.deploy.node.access import Node
    from tests.deploy.node.lifecycle import shared

    if folder := os.environ.get("TEST_NODE"):
        assert Path(folder, "pid").exists(), f"no node runs there; run python -m tests.deploy.node {folder}"
        in_use = contextlib.nullcontext()
    elif "PYTEST_XDIST_WORKER" in os.environ:
        in_use = shared(folder := tmp_path_factory.getbasetemp().parent / "node", owner=os.getppid())
    else:
        in_use = shared(folder := tmp_path_factory.getbasetemp() / "node", owner=os.getpid())
    with in_use, Node(Path(folder).resolve()) as found:
        yield found


@pytest.fixture
def space(node):
    """A namespace of the test's own, which enforces `restricted`."""
    with node.namespace() as made:
        yield made
