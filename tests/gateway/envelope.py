"""The wire forms that the gateway's tests share."""

import base64
import json
import select


def encoded(content):
    return base64.b64encode(content.encode() if isinstance(content, str) else content).decode()


def refusal(response):
    """The status and the code of a well-formed refusal."""
    body = response.json()
    assert body.keys() == {"ok", "error", "code"}, response.text[:500]
    assert body["ok"] is False
    assert 0 < len(body["error"]) < 2000
    return response.status_code, body["code"]


def answered(connections):
    """Those that have something to read. `select.select` would fail on a descriptor over 1023."""
    poller = select.poll()
    for each in connections:
        poller.register(each.sock, select.POLLIN)
    ready = dict(poller.poll(0))
    return [each for each in connections if each.sock.fileno() in ready]


def exported(service, run):
    """The first line of a run's trajectory, and its entries."""
    response = service.request("GET", f"/v1/runs/{run.id}/trajectory")
    header, *entries = map(json.loads, response.raise_for_status().iter_lines())
    assert [entry["number"] for entry in entries] == list(range(1, header["entries"] + 1))
    return header, entries
