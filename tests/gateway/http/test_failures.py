"""Operations have a way into the gateway of their own, and must fail as every other route does."""

import httpx
import pytest

from mlproctor_controller.auth import tokens
from tests.gateway.envelope import refusal
from tests.support.gateway import gateway, operator_token


@pytest.mark.parametrize("route", ["/v1/ops", "/v1/tokens"])
@pytest.mark.parametrize(
    ("error", "answer", "traced"),
    [(KeyError("private"), (500, "internal_error"), True), (OSError("private"), (503, "unavailable"), False)],
)
def test_a_failure_is_answered_without_its_cause_and_only_a_fault_of_ours_is_traced(
    rules, monkeypatch, caplog, route, error, answer, traced
):
    def fail(*_):
        raise error

    headers = {"Authorization": f"Bearer {operator_token(rules)}"}
    monkeypatch.setattr(tokens, "hashed", fail)
    with gateway(rules) as url:
        response = httpx.post(url + route, headers=headers, json={"op": "ping"}, trust_env=False)
    assert refusal(response) == answer
    assert "private" not in response.text
    assert any(record.exc_info and record.exc_info[1] is error for record in caplog.records) is traced
