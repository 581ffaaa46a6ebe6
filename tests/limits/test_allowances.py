"""What one caller may use of a gateway."""

import contextlib
import http.client
import socket

import pytest

from mlproctor_cli.services.http import listen
from mlproctor_controller.limits import MIB
from tests.gateway.envelope import answered
from tests.limits.capping import assert_refused, service_fixture
from tests.limits.rows import case, limit
from tests.support.waiting import until

RATE_LIMITED = (429, "rate_limited")
confined = service_fixture("module")


@pytest.fixture
def stall(capped):
    """Sends a request but for its last byte."""
    with contextlib.ExitStack() as stack:

        def send(token, size, method="POST", route="/v1/ops"):
            connection = http.client.HTTPConnection("127.0.0.1", capped.port, timeout=60)
            stack.callback(connection.close)
            headers = {"Authorization": f"Bearer {token}", "Content-Length": str(size + 1)}
            connection.request(method, route, bytes(size), headers)
            return connection

        yield send


def one_run(service):
    return [service.operator.begin(service.task).token] * 12


def twelve_runs(service):
    team = service.new_token("team")
    return [service.op("begin", team, task=service.task).json()["result"]["token"] for _ in range(12)]


@pytest.mark.parametrize(
    ("make_tokens", "held"),
    [
        case("A run's tokens, or an address with no token", one_run, 2),
        case("The tokens of all the runs that one token began", twelve_runs, 6),
        case("Any other token", lambda service: [service.new_token("team")] * 12, 4),
    ],
)
def test_stalled_bodies_hold_no_more_than_the_allowance(capped, stall, make_tokens, held):
    tokens = make_tokens(capped)
    requests = [stall(token, 60 * MIB) for token in tokens]
    until(lambda: len(answered(requests)) == 12 - held)
    for each in answered(requests):
        response = each.getresponse()
        assert (response.status, response.headers["Retry-After"]) == (429, "1")
    assert capped.op("ping", tokens[0]).is_success
    assert capped.op("ping", capped.run.token, padding="x" * MIB).is_success


@limit("A run's tokens, or an address with no token")
def test_a_run_may_have_only_so_many_requests_open(capped, stall, run):
    requests = [stall(run.token, 1) for _ in range(257)]
    (last,) = until(lambda: answered(requests))
    assert "256 requests open" in last.getresponse().read().decode()
    assert capped.op("ping", capped.run.token).is_success


@limit("A run's tokens, or an address with no token")
def test_a_flood_from_one_run_is_refused_after_its_burst(capped, run):
    with contextlib.ExitStack() as stack:
        connections = [http.client.HTTPConnection("127.0.0.1", capped.port, timeout=60) for _ in range(50)]
        for each in connections:
            stack.callback(each.close)
        answers = []
        while not any(b"200 requests a second" in answer for answer in answers[-50:]):
            assert len(answers) < 20_000
            for each in connections:
                each.request("POST", "/v1/worker/report", headers={"Authorization": f"Bearer {run.token}"})
            answers += [each.getresponse().read() for each in connections]
    assert len(answers) > 2000
    assert capped.op("ping", capped.run.token).is_success


@limit("A run's unfinished uploads")
def test_uploads_that_each_fit_may_not_pass_the_quota_together(capped, stall):
    run = capped.operator.begin(capped.new_task(disk_mib=10))
    route = f"/v1/runs/{run.id}/files/work/file"

    def upload():
        return capped.request("PUT", route, run.token, content=bytes(8 * MIB))

    stalled = stall(run.token, 6 * MIB, "PUT", route)
    incoming = capped.home / "controller/blobs/incoming"
    until(lambda: any(file.stat().st_size for file in incoming.iterdir()))
    assert_refused(upload(), RATE_LIMITED, "unfinished uploads")
    stalled.close()
    until(lambda: upload().is_success)


@limit("An answer that is not read")
def test_the_kernel_is_told_to_drop_a_connection_that_takes_nothing():
    with (
        listen(0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as ours,
    ):
        assert ours.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 300_000
