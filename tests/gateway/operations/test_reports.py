import asyncio

import pytest

from mlproctor import AsyncClient, Client
from tests.gateway.envelope import refusal


def test_reports_add_up_and_a_repeated_request_id_counts_once(run):
    run.report(reasoning="first", prompt_tokens=100, completion_tokens=7, cost_usd=0.1, request_id="a")
    run.report(reasoning="again", prompt_tokens=999, request_id="a")
    totals = run.report(message="second", prompt_tokens=50, cached_tokens=40, cost_usd=0.2)
    assert dict(totals) == {
        "reports": 2,
        "prompt_tokens": 150,
        "completion_tokens": 7,
        "cached_tokens": 40,
        "cost_usd": 0.3,
    }
    assert run.report() == totals


def test_the_last_model_call_can_be_reported_after_the_finish(service, run):
    async def report():
        async with AsyncClient(service.url, run.token) as client:
            return await client.run(run.id).report(completion_tokens=3)

    assert run.report().reports == 0
    run.finish()
    assert asyncio.run(report()).completion_tokens == 3


@pytest.mark.parametrize(
    "fields", [{"prompt_tokens": -1}, {"cached_tokens": True}, {"cost_usd": "nan"}, {"prompt_tokens": 2**63}]
)
def test_a_count_that_cannot_be_is_refused(service, fields):
    assert refusal(service.op("report", run="any", **fields)) == (400, "bad_request")


def test_ping_tells_only_a_run_token_its_run(service, run):
    assert Client(service.url, run.token).ping().run == run.id
    assert service.operator.ping().run is None
