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


def test_an_agents_job_lists_what_it_wrote_through_operations_while_it_ran(own_site):
    rules = own_site.rules
    rules.report_node()
    run = rules.begin_hosted()
    rules.write(run, "x", "before.txt")
    job = rules.start_agent(run).job
    rules.write(run, "x", "written.txt")
    rules.commit(rules.start_job(run, "train"), {"trained.txt": rules.file("x")}, lease="train")
    rules.commit(job, {}, exit_code=1)
    operator = own_site.visitor("operator")
    page = operator.page(f"/runs/{run}/jobs/1")
    assert "It changed no file" not in page.text
    links = [each for each in page.links() if "path=" in each]
    assert [each.partition("path=")[2].partition("&")[0] for each in links] == ["trained.txt", "written.txt"]
    assert [operator.get(each).status_code for each in links] == [200, 200]
    assert "written.txt" not in operator.page(f"/runs/{run}/jobs/2").text
