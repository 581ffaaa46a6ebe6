import contextlib
import http.client
import json
import select
import time

import pytest

from tests.support.waiting import until

pytestmark = pytest.mark.system

MORE_THAN_THE_THREADS = 200


def send(service, stack, **request):
    connection = http.client.HTTPConnection("127.0.0.1", service.port, timeout=60)
    stack.callback(connection.close)
    connection.request("POST", "/v1/ops", json.dumps(request), {"Authorization": f"Bearer {service.token}"})
    return connection


def answer(connection):
    return json.load(connection.getresponse())["result"]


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
        assert select.select([poll.sock for poll in polls], [], [], 0)[0] == []
        job.cancel()
        assert {answer(poll)["state"] for poll in polls} == {"cancelled"}


def test_a_wait_of_more_than_twenty_seconds_is_cut(service, run):
    with contextlib.ExitStack() as stack:
        send(service, stack, op="status", run=run.id, wait=20).close()  # a caller may hang up
        start = time.monotonic()
        assert answer(send(service, stack, op="status", run=run.id, wait=1e300))["state"] == "active"
    assert 19.7 <= time.monotonic() - start < 45  # when Simreal's client gives up
