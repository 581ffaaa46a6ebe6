import functools
import gc
import os

import botocore.session
import pytest
from hypothesis.internal.conjecture import providers
from sqlalchemy import make_url

from tests.support import python_ml as standard_runtime
from tests.support.rules import Rules, migrate
from tests.support.service import Service
from tests.support.services import S3, Postgres

pytest_plugins = ["tests.deploy.node.fixtures", "tests.support.suites", "tests.support.training_fixtures"]

gc.set_threshold(20_000)

# Hypothesis also draws on the constants of whichever of our modules this process happens to have imported,
# so that one seed would give other examples in each run. The long runs want those.
if not {"FUZZ", "TEST_DEPTH"} & os.environ.keys():
    providers._get_local_constants = providers.Constants


def pytest_collection_modifyitems(items):
    """The tests that ask for more time start first, so that none is left to run alone at the end."""
    items.sort(key=lambda item: item.get_closest_marker("timeout") is None)


def pytest_collection_finish():
    """Every module is loaded by now, and searching them for garbage again and again would be slow."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _own_state(tmp_path_factory):
    """What the commands remember for their user stays out of the real home folder."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One real service for every test that neither stops it nor changes its settings."""
    with Service(tmp_path_factory.mktemp("service"), cold=True) as running:
        yield running
    assert "Traceback" not in running.log.read_text(), running.log.read_text()


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as server, pytest.MonkeyPatch.context() as patch:
        # Each store's session would read the description of S3's API again.
        patch.setattr(botocore.session, "create_loader", functools.cache(botocore.session.create_loader))
        yield server


@pytest.fixture(scope="session")
def python_ml():
    """The real runtime, which every sandbox and service of the tests then has. A first build takes minutes."""
    return standard_runtime.built()


@pytest.fixture
def database():
    """Overridden where the tests run on both."""
    return "sqlite"


@pytest.fixture(scope="session")
def new_migrated_database(postgres):
    migrate(url := postgres.new_database())
    return functools.partial(postgres.new_database, like=make_url(url).database)


@pytest.fixture
def new_rules(request, tmp_path, database):
    """Makes a controller with settings of the test's own."""
    made = []

    def make(**settings):
        (root := tmp_path / f"controller-{len(made)}").mkdir()
        url = request.getfixturevalue("new_migrated_database")() if database == "postgresql" else None
        made.append(Rules(root, url, **settings))
        return made[-1]

    yield make
    for each in made:
        each.controller.database.close()


@pytest.fixture
def rules(new_rules):
    made = new_rules()
    made.report_node()
    return made
