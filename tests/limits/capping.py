"""Running a program under the memory cap, and reaching a capped service past its SDK."""

import contextlib
import http.client
import json
import os
import re
import sqlite3
import subprocess
import sys

from mlproctor_controller.limits import GIB
from tests.endurance.confined import launcher, memory_cap
from tests.support.service import PROCTOR

CAP = 1 * GIB
BAD, LARGE = (400, "bad_request"), (413, "too_large")


def command(folder, *arguments, program=PROCTOR, env=None):
    """Its exit status, and all that it printed. It was not killed, and did not crash."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PROCTOR_")}
    with memory_cap(CAP) as group:
        line = [launcher(group, folder, folder, program), *map(str, arguments)]
        ended = subprocess.run(line, cwd=folder, env=clean | (env or {}), capture_output=True, text=True)
        assert not group.ran_out_of_memory()
    assert "Traceback" not in ended.stderr, ended.stderr
    return ended.returncode, ended.stdout + ended.stderr


def python(folder, *arguments, env=None):
    status, said = command(folder, *arguments, program=sys.executable, env=env)
    assert status == 0, said
    return said


def assert_command_refuses(folder, arguments, cause, env=None):
    status, said = command(folder, *arguments, env=env)
    assert status in (1, 2), said
    assert re.search(cause, said), said


def assert_refused(reply, outcome, cause):
    assert (reply.status_code, reply.json().get("code")) == outcome, reply.text[:500]
    assert re.search(cause, reply.json()["error"]), reply.text


def announce(service, method, route, length, token=None, start=b""):
    """The status and text that answer a request which declares a length, and then sends only its start."""
    headers = {"Authorization": f"Bearer {token or service.token}", "Content-Length": str(length)}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", service.port, timeout=60)) as connection:
        connection.request(method, route, start, headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def sql(service, statement, *values):
    """Brings a count near its limit, which honest work would take hours to do."""
    with (
        contextlib.closing(sqlite3.connect(service.home / "controller/state.db", timeout=60)) as database,
        database,
    ):
        assert database.execute(statement, values).rowcount > 0


def trajectory(service, run):
    text = service.request("GET", f"/v1/runs/{run.id}/trajectory").text
    return [json.loads(line) for line in text.splitlines()[1:]]
