"""`react` in its run's sandbox, through the real relay and proxy, against the vendors' rules."""

import pytest

from mlproctor._admin.client import AdminClient
from mlproctor._admin.hosting import Hosting
from mlproctor._admin.models import NewModel
from mlproctor_cli.services.agents.adding import ensure
from mlproctor_scoring.audit import guarantees
from tests.sdk.agents.vendors import CurrentClaude, CurrentOpenAi
from tests.support.models import KEY, call
from tests.support.service import Service
from tests.support.tasks import submission
from tests.support.waiting import until

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def hosting(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCRIPTED_KEY", KEY)
        with Service(tmp_path_factory.mktemp("hosting")) as running:
            yield running


@pytest.mark.parametrize("vendor", [CurrentOpenAi, CurrentClaude])
def test_hosted_react_scores_and_stops_when_its_budget_is_spent(hosting, vendor):
    steps = [
        call("write_file", "First a file.", path="rows.csv", content=submission(10.5)),
        call("shell", command="cp rows.csv submission.csv"),
        call("status"),
    ]
    with vendor(*steps) as model, AdminClient(hosting.url, hosting.token) as admin:
        prices = {"input_price": 0, "output_price": 0}
        admin.models.add(NewModel(name="m", url=model.url, api=model.api, key_env="SCRIPTED_KEY", **prices))
        asked = Hosting(agent=ensure(admin, "react"), model="m", limits={"max_cost": 1, "max_tokens": 40_000})
        launch = admin.launches.create(hosting.new_task(), asked)
        result = hosting.finished(hosting.operator.run(until(lambda: admin.launches.read(launch.id).run)))
    assert (result.status, result.score, result.agent.mode) == ("ok", 25, "hosted")
    assert 3 <= result.model_usage.calls == len(model.requests)
    assert b"model budget is spent" in hosting.operator.run(result.run).read("SUMMARY.md")
    receipt = hosting.request("GET", f"/v1/audit/runs/{result.run}/receipt").json()
    key = hosting.proctor("audit", "key").stdout.strip()
    assert guarantees.summary(guarantees.verify_document(receipt, [key]))["sealed"]
    replayed = hosting.proctor("replay", result.run)
    assert (
        replayed.returncode,
        "1 not run, because the hosted agent itself is never replayed" in replayed.stdout,
    ) == (0, True)
