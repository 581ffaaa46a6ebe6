import contextlib
import http.client
import json
import time
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from mlproctor import operations as ops
from tests.gateway.envelope import answered
from tests.support.gateway import gateway, operator_token
from tests.support.waiting import until

MORE_THAN_THE_THREADS = 200


def send(service, stack, **request):
    connection = http.client.HTTPConnection("127.0.0.1", service.port, timeout=60)
    stack.callback(connection.close)
    connection.request("POST", "/v1/ops", json.dumps(request), {"Authorization": f"Bearer {service.token}"})
    return connection


def answer(connection):
    return json.load(connection.getresponse())["result"]


@pytest.mark.system
def test_long_polls_block_no_other_call_and_all_wake_with_the_job(service, run):
    job = run.job(["sleep", "600"])
    until(lambda: job.refresh().state == "running")
    with contextlib.ExitStack() as stack:
        polls = [
            send(service, stack, op="job-status", run=run.id, job=job.job, wait=20)
            for _ in range(MORE_THAN_THE_THREADS)
        ]
        run.write("meanwhile", "served")
        assert run.read("meanwhile") == b"served"
        assert answered(polls) == []
        job.cancel()
        assert {answer(poll)["state"] for poll in polls} == {"cancelled"}


def test_a_wait_of_more_than_the_limit_is_cut(rules, monkeypatch):
    assert ops.MAX_WAIT_SECONDS < 45  # when Simreal's client gives up
    monkeypatch.setattr(ops, "MAX_WAIT_SECONDS", 0.3)
    run, token = rules.begin(), operator_token(rules)
    with gateway(rules) as url, contextlib.ExitStack() as stack:
        server = SimpleNamespace(port=urlsplit(url).port, token=token)
        send(server, stack, op="status", run=run, wait=20).close()  # a caller may hang up
        start = time.monotonic()
        assert answer(send(server, stack, op="status", run=run, wait=1e300))["state"] == "active"
        assert time.monotonic() - start > 0.25
