import httpx
import pytest

from mlproctor_workers.client import GatewayAway, checked


@pytest.mark.parametrize("body", [b'{"message": "slow down"}', b"[]", b"<html>", b""])
def test_a_proxys_own_error_is_an_outage(body):
    with pytest.raises(GatewayAway):
        checked(httpx.Response(429, content=body, headers={"content-type": "application/json"}))


@pytest.mark.parametrize(("status", "code"), [(408, "request_timeout"), (429, "rate_limited")])
def test_a_call_that_the_gateway_puts_off_is_made_again(status, code):
    with pytest.raises(GatewayAway):
        checked(httpx.Response(status, json={"ok": False, "error": "not now", "code": code}))
