import pytest

from tests.gateway.dashboard.visiting import Site
from tests.gateway.dashboard.world import populate
from tests.support.rules import Rules


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Empty at first, and shared by a file's tests."""
    rules = Rules(tmp_path_factory.mktemp("site"))
    rules.report_node(gpus=[81920])
    with Site(rules) as running:
        yield running
    rules.controller.database.close()


@pytest.fixture(scope="module")
def world(site):
    return populate(site.rules)


@pytest.fixture
def own_site(rules):
    with Site(rules) as running:
        yield running
