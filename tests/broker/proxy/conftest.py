import contextlib
import threading

import pytest

from mlproctor_broker.proxy import exchange, health, trials
from mlproctor_controller.models import budgets, outages
from tests.broker.proxy.world import TEXT, World
from tests.support.model_endpoint import KEY, Reply, ScriptedEndpoint
from tests.support.rules import Rules


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        patch.setenv("MODEL_KEY", KEY)
        patch.setattr(trials, "_PAUSE_SECONDS", 0)
        patch.setattr(health, "PROBE_SECONDS", 0.15)
        patch.setattr(budgets, "RENEW_SECONDS", 0.3)
        patch.setattr(exchange, "GRACE_SECONDS", 0.1)
        rules = Rules(tmp_path_factory.mktemp("proxy"))
        stack.callback(rules.controller.database.close)
        yield World(stack, rules)


@pytest.fixture
def endpoint(world):
    """Each test has its own, since a late trial of one test's model would count for every model at that URL."""
    with ScriptedEndpoint(Reply(TEXT, input_tokens=40, cached_tokens=10, output_tokens=20)) as world.endpoint:
        yield world.endpoint
        for model in world.rules.do(outages.failing_models):
            world.rules.do(outages.end, model.id)


@pytest.fixture
def held():
    yield (event := threading.Event())
    event.set()
