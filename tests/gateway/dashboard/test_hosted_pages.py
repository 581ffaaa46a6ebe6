import pytest

from mlproctor_controller.experiments import declarations
from tests.gateway.dashboard.world import HOSTILE
from tests.support.hosted_results import hosted_experiment
from tests.support.metering import add_model


@pytest.mark.system
def test_the_pages_show_what_was_metered_and_the_agents_output(own_site):
    rules, visitor = own_site.rules, own_site.visitor("operator")
    task, limits = rules.new_task(), {"max_cost": 2, "max_tokens": 9000, "max_steps": 5}
    first = hosted_experiment(
        rules, task, add_model(rules).name, limits=limits, stdout=HOSTILE, answered_by=HOSTILE
    )
    unpriced = hosted_experiment(
        rules, task, add_model(rules, "free", input_price=None, output_price=None).name
    )
    run, other = (
        rules.in_experiment(e, lambda tx, _, row: declarations.all_runs(tx, row))[0].id
        for e in (first, unpriced)
    )
    for address, words in {
        "/": ["hosted agents", "$0.8000, 600 tokens metered"],
        f"/runs/{run}": ["hosted agent", "Metered cost $0.4000", "$0.4000 of $2.00", f"stdout {HOSTILE}"],
        f"/runs/{other}": ["2 calls, 300 tokens"],
        f"/runs/{run}/jobs": ["succeeded agent"],
        f"/runs/{run}/jobs/1": [HOSTILE],
        f"/receipts/{run}": ["hosted, sealed", "does not vouch for that endpoint", "models.invalid"],
        f"/experiments/{first}": ["Metered cost $0.8000", "Answered by =1+1"],
        f"/experiments/{first}/receipts": ["$0.4000 300"],
        f"/experiments/{unpriced}/receipts": ["Metered cost"],
        f"/experiments/{first}/compare": ["$0.8000 against no known price"],
    }.items():
        page = visitor.page(address)
        assert [each for each in words if each not in page.text] == [], address
        assert "img" not in [tag for tag, attributes in page.elements if "onerror" in attributes]
